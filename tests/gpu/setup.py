"""The official engine, and a Qwen3-Omni of the real size with random weights."""

import json
import os
import shutil
from pathlib import Path

from tests.real import setup
from worker.vllm import versions

START_S = 900
# Qwen3-Omni-30B-A3B's dimensions. Those that are not listed are the same in the tiny checkpoint.
TEXT = {
    "num_hidden_layers": 48,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "intermediate_size": 768,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_local_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "mlp_only_layers": [],
    "vocab_size": 152064,
}
VISION = {
    "depth": 27,
    "hidden_size": 1152,
    "num_heads": 16,
    "intermediate_size": 4304,
    "out_hidden_size": 2048,
    "deepstack_visual_indexes": [8, 16, 24],
}
AUDIO = {
    "encoder_layers": 32,
    "d_model": 1280,
    "encoder_attention_heads": 20,
    "encoder_ffn_dim": 5120,
    "downsample_hidden_size": 480,
    "output_dim": 2048,
}
WORDS = ("the", "river", "shows", "a", "small", "window", "near", "your", "table", "and", "this", "morning")


def engine():
    """AVGATE_TEST_ENGINE names another version, or the folder of an environment."""
    name = os.environ.get("AVGATE_TEST_ENGINE", versions.DEFAULT)
    return setup.engine(name) if name in versions.BUILDS else name


def tiny_checkpoint():
    return setup.checkpoint("qwen3-omni", made_by=engine())


def full_size_checkpoint():
    """It has no weights, so vLLM must make random ones: `--load-format dummy`."""
    tiny = Path(tiny_checkpoint())
    folder = tiny.with_name(f"{tiny.name}-full-size")
    shutil.copytree(tiny, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    config = json.loads((tiny / "config.json").read_text())
    thinker = config["thinker_config"]
    thinker["text_config"] |= TEXT
    thinker["text_config"]["rope_parameters"]["mrope_section"] = [24, 20, 20]
    thinker["vision_config"] |= VISION
    thinker["audio_config"] |= AUDIO
    config["dtype"] = "bfloat16"
    (folder / "config.json").write_text(json.dumps(config))
    _fill_vocabulary(folder / "tokenizer.json")
    return str(folder)


def _fill_vocabulary(path):
    """Every id that the tiny tokenizer lacks becomes an English word, so that answers can be spoken."""
    tokenizer = json.loads(path.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    for number in range(len(vocabulary), TEXT["vocab_size"]):
        # The first character stands for a space. The number makes the entry unique, and is not decoded.
        vocabulary[f"\u0120{WORDS[number % len(WORDS)]}#{number}"] = number
    without_number = {"type": "Replace", "pattern": {"Regex": r"#\d+"}, "content": ""}
    tokenizer["decoder"] = {"type": "Sequence", "decoders": [without_number, tokenizer["decoder"]]}
    path.write_text(json.dumps(tokenizer))


def full_size():
    """A config entry: the default preset, with nothing changed but its weights."""
    return {
        "preset": "qwen3-omni",
        "model": full_size_checkpoint(),
        "engine": engine(),
        "args": "--load-format dummy",
    }
