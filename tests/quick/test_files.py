import errno
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from pathlib import Path

import numpy as np
import openai
import pytest
from blake3 import blake3

from gateway.errors import ApiError
from gateway.media.spool import Spool
from gateway.storage.disk import StoreError
from gateway.storage.uploads import Quota, Store
from tests.support import media
from tests.support.faults import stopped_decoders
from tests.support.running import avgate, wait_for


@pytest.fixture(scope="module")
def gateway(shared_lab):
    keys = ["a", "pager", "twice", "many", "chunks"]
    keys += [{"key": name, "quota_bytes": 1000} for name in ("small", "copies", "expiring")]
    files = {"max_file_bytes": "20MiB", "max_files": 20}
    return shared_lab.gateway({"qwen": shared_lab.model()}, keys=keys, files=files)


def upload(gateway, data, key=None, name="a.bin", **options):
    return gateway.client(key).files.create(file=(name, data), purpose="user_data", **options)


def stored(gateway, folder):
    return [path for path in (gateway.folder / "data" / folder).rglob("*") if path.is_file()]


def test_a_files_life(gateway):
    files, data = gateway.client().files, media.clip(3)
    before = set(stored(gateway, "cache/0/prepared"))
    file = upload(gateway, data, name="../상자 <b>.mp4")
    assert file.bytes == len(data)
    assert file.filename == "../상자 <b>.mp4"
    assert files.retrieve(file.id) == file
    assert files.content(file.id).content == data
    assert files.content(file.id).response.headers["content-disposition"].startswith("attachment")
    assert gateway.post({"type": "file", "file": {"file_id": file.id}}).status_code == 200
    assert set(stored(gateway, "cache/0/prepared")) - before
    assert files.delete(file.id).deleted
    wait_for(lambda: set(stored(gateway, "cache/0/prepared")) <= before)
    with pytest.raises(openai.NotFoundError):
        files.retrieve(file.id)


def test_paging_in_both_orders_and_while_deleting(gateway):
    files = gateway.client("pager").files
    ids = [upload(gateway, b"%d" % number, "pager").id for number in range(5)]
    assert [file.id for file in files.list(limit=2)] == ids[::-1]
    assert list(files.list(purpose="vision")) == []
    assert [files.delete(file.id).id for file in files.list(limit=2, order="asc")] == ids


def test_one_content_is_stored_once(gateway):
    def copies():
        return [path for path in stored(gateway, "files/blobs") if path.name == blake3(b"same").hexdigest()]

    first, second = (upload(gateway, b"same", key) for key in ("twice", "a"))
    (blob,) = copies()
    assert blob.stat().st_nlink == 3
    gateway.client("twice").files.delete(first.id)
    assert gateway.client().files.content(second.id).content == b"same"
    gateway.client().files.delete(second.id)
    assert copies() == []


def test_a_file_expires(gateway):
    file = upload(gateway, b"brief", expires_after={"anchor": "created_at", "seconds": 1})
    assert file.expires_at == file.created_at + 1
    wait_for(lambda: gateway.http.get(f"/v1/files/{file.id}").status_code == 404)
    Store(gateway.folder / "data/files").sweep()
    assert file.id not in [path.stem for path in stored(gateway, "files")]


def test_a_download_does_not_tell_that_another_key_has_the_same_file(gateway):
    first = upload(gateway, b"shared", "twice")
    os.utime(next(path for path in stored(gateway, "files") if path.name == f"{first.id}.data"), (0, 0))
    second = upload(gateway, b"shared")
    headers = gateway.client().files.content(second.id).response.headers
    assert parsedate_to_datetime(headers["last-modified"]).timestamp() == second.created_at
    assert headers["etag"] == f'"{second.id}"'


def test_nothing_that_was_made_from_a_file_outlives_it_on_any_gateway(lab):
    models = {"deaf": lab.model("qwen3-vl", ears="omni"), "omni": lab.model()}
    gateway = lab.gateway(models)
    before = set(stored(gateway, "cache"))
    sound, frame = upload(gateway, media.wav(media.babble(2))), upload(gateway, media.image())
    parts = {"type": "file", "file": {"file_id": sound.id}}, {"type": "video", "video": [frame.id] * 2}
    assert gateway.post(*parts).status_code == 200
    assert len(set(stored(gateway, "cache")) - before) > 6
    gateway.close()
    store = Store(gateway.folder / "data/files")
    for file in (sound, frame):
        store.delete("anonymous", store.find("anonymous", file.id)[0])
    lab.start(models, data_dir=str(gateway.folder / "data"))
    wait_for(lambda: set(stored(gateway, "cache")) == before)


def test_a_key_keeps_its_files_when_it_gets_a_name_and_then_a_new_secret(lab):
    gateway = lab.gateway({"qwen": lab.model("text")}, keys=["old"])
    file = upload(gateway, b"mine")
    for secret in ("old", "new"):
        gateway.reload(keys=[{"name": "ana", "key": secret}])
        assert gateway.client(secret).files.content(file.id).content == b"mine"
    gateway.client("new").files.delete(file.id)
    assert stored(gateway, "files/owners") == stored(gateway, "files/blobs") == []


