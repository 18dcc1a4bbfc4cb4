import asyncio
import contextlib

from gateway.media.cache import Cache


def test_a_request_that_leaves_while_making_room_leaves_no_files(tmp_path):
    async def make(folder):
        (folder / "file").write_bytes(b"data")

    async def scenario():
        cache = Cache(tmp_path, 1 << 30)
        for number in range(20):
            with contextlib.ExitStack() as held:
                await cache.get(str(number), make, held)
        clearing = asyncio.create_task(cache.make_room())
        await asyncio.sleep(0)
        clearing.cancel()

    asyncio.run(scenario())
    assert list(tmp_path.rglob("file")) == []
