"""A decoder process: reads jobs from stdin and answers on stdout, until stdin closes.

Each message is a 4-byte length and MessagePack. A reply is `[failure, result]`.
"""

import os
import resource
import signal
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import msgspec

from gateway.errors import ApiError, bad_media, no_space, too_large
from gateway.media.decoder import prepare, probe, sample
from gateway.media.messages import Failure, Job, PrepareJob, ProbeJob, SampleJob


def _work(job: Job) -> object:
    if isinstance(job, ProbeJob):
        return probe.probe(job)
    if isinstance(job, PrepareJob):
        return prepare.prepare(job)
    if isinstance(job, SampleJob):
        return sample.sample(job)
    return prepare.thumbnails(job)


def _explain(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, MemoryError) or "can't start new thread" in str(error):
        return too_large("Decoding the file needs more memory than the limit. Send a smaller picture.")
    if isinstance(error, OSError) and isinstance(full := no_space(error), ApiError):
        return full
    traceback.print_exception(error)
    return bad_media(f"The file cannot be decoded ({type(error).__name__}). It is probably damaged.")


def _answer(message: bytes, out: BinaryIO) -> None:
    try:
        reply = None, _work(msgspec.msgpack.decode(message, type=Job))
    except Exception as error:
        known = _explain(error)
        reply = Failure(known.status, known.code, known.message), None  # type: ignore[assignment]
    data = msgspec.msgpack.encode(reply)
    out.write(len(data).to_bytes(4) + data)
    out.flush()


def main() -> None:
    memory_bytes = int(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the gateway drains, then closes stdin
        signal.signal(ignored, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not corrupt the replies
    # Jobs run in a thread so that this one notices the gateway's death even while a decoder hangs.
    jobs = ThreadPoolExecutor(1)
    while header := sys.stdin.buffer.read(4):
        jobs.submit(_answer, sys.stdin.buffer.read(int.from_bytes(header)), out)
    os._exit(0)


if __name__ == "__main__":
    main()
