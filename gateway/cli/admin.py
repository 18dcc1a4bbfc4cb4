"""Both ends of the administrator's socket, which each running gateway has in `run` under `data_dir`.

The file system decides who is an administrator: only the gateway's own user and root can open the socket.
"""

import contextlib
import os
import secrets
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from gateway.cli.client import printable, stated
from gateway.cli.failure import Failure

_FOLDER = "run"
_FIRST_ANSWER_S = 30


@contextlib.contextmanager
def _short_path(folder: Path) -> Iterator[Path]:
    """Another name for the folder, because a socket's path may have only 107 bytes."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError):
            return False
    return True


@contextlib.contextmanager
def listening_socket(data_dir: Path) -> Iterator[socket.socket]:
    """Its name has the host's, because gateways on several machines may share `data_dir`."""
    (data_dir / _FOLDER).mkdir(mode=0o700, exist_ok=True)
    host = socket.gethostname()[:64]
    with _short_path(data_dir / _FOLDER) as folder, socket.socket(socket.AF_UNIX) as listener:
        for old in folder.glob(f"{host}-????????.sock"):
            if not _is_listening(old):  # its gateway was killed
                old.unlink(missing_ok=True)
        draft = folder / f"{host}-{secrets.token_hex(4)}.new"
        listener.bind(str(draft))
        draft.chmod(0o600)
        listener.listen()
        path = draft.rename(draft.with_suffix(".sock"))
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


class Gateway:
    """A running gateway or node, as its administrator reaches it."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client
        self.process: dict[str, Any] = self.call("GET", "/process", timeout_s=_FIRST_ANSWER_S)

    def call(
        self, method: str, path: str, body: object = None, timeout_s: float | None = None, **params: Any
    ) -> Any:
        try:
            reply = self._client.request(method, path, params=stated(params), json=body, timeout=timeout_s)
        except httpx.TimeoutException:
            raise Failure(f"The gateway has not answered for {timeout_s} s. It may be frozen.") from None
        except httpx.HTTPError:
            raise Failure("The gateway stopped before it answered.") from None
        if reply.status_code == 400:
            raise Failure(printable(reply.json()["error"]["message"]))
        if reply.is_error:
            raise Failure(f"The gateway answered with status {reply.status_code}. Its log has the cause.")
        return reply.json()


def not_administrator(data_dir: Path) -> Failure:
    return Failure(f"Only root and the user that runs the gateway in {data_dir} can do this.")


@contextlib.contextmanager
def running(data_dir: Path) -> Iterator[list[Gateway]]:
    """Every gateway and node on this machine that uses `data_dir`."""
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(_short_path(data_dir / _FOLDER))
            sockets = [path for path in sorted(folder.glob("*.sock")) if _is_listening(path)]
        except FileNotFoundError:
            sockets = []
        except PermissionError:
            raise not_administrator(data_dir) from None
        transports = (httpx.HTTPTransport(uds=str(path), verify=False) for path in sockets)
        clients = (httpx.Client(transport=each, base_url="http://avgate") for each in transports)
        yield [Gateway(stack.enter_context(client)) for client in clients]


def none_running(data_dir: Path) -> Failure:
    return Failure(
        f"No running gateway keeps its data in {data_dir}. Start one with `avgate serve`. "
        "If yours has another `data_dir`, give its --config or set AVGATE_DATA_DIR."
    )


@contextlib.contextmanager
def connect(data_dir: Path, port: int | None, *, may_be_node: bool = False) -> Iterator[Gateway]:
    with running(data_dir) as found:
        if not found:
            raise none_running(data_dir)
        able = [each for each in found if may_be_node or not each.process["is_node"]]
        if not able:
            raise Failure("This is an `avgate worker` node. Run the command where the gateway runs.")
        chosen = [each for each in able if port in (None, each.process["port"])]
        if len(chosen) != 1:
            ports = ", ".join(str(each.process["port"]) for each in able)
            raise Failure(f"Choose a gateway with --port. Those that use {data_dir} listen on: {ports}.")
        yield chosen[0]
