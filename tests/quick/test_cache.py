import asyncio
import contextlib

from gateway.media.cache import Cache


def test_a_request_that_leaves_while_making_room_leaves_no_files(tmp_path):
    async def make(folder):
        (folder / "file").write_bytes(b"data")

    async def scenario():
        cache = Cache(tmp_path, 1 << 30, "1")
        for number in range(20):
            with contextlib.ExitStack() as held:
                await cache.get(str(number), make, held)
        clearing = asyncio.create_task(cache.make_room())
        await asyncio.sleep(0)
        clearing.cancel()

    asyncio.run(scenario())
    assert list(tmp_path.rglob("file")) == []


def test_entries_last_until_the_version_or_the_boot_changes(tmp_path, monkeypatch):
    def kept(version):
        cache = Cache(tmp_path / "cache", 1 << 30, version)
        found = (cache.root / "entry").exists()
        (cache.root / "entry").mkdir(exist_ok=True)
        cache.close()
        return found

    assert [kept(version) for version in ("10", "10", "2", "2")] == [False, True, False, True]
    (tmp_path / "boot").write_text("another")
    monkeypatch.setattr("gateway.media.cache._BOOT_ID", tmp_path / "boot")
    assert [kept("2"), kept("2")] == [False, True]
