"""The HTTP client for engines, against servers that answer with fixed bytes."""

import asyncio
import base64
import contextlib
import json
from types import SimpleNamespace

import pytest
import uvloop

from gateway.engines import handover
from gateway.engines.client import Client
from gateway.errors import WorkerLost

OK = b"HTTP/1.1 200 OK\r\n"


@contextlib.asynccontextmanager
async def served(answer):
    """Gives a client, and a list with each connection's requests. `answer` returns whether to stay open."""
    connections = []

    async def serve(reader, writer):
        requests = []
        connections.append(requests)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                requests.append(await reader.readuntil(b"\r\n\r\n"))
                if not await answer(requests[-1], reader, writer):
                    return

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    client = Client("http://engine.test/base", server.sockets[0].getsockname(), "key", 60)
    async with asyncio.timeout(30):
        yield client, connections
    client.cut()
    server.close()


def fixed(reply, stays_open=False):
    async def answer(head, reader, writer):
        writer.write(reply)
        return stays_open

    return answer


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"Content-Length: 5\r\n\r\nwhole",
        OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nwh\r\n3\r\nole\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nwhole",
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 5\r\n\r\nwhole",
    ],
)
def test_each_framing_is_read_and_a_closed_connection_is_replaced(reply):
    async def scenario():
        async with served(fixed(reply)) as (client, _):
            assert [await client.ask("/") for _ in range(3)] == [(200, b"whole")] * 3

    uvloop.run(scenario())


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n",
        OK + b"Content-Length: 6\r\n\r\nhalf",
        OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    ],
)
def test_what_is_cut_or_is_not_http_is_an_error(reply):
    async def scenario():
        async with served(fixed(reply)) as (client, _):
            with pytest.raises(WorkerLost):
                await (await client.send("POST", "/", b"", {})).read()

    uvloop.run(scenario())


def test_a_connection_is_used_again_only_after_a_whole_reply():
    async def answer(head, reader, writer):
        writer.write(
            OK + (b"Content-Length: 9\r\n\r\nhalf" if b"/half" in head else b"Content-Length: 0\r\n\r\n")
        )
        return True

    async def scenario():
        async with served(answer) as (client, connections):
            await client.ask("/first")
            (await client.send("GET", "/half", b"", {})).close()
            assert await client.ask("/last") == (200, b"")
        assert [len(requests) for requests in connections] == [2, 1]
        assert connections[0][0].startswith(
            b"GET /base/first HTTP/1.1\r\nHost: engine.test\r\nAuthorization: Bearer key\r\n"
        )

    uvloop.run(scenario())


def test_a_reply_that_is_read_slowly_holds_back_the_server():
    size = 64 << 20

    async def scenario():
        async with served(fixed(OK + b"Content-Length: %d\r\n\r\n" % size + bytes(size))) as (client, _):
            response = await client.send("GET", "/", b"", {})
            for _ in range(200):
                await asyncio.sleep(0)
            first = await response.read_some()
            assert len(first) < 1 << 20
            assert len(first) + len(await response.read()) == size

    uvloop.run(scenario())


@pytest.mark.parametrize("size", [1, 2, (3 << 17) - 1, 3 << 17, (3 << 17) + 1, 2_000_000])
def test_files_are_streamed_into_the_json_whole(tmp_path, size):
    data = bytes(range(251)) * (size // 251) + bytes(size % 251)
    (tmp_path / "file").write_bytes(data)
    files = [handover.InlineFile(tmp_path / "file", "a/b", trailer) for trailer in (b"", b"tail")]

    async def echo(head, reader, writer):
        body = await reader.readexactly(int(head.split()[-1]))
        writer.write(OK + b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    async def scenario():
        async with served(echo) as (client, _):
            return json.loads((await client.ask("/", {"text": "\0", "files": files}))[1])

    uris = [f"data:a/b;base64,{base64.b64encode(content).decode()}" for content in (data, data + b"tail")]
    assert uvloop.run(scenario()) == {"text": "\0", "files": uris}


def test_a_refusal_that_comes_before_the_body_has_been_sent_is_read(tmp_path):
    (tmp_path / "file").write_bytes(bytes(30 << 20))

    async def refuse(head, reader, writer):
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        await asyncio.Event().wait()

    async def scenario():
        async with served(refuse) as (client, _):
            assert await client.ask("/", [handover.InlineFile(tmp_path / "file", "a/b")]) == (413, b"")

    uvloop.run(scenario())


def test_connections_left_idle_by_a_burst_are_closed_while_one_stays_in_use(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr("gateway.engines.client.time", SimpleNamespace(monotonic=lambda: clock.now))

    async def scenario():
        async with served(fixed(OK + b"Content-Length: 0\r\n\r\n", stays_open=True)) as (client, connections):
            await asyncio.gather(*(client.ask("/") for _ in range(5)))
            for clock.now in (40, 80):
                await client.ask("/")
            assert len(connections) == 5
            assert len(client._connections) == 1

    uvloop.run(scenario())
