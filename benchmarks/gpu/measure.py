"""The measurements. A `side` is a server: it has a `port`, a `pid`, and `request(case, file, question)`."""

import contextlib
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pynvml

from benchmarks.gpu import client
from benchmarks.gpu.client import UnseenFile

CLIENTS = 8
LOAD_S = 12


def median(timings):
    return sorted(timings, key=lambda timing: timing.seconds)[(len(timings) - 1) // 2]


def conversation(side, case):
    """The median first question and follow-up, each time about a file that no cache has met."""
    runs = []
    for _ in range(case.repeats):
        file = UnseenFile(case.path)
        bodies = [side.request(case, file, question) for question in ("What happens?", "And after that?")]
        runs.append([client.first_token(side.port, body) for body in bodies])
    return [median(column) for column in zip(*runs, strict=True)]


def first_questions(side, case, count):
    bodies = [side.request(case, UnseenFile(case.path), "What happens?") for _ in range(count)]
    return [client.first_token(side.port, body) for body in bodies]


def text(side):
    bodies = [client.chat(f"{os.urandom(4).hex()} What happens?") for _ in range(15)]
    return statistics.median(client.first_token(side.port, body).seconds for body in bodies)


def load(side, case):
    """Eight clients' clips a minute, the share of time in which the GPU ran a kernel, and the median clip."""
    samples, timings, done = [], [], threading.Event()

    def watch():
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
        done.wait(1)  # until the first clips have arrived
        while not done.wait(0.1) and time.perf_counter() < began + LOAD_S:
            samples.append(pynvml.nvmlDeviceGetUtilizationRates(card).gpu / 100)

    def ask(_):
        while time.perf_counter() < began + LOAD_S:
            timings.extend(first_questions(side, case, 1))

    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        list(pool.map(lambda _: first_questions(side, case, 1), range(CLIENTS)))  # starts decoders
        began = time.perf_counter()
        pool.submit(watch)
        list(pool.map(ask, range(CLIENTS)))
        done.set()
    return len(timings) * 60 / (time.perf_counter() - began), statistics.mean(samples or [0]), median(timings)


@contextlib.contextmanager
def on_cores(side, count):
    """Confines the server's threads, and the client's, to the first `count` cores."""
    allowed = sorted(os.sched_getaffinity(0))

    def confine(cores):
        server = psutil.Process(side.pid)
        for process in (psutil.Process(), server, *server.children(recursive=True)):
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cores)

    confine(allowed[:count])
    try:
        yield
    finally:
        confine(allowed)
