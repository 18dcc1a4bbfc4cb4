"""How often a follow-up reaches the replica that has its video cached, against round robin. Real vLLM."""

import itertools
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import table
from tests.real import setup
from tests.support import media
from tests.support.running import Lab, user

CONVERSATIONS, TURNS, CLIENTS = 12, 4, 4


def converse(gateway, pick_model, first_shade):
    """The share of the follow-ups' prompt tokens that vLLM found in its prefix cache."""

    def conversation(number):
        turns, usages = (
            [user(media.part(media.clip(first_shade + number, 300 + 50 * (first_shade + number))), "What?")],
            [],
        )
        for turn in range(TURNS):
            usages.append(
                gateway.post(messages=turns, model=pick_model(), max_tokens=random.randint(1, 8)).json()[
                    "usage"
                ]
            )
            turns += [{"role": "assistant", "content": "Yes."}, user(f"And {turn}?")]
        return usages[1:]

    with ThreadPoolExecutor(CLIENTS) as pool:
        usages = list(itertools.chain(*pool.map(conversation, range(CONVERSATIONS))))
    cached = [(usage["prompt_tokens_details"] or {}).get("cached_tokens", 0) for usage in usages]
    return sum(tokens > 500 for tokens in cached) / len(usages), sum(cached) / sum(
        usage["prompt_tokens"] for usage in usages
    )


def run():
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        nodes = [lab.start({"qwen": setup.tiny()}, command="worker") for _ in range(2)]
        urls = [node.ready(setup.START_S).url for node in nodes]
        routes = {"both": urls, "first": urls[0], "second": urls[1]}
        gateway = lab.gateway({name: {"model": "qwen", "urls": each} for name, each in routes.items()})
        in_turn = itertools.cycle(["first", "second"])
        results = {
            "avgate": converse(gateway, lambda: "both", 0),
            "Round robin": converse(gateway, lambda: next(in_turn), 20),
        }
    rows = [[name, *(f"{share:.0%}" for share in shares)] for name, shares in results.items()]
    table.show(
        "Two replicas, four turns about a video",
        ["Routing", "Follow-ups that hit", "Their tokens from cache"],
        rows,
    )
