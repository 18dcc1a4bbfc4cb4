"""avgate beside vLLM alone, one after the other on one GPU, with a full-size model of random weights.

AVGATE_BENCHMARK_PEERS picks among the ways of running vLLM alone in `sides.PEERS`, separated by commas.
Each figure for vLLM alone is the best of those ways.
"""

import contextlib
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks import clips, table
from benchmarks.gpu import cases, live, measure, sides
from tests.gpu import setup
from tests.support.running import Lab
from worker import gpu

FEWER_CORES = 8


def _load(side, case):
    try:
        rate, busy, usual = measure.load(side, case)
    except RuntimeError as error:  # vLLM opens a decoder for each request, and the GPU may have no room
        return f"Failed: {error}"
    return f"{rate:.0f} a minute, GPU {busy:.0%} busy {usual.phases}"


def of_either(side, *, load_only=False):
    """A decoder that cannot read some file has no figure for it. Load comes last, as it can break vLLM."""
    results = {"conversations": {}, "fewer cores": {}}
    videos = cases.videos()
    for case in [] if load_only else videos + cases.others():
        try:
            (warming,) = measure.first_questions(side, case, 1)  # of its decoders and kernels
            print(f"{case.name}, warming up: {table.seconds(warming.seconds)} {warming.phases}", flush=True)
            results["conversations"][case.name] = measure.conversation(side, case)
            if case in videos:
                with measure.on_cores(side, FEWER_CORES):
                    timings = measure.first_questions(side, case, 2)
                results["fewer cores"][case.name] = min(timing.seconds for timing in timings)
        except RuntimeError as error:
            print(f"{case.name} failed: {error}", flush=True)
    results["load"] = _load(side, videos[0])
    with measure.on_cores(side, FEWER_CORES):
        results["load on fewer cores"] = _load(side, videos[0])
    return results


def of_avgate_only(side):
    rows = []
    for case in cases.shapes():
        first, *warm = measure.first_questions(side, case, 4)
        rows.append(
            [
                case.name,
                *(f"{table.seconds(each.seconds)} {each.phases}" for each in (first, measure.median(warm))),
            ]
        )
    table.show("The first request of a shape after the start", ["Request", "First", "Warm"], rows)

    text_s, rows = measure.text(side), []
    for case in (*cases.others()[:2], cases.videos()[0]):
        first_s, prefill_s, again_s = side.after_upload(case)
        follow_up = f"{table.seconds(again_s)} ({again_s / text_s:.1f} times a text request)"
        rows.append([case.name, table.seconds(first_s), table.seconds(prefill_s), follow_up])
    columns = ["File", "First question", "The engine's own time", "Follow-up"]
    table.show(
        f"By file id, 2 s after the upload. A text request takes {table.seconds(text_s)}", columns, rows
    )


def _pair(ours_s, theirs_s):
    return f"{table.seconds(ours_s)} / {table.seconds(theirs_s)} (**{theirs_s / ours_s:.1f}x**)"


def report(ours, peers):
    rows, ratios = [], []
    for name, timings in ours["conversations"].items():
        theirs = [peer["conversations"][name] for peer in peers.values() if name in peer["conversations"]]
        for each in theirs:
            assert 0.97 < each[0].prompt_tokens / timings[0].prompt_tokens < 1.01, (
                f"{name}: the prompts differ"
            )
        pairs = [(timings[turn].seconds, min(each[turn].seconds for each in theirs)) for turn in (0, 1)]
        if name in ours["fewer cores"]:
            fewer = [peer["fewer cores"][name] for peer in peers.values() if name in peer["fewer cores"]]
            pairs.append((ours["fewer cores"][name], min(fewer)))
            ratios.append([theirs_s / ours_s for ours_s, theirs_s in pairs])
        rows.append([name, *(_pair(*pair) for pair in pairs), ""][:4])
    means = [f"**{statistics.geometric_mean(column):.1f}x**" for column in zip(*ratios, strict=True)]
    rows.insert(len(ratios), ["Geometric mean of the clips above", *means])
    columns = ["File", "First question", "Follow-up, inline", f"First question on {FEWER_CORES} cores"]
    table.show("Time to the first token: avgate / vLLM alone", columns, rows)

    every_side = {"avgate": ours} | peers
    rows = [[name, side["load"], side["load on fewer cores"]] for name, side in every_side.items()]
    table.show("Eight clients with new phone clips", ["Server", "All cores", f"{FEWER_CORES} cores"], rows)
    rows = [[name, first.phases, again.phases] for name, (first, again) in ours["conversations"].items()]
    table.show("Where avgate's time goes, in milliseconds", ["File", "First question", "Follow-up"], rows)


def run():
    if not gpu.detect():
        raise SystemExit("This benchmark needs an NVIDIA GPU with 80 GB of memory.")
    names = os.environ.get("AVGATE_BENCHMARK_PEERS", ",".join(sides.PEERS)).split(",")
    clips.FOLDER.mkdir(parents=True, exist_ok=True)
    every_case, _ = cases.videos() + cases.others(), cases.shapes()  # this makes their files
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        lab = running.enter_context(Lab(Path(folder)))
        gateway = lab.start({"qwen": setup.full_size(), "tts-1": live.voice()}).ready(setup.START_S)
        avgate = sides.Avgate(gateway)
        of_avgate_only(avgate)
        ours, peers = of_either(avgate), {}
        plans, options = {case.name: avgate.plan(case) for case in every_case}, avgate.engine_options()
        live.time_a_session(gateway)
        running.close()
        for name in names:
            with sides.alone(
                name, setup.full_size_checkpoint(), options, plans, Path(folder, "vllm.log")
            ) as side:
                # One request uses one API server, so more of them can help only under load.
                peers[name] = of_either(side, load_only=name.endswith("-servers"))
    report(ours, peers)
