"""Embeddings and reranking on real weights; LangChain and LiteLLM, each in an environment of its own."""

import json
import os
import subprocess

import httpx
import numpy as np
import pytest
import yaml

from tests.real import setup
from tests.support.media import b64, clip, part
from tests.support.running import free_port, listening, user, wait_for

pytestmark = pytest.mark.timeout(900)
LANGCHAIN = """
import json, sys
from langchain_openai import ChatOpenAI

url, video = json.load(sys.stdin)
file = {"type": "file", "base64": video, "mime_type": "video/mp4", "filename": "a.mp4"}
content = [file, {"type": "text", "text": "Why?"}]
chat = ChatOpenAI(base_url=url, api_key="none", model="qwen", max_tokens=2, stream_usage=True)
streamed = [chunk.usage_metadata for chunk in chat.stream([("user", content)]) if chunk.usage_metadata]
print(chat.invoke([("user", content)]).usage_metadata["input_tokens"], streamed[-1]["input_tokens"])
"""


def test_embeddings_and_rerank(lab):
    def model(name):
        return {"model": name, "engine": setup.engine("0.32.0+cpu"), "args": setup.CPU_ARGS}

    models = {
        "embed": model("sentence-transformers/all-MiniLM-L6-v2") | {"aliases": "ada"},
        "rank": model("cross-encoder/ms-marco-MiniLM-L6-v2"),
    }
    gateway = lab.start(models).ready(setup.START_S)
    texts = ["A cat sleeps.", "Interest rates rose.", "The kitten naps."]
    embedded = gateway.client().embeddings.create(model="ada", input=texts)
    cat, rates, kitten = (np.array(each.embedding) for each in embedded.data)
    assert (embedded.model, cat @ kitten > cat @ rates + 0.2) == ("ada", True)
    for path in ("/v1/rerank", "/v2/rerank"):
        ranked = gateway.http.post(
            path, json={"model": "rank", "query": "What did the interest rates do?", "documents": texts}
        )
        assert ranked.json()["results"][0]["index"] == 1


def test_langchain_and_litellm_carry_a_video_with_its_sound(lab):
    gateway = lab.start({"qwen": setup.tiny()}).ready(setup.START_S)
    expected = len(setup.ask(gateway, part(clip()), "Why?").ids)
    python = setup.tool("langchain-openai") / "python"
    done = subprocess.run(
        [python, "-c", LANGCHAIN],
        input=json.dumps([f"{gateway.url}/v1", b64(clip())]),
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == [str(expected)] * 2, done.stderr[-2000:]

    port, config = free_port(), lab.folder / "litellm.yaml"
    entry = {
        "model_name": "qwen",
        "litellm_params": {"model": "hosted_vllm/qwen", "api_base": f"{gateway.url}/v1"},
    }
    config.write_text(
        yaml.safe_dump({"model_list": [entry], "general_settings": {"master_key": "sk-test-proxy"}})
    )
    command = [
        setup.tool("litellm[proxy]") / "litellm",
        "--config",
        config,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    uploaded = gateway.client().files.create(file=("a.mp4", clip()), purpose="user_data").id
    with (
        subprocess.Popen(command, env=os.environ | setup.LITELLM_OFFLINE) as proxy,
        httpx.Client(timeout=60, headers={"Authorization": "Bearer sk-test-proxy"}) as client,
    ):
        try:
            wait_for(lambda: listening(port) or proxy.poll() is not None, 300)
            for video in (
                part(clip()),
                {"type": "file", "file": {"file_id": uploaded, "format": "video/mp4"}},
            ):
                body = {"model": "qwen", "messages": [user(video, "Why?")], "max_tokens": 1}
                reply = client.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=body)
                assert reply.json().get("usage", {}).get("prompt_tokens") == expected, reply.text[:500]
        finally:
            proxy.terminate()
