"""`avgate selftest`: generated clips through a running gateway, to prove a GPU and engine version."""

import itertools
import random
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import pybase64

from gateway.cli import client
from gateway.cli.failure import Failure
from gateway.families.profiles import FAMILIES
from gateway.media.decoder.sample import sample
from gateway.media.messages import SampleJob

_SECONDS = 6
# Batching changes the arithmetic: bfloat16 on a GPU moves a log-probability by hundredths.
_SAME_ANSWER = 0.1

Part = dict[str, Any]


class _Skipped(Exception):
    pass


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


class _Checks:
    def __init__(self, gateway: httpx.Client, model: str | None) -> None:
        self._gateway = gateway
        self._model = model or gateway.get("/v1/models").json()["data"][0]["id"]
        self._profile = FAMILIES[self._post("/v1/media/inspect", [])["family"]]

    def _post(self, path: str, parts: list[Part], question: str = "Describe this.", **fields: object) -> Any:
        body = {"model": self._model, "temperature": 0, "max_tokens": 1}
        body["messages"] = client.messages(None, parts, question)
        return self._gateway.post(path, json=body | fields).json()

    def _media(self, colour: str | None = None, tone_hz: float | None = 440, seconds: int = _SECONDS) -> Part:
        """A random colour by default, so that an earlier run's caches play no part."""
        job = SampleJob(320, 240, colour or f"#{random.getrandbits(24):06x}", seconds, tone_hz)
        return {
            "type": "file",
            "file": {"file_data": pybase64.b64encode_as_string(sample(job))},
            "max_frames": 12 if self._profile.cell else 2,
        }

    def _odds(self, parts: list[Part], **fields: Any) -> dict[str, float]:
        reply = self._post("/v1/chat/completions", parts, logprobs=True, top_logprobs=5, **fields)
        return {
            each["token"]: each["logprob"]
            for each in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        }

    def _words(self, parts: list[Part], question: str) -> str:
        """There is room for a model that thinks first."""
        reply = self._post("/v1/chat/completions", parts, question, max_tokens=2048)
        return client.printable(reply["choices"][0]["message"]["content"] or "").strip()

    def _counts_agree(self, parts: list[Part]) -> tuple[list[int], Any]:
        planned = self._post("/v1/media/inspect", parts)
        ids: list[int] = self._post("/v1/chat/completions", parts, return_token_ids=True)["prompt_token_ids"]
        _expect(
            planned["tokens"]["prompt"] in (None, len(ids)),
            f"planned {planned['tokens']['prompt']} tokens, and got {len(ids)}",
        )
        if self._profile.cell:
            by_kind: Counter[str] = Counter()
            for part in planned["parts"]:
                by_kind.update({part["kind"]: part["tokens"]["picture"], "sound": part["tokens"]["sound"]})
            for kind, tokens in (+by_kind).items():
                _expect(tokens in Counter(ids).values(), f"the prompt does not hold {tokens} {kind} tokens")
        return ids, planned

    def token_layout(self) -> str:
        ids, planned = self._counts_agree([self._media()])
        (part,) = planned["parts"]
        if not part["interleaved"]:
            return f"{part['tokens']['picture']} picture and {part['tokens']['sound']} sound tokens"
        names = {
            token: "V" if count == part["tokens"]["picture"] else "A"
            for token, count in Counter(ids).items()
            if count in part["tokens"].values()
        }
        runs = [(names[token], len(list(run))) for token, run in itertools.groupby(ids) if token in names]
        layout = " ".join(f"{name}{length}" for name, length in runs)
        _expect(
            len(runs) >= _SECONDS and len(set(runs)) == 2, f"picture and sound are not on one clock: {layout}"
        )
        return layout

    def cache_pair(self) -> str:
        if not self._profile.hearing:
            raise _Skipped("the model is deaf")
        colour, tone_hz = f"#{random.getrandbits(24):06x}", random.uniform(200, 400)
        first = self._odds([self._media(colour, tone_hz)])
        _expect(
            self._odds([self._media(None, tone_hz)]) != first,
            "another picture with the same sound got the same answer",
        )
        _expect(
            self._odds([self._media(colour, tone_hz * 9)]) != first,
            "the same picture with another sound got the same answer",
        )
        _expect(
            _distance(self._odds([self._media(colour, tone_hz)]), first) < _SAME_ANSWER,
            "the cached answer differs from the first",
        )
        return "the answer follows both the picture and the sound"

    def mixed_request(self) -> str:
        self._counts_agree([self._media(seconds=0), self._media()])
        ids, _ = self._counts_agree([self._media(seconds=0), self._media(), self._media(tone_hz=None)])
        return f"an image beside videos with and without sound, {len(ids)} tokens"

    def concurrency(self) -> str:
        clips = [[self._media(tone_hz=300 * number)] for number in (1, 2, 3)]
        with ThreadPoolExecutor(len(clips)) as pool:
            together = list(pool.map(self._odds, clips))
        alone = [self._odds(clip, cache_salt=f"{random.getrandbits(64):x}") for clip in clips]
        worst = max(map(_distance, together, alone))
        _expect(worst < _SAME_ANSWER, f"answers given together differ from those given alone by {worst:.3f}")
        return f"three at once differ from each alone by {worst:.1g} at most"

    def tools(self) -> str:
        """The call is forced, so that any weights can make it."""
        colour = {
            "type": "object",
            "properties": {"colour": {"enum": ["red", "blue"]}},
            "required": ["colour"],
        }
        schema = colour | {"additionalProperties": False}
        tool = {"type": "function", "function": {"name": "paint", "parameters": schema, "strict": True}}
        messages = client.messages("Use the tool.", [self._media("red")], "Paint this colour.")
        request: dict[str, Any] = {"messages": messages, "tools": [tool]}
        with_tools = self._post("/v1/media/inspect", [], **request)["tokens"]["prompt"]
        without_tools = self._post("/v1/media/inspect", [], messages=messages)["tokens"]["prompt"]
        if with_tools and with_tools == without_tools:
            raise _Skipped("the model's chat template takes no tools")
        self._post("/v1/chat/completions", [], **request)  # this fails unless vLLM has a tool parser
        request["tool_choice"] = {"type": "function", "function": {"name": "paint"}}
        # Without the penalty, random weights fill the JSON with blanks for ever.
        reply = self._post("/v1/chat/completions", [], **request, max_tokens=2048, frequency_penalty=2)
        calls = reply["choices"][0]["message"].get("tool_calls") or []
        _expect([call["function"]["name"] for call in calls] == ["paint"], "the reply holds no tool call")
        return "it calls a tool beside a video and a system message"

    def colour(self) -> str:
        question = "What colour is the video? Answer in one word."
        answers = {colour: self._words([self._media(colour, None)], question) for colour in ("red", "blue")}
        _expect(all(colour in answer.lower() for colour, answer in answers.items()), f"it answered {answers}")
        return "it names red and blue"

    def sound_or_silence(self) -> str:
        if not self._profile.hearing:
            raise _Skipped("the model is deaf")
        question = "Listen to this video. Do you hear a tone or silence? Answer in one word."
        tone, silence = (self._words([self._media("gray", hertz)], question).lower() for hertz in (880, 0))
        _expect(
            "silen" not in tone and "silen" in silence, f"it called a tone {tone!r}, and silence {silence!r}"
        )
        return "it tells a tone from silence"


def _distance(one: dict[str, float], other: dict[str, float]) -> float:
    likeliest = max(one, key=one.__getitem__)
    return abs(one[likeliest] - other.get(likeliest, -99))


def run(gateway: httpx.Client, model: str | None, *, real_weights: bool) -> bool:
    checks = _Checks(gateway, model)
    steps: list[Callable[[], str]] = [
        checks.token_layout,
        checks.cache_pair,
        checks.mixed_request,
        checks.concurrency,
        checks.tools,
    ]
    if real_weights:
        steps += [checks.colour, checks.sound_or_silence]
    passed = True
    for step in steps:
        try:
            verdict, detail = "ok", step()
        except _Skipped as reason:
            verdict, detail = "skip", str(reason)
        except Failure as reason:
            verdict, detail, passed = "fail", str(reason), False
        print(f"{verdict:5}{step.__name__.replace('_', ' '):17}{detail}", flush=True)
    return passed
