"""A child process group that cannot outlive this process."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

import psutil

# The background shell waits on a pipe that only we hold open. When we die, even by SIGKILL, the
# pipe closes and it kills the group: vLLM's EngineCore does not notice its parent's death.
_GUARD = """exec 3<&0
(trap '' TERM INT; read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-"""


class ProcessGroup:
    def __init__(self, leader: asyncio.subprocess.Process, lifeline: int, output: int | None) -> None:
        self._leader = leader
        self._lifeline: int | None = lifeline
        self._output = output
        self.pid = leader.pid

    @classmethod
    async def start(
        cls, argv: Sequence[str], env: Mapping[str, str] | None = None, *, capture: bool = True
    ) -> "ProcessGroup":
        """Without `capture` the child writes to our stderr, progress bars included."""
        with contextlib.ExitStack() as its_ends, contextlib.ExitStack() as our_ends:
            watched, lifeline = os.pipe()
            its_ends.callback(os.close, watched)
            our_ends.callback(os.close, lifeline)
            # Our own pipe, because asyncio's would hold `wait` until every grandchild closed it.
            output, sink = os.pipe() if capture else (None, os.dup(2))
            its_ends.callback(os.close, sink)
            if output is not None:
                our_ends.callback(os.close, output)
            leader = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _GUARD, "avgate-guard", *argv),
                stdin=watched,
                stdout=sink,
                stderr=sink,
                env=env,
                start_new_session=True,
            )
            our_ends.pop_all()  # they are closed here only if the start fails
        return cls(leader, lifeline, output)

    async def lines(self) -> AsyncIterator[str]:
        """Its output until the last member exits. A progress bar's redraws count as lines."""
        assert self._output is not None
        reader = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(self._output, "rb", buffering=0)
        )
        rest = b""
        with contextlib.closing(transport):
            while chunk := await reader.read(65536):
                *whole, rest = (rest + chunk).replace(b"\r", b"\n").split(b"\n")
                rest = rest[:8192]
                for line in filter(None, whole):
                    yield line[:8192].decode(errors="replace")

    async def wait(self) -> int:
        return await self._leader.wait()

    @property
    def exited(self) -> bool:
        return self._leader.returncode is not None

    def members(self) -> list[psutil.Process]:
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getpgid(pid) == self.pid and (process := psutil.Process(pid)).status() != "zombie":
                    found.append(process)
        return found

    def total(self, measure: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for process in self.members():
            with contextlib.suppress(psutil.Error):
                total += measure(process)
        return total

    async def stop(self, grace_s: float = 0) -> None:
        """Returns when no member is left, or after a minute if the kernel will not let one go."""
        if self._lifeline is None:
            return
        try:
            if grace_s and not self.exited:
                with contextlib.suppress(ProcessLookupError, TimeoutError):
                    self._leader.terminate()
                    await asyncio.wait_for(self.wait(), grace_s)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            os.close(self._lifeline)
            self._lifeline = None
        deadline = time.monotonic() + 60
        while self.members() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)


async def run(argv: Sequence[str], *, capture: bool = True) -> tuple[int, list[str]]:
    """Run a command to its end; cancelling kills it. Returns its status and captured lines."""
    group = await ProcessGroup.start(argv, capture=capture)
    try:
        lines = [line async for line in group.lines()] if capture else []
        return await group.wait(), lines
    finally:
        await group.stop()