def test_quota_and_size_limits(gateway):
    first = upload(gateway, bytes(600), "small")
    with pytest.raises(openai.APIStatusError, match="quota of 1,000 bytes"):
        upload(gateway, b"x" * 600, "small")
    gateway.client("small").files.delete(first.id)
    assert upload(gateway, b"x" * 600, "small").bytes == 600
    with pytest.raises(openai.APIStatusError, match=r"limited to 20\.0MiB"):
        upload(gateway, bytes(22 << 20))
    assert stored(gateway, "files/incoming") == []


def upload_together(gateway, key, count):
    """Uploads of no declared size, which all begin before any ends. Returns their statuses."""
    all_begun = threading.Barrier(count)

    def form(number):
        yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%d' % number
        if all_begun.wait() == 0:
            wait_for(lambda: len(stored(gateway, "files/incoming")) == count)
        all_begun.wait()
        yield b"\r\n--b--\r\n"

    def send(number):
        headers = {"content-type": "multipart/form-data; boundary=b", "authorization": f"Bearer {key}"}
        return gateway.http.post("/v1/files", content=form(number), headers=headers).status_code

    with ThreadPoolExecutor(count) as pool:
        return sorted(pool.map(send, range(count)))


def test_uploads_of_no_declared_size_reserve_none_of_the_quota(gateway):
    assert upload_together(gateway, "chunks", 10) == [200] * 10


def test_simultaneous_uploads_cannot_pass_the_limit_on_files(gateway):
    assert upload_together(gateway, "many", 25) == [200] * 20 + [413] * 5
    assert len(list(gateway.client("many").files.list())) == 20


def test_a_copy_takes_none_of_the_quota(gateway):
    for _ in range(3):
        upload(gateway, b"c" * 1000, "copies")
    with pytest.raises(openai.APIStatusError, match="quota of 1,000 bytes"):
        upload(gateway, b"d", "copies")


def test_an_expired_file_takes_none_of_the_quota(gateway):
    upload(gateway, b"e" * 600, "expiring", expires_after={"anchor": "created_at", "seconds": 1})
    wait_for(lambda: not list(gateway.client("expiring").files.list()))
    assert upload(gateway, b"f" * 1000, "expiring").bytes == 1000


def test_a_download_beside_a_delete_is_whole_or_not_found(gateway):
    with ThreadPoolExecutor() as pool:
        for _ in range(30):
            path = f"/v1/files/{gateway.http.post('/v1/files', files={'file': b'racing'}).json()['id']}"
            download = pool.submit(gateway.http.get, f"{path}/content")
            assert gateway.http.delete(path).status_code == 200
            assert download.result().status_code == 404 or download.result().content == b"racing"


def test_an_uploads_name_may_give_the_format_of_raw_sound(gateway):
    file = upload(gateway, bytes(range(250)) * 32, name="call.ulaw")
    assert gateway.post({"type": "file", "file": {"file_id": file.id}}).status_code == 200
    gateway.client().files.delete(file.id)


def test_a_download_can_be_resumed(gateway):
    file = upload(gateway, b"0123456789")
    assert gateway.http.get(f"/v1/files/{file.id}/content", headers={"range": "bytes=7-"}).content == b"789"


def test_deleting_a_file_does_not_fail_a_request_for_an_identical_one(lab):
    # An upload is prepared at once only for the first model, and only if that is running.
    gateway = lab.gateway({"idle": lab.model("text", on_demand=True), "qwen": lab.model()})
    first, second = (upload(gateway, media.clip()) for _ in range(2))
    with ThreadPoolExecutor() as pool, stopped_decoders(gateway, model="qwen"):
        for_first = pool.submit(gateway.post, {"type": "file", "file": {"file_id": first.id}}, model="qwen")
        wait_for(lambda: gateway.metric("avgate_decoder_jobs"))
        held_bytes = gateway.metric("avgate_media_in_flight_bytes")
        for_second = pool.submit(gateway.post, {"type": "file", "file": {"file_id": second.id}}, model="qwen")
        wait_for(lambda: gateway.metric("avgate_media_in_flight_bytes") > held_bytes)
        gateway.client().files.delete(first.id)
    assert for_first.result().json()["error"]["code"] == "file_not_found"
    assert for_second.result().status_code == 200


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {}},
        {"files": {"other": b"x"}},
        {"files": {"file": b""}},
        {"content": b"--b\r\nbroken", "headers": {"content-type": "multipart/form-data; boundary=b"}},
    ],
)
def test_a_bad_form_gets_a_400(gateway, request_):
    assert gateway.http.post("/v1/files", **request_).status_code == 400


@pytest.mark.parametrize(
    "fields", [{"purpose": "x" * (2 << 20)}, {str(number): "x" for number in range(101)}]
)
def test_a_form_with_too_much_beside_its_file_gets_a_413(gateway, fields):
    assert gateway.http.post("/v1/files", files={"file": b"x"}, data=fields).status_code == 413


def test_a_form_may_have_a_preamble_an_epilogue_and_a_file_name_in_any_encoding(gateway):
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="caf\xe9"\r\n\r\ndata\r\n'
    reply = gateway.http.post(
        "/v1/files",
        content=b"preamble\r\n" + part + b"--b--\r\n" + b"epilogue" * 50_000,
        headers={"content-type": 'Multipart/Form-Data; Boundary="b"'},
    )
    assert reply.json()["filename"] == "caf\ufffd"
    assert reply.json()["bytes"] == 4


def test_a_crash_in_mid_upload_loses_nothing_and_leaves_nothing(lab):
    settings = {"models": {"qwen": lab.model("text")}, "data_dir": str(lab.folder / "kept")}
    gateway = lab.start(**settings)
    file = upload(gateway, b"earlier")
    with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as connection:
        head = (
            "POST /v1/files HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99000000\r\nContent-Type: "
            "multipart/form-data; boundary=b\r\n\r\n"
        )
        connection.sendall(
            f'{head}--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'.encode() + bytes(9 << 20)
        )
        wait_for(lambda: any(path.stat().st_size for path in (lab.folder / "kept/files/incoming").iterdir()))
        gateway.process.kill()
        gateway.process.wait()
    files = lab.start(**settings).client().files
    assert [each.id for each in files.list()] == [file.id]
    assert files.content(file.id).content == b"earlier"
    wait_for(lambda: not list((lab.folder / "kept/files/incoming").iterdir()))


def test_a_full_disk_is_a_507_that_leaves_nothing(tmp_path, monkeypatch):
    with pytest.raises(ApiError, match="disk is full"), Spool(Path("/dev/full")) as spool:
        spool.write([b"x"])

    def full(descriptor):
        if "draft" in str(Path(f"/proc/self/fd/{descriptor}").readlink()):
            raise OSError(errno.ENOSPC, "full")

    store = Store(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ApiError, match="disk is full"), store.incoming() as path:
        path.write_bytes(b"data")
        store.add("owner", path, "digest", "a", "user_data", None, Quota(10, 1000))
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"FORMAT", "lock"}


def test_two_changes_within_one_tick_of_the_disks_clock_are_both_counted(tmp_path):
    store, tick = Store(tmp_path), (time.time() + 3600,) * 2
    with store.incoming() as path:
        path.write_bytes(b"data")
        record = store.add("owner", path, "digest", "a", "user_data", None, Quota(10, 1000))
    os.utime(tmp_path / "owners/owner", tick)
    assert store.stored_bytes("owner") == 4
    store.delete("owner", record)
    os.utime(tmp_path / "owners/owner", tick)
    assert store.stored_bytes("owner") == 0


def test_format_1_opens(lab):
    """Written out by hand, as a release left it. This must pass for ever, through a migration if need be."""
    file_id, root = "file-" + "0" * 32, lab.folder / "kept/files"
    for owner in ("anonymous", "84691dd2b631fe7b7cd242e83b29cdae"):
        (root / "owners" / owner).mkdir(parents=True)
        (root / "owners" / owner / f"{file_id}.data").write_bytes(b"data")
        record = f'{{"id":"{file_id}","filename":"a","purpose":"vision",'
        record += '"bytes":4,"digest":"d","created_at":1,"expires_at":null}'
        (root / "owners" / owner / f"{file_id}.json").write_text(record)
    (root / "FORMAT").write_text("1\n")
    for keys in ([], [{"name": "ana", "key": "rotated"}]):
        gateway = lab.start({"qwen": lab.model("text")}, data_dir=str(root.parent), keys=keys)
        assert gateway.client().files.content(file_id).content == b"data"
    (root / "FORMAT").write_text("2\n")
    with pytest.raises(StoreError, match="newer avgate"):
        Store(root)


def test_ask_uploads_a_large_file_and_sends_a_small_one_inline(gateway, shared_lab, tmp_path):
    (tmp_path / "large.wav").write_bytes(media.wav(np.zeros(5_000_000), 48000))
    (tmp_path / "small.png").write_bytes(media.image())
    done = avgate(
        "ask",
        tmp_path / "large.wav",
        tmp_path / "small.png",
        "Why?",
        env={"AVGATE_URL": gateway.url, "AVGATE_API_KEY": "a"},
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(" word word word\n")
    assert [each["type"] for each in shared_lab.last()["messages"][0]["content"]] == [
        "audio_url",
        "image_url",
        "text",
    ]
    names = [file.filename for file in gateway.client().files.list()]
    assert "large.wav" in names
    assert "small.png" not in names
