"""The default preset at full size. The weights are random, so memory is real and words are not."""

import itertools
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.gpu import setup
from tests.real.setup import ask
from tests.real.test_tools import TOOLS
from tests.support import media
from tests.support.media import clip, part
from tests.support.running import Lab, user, wait_for
from worker import gpu

GIB = 1 << 30

pytestmark = pytest.mark.timeout(setup.START_S)


@pytest.fixture(scope="module")
def gateway(card, tmp_path_factory):
    if card.total_bytes < 75 * GIB:
        pytest.skip("the full-size model needs a GPU of 80 GB")
    with Lab(tmp_path_factory.mktemp("full-size")) as lab:
        yield lab.start({"qwen": setup.full_size()})


@pytest.fixture(scope="module")
def heavy_files(gateway):
    """They are made while the engine starts."""
    files = [
        media.video(4, (3840, 2160), fps=10),
        media.video(30, (1920, 1080), fps=4),
        media.video(6, (1920, 1080), fps=10, codec="libx265"),
        media.wav(media.tone(19 * 60, rate=16000)),
        media.image(media.picture((4032, 3024)), "JPEG"),
    ]
    gateway.ready(setup.START_S)
    return files


@pytest.mark.usefixtures("heavy_files")
def test_it_answers_about_a_video_with_sound_and_tools(gateway):
    turns = [{"role": "system", "content": "Be brief."}, user(part(clip()), "What happens?")]
    answer = ask(gateway, messages=turns, tools=TOOLS, max_tokens=8, ignore_eos=True)
    assert answer.layout == " ".join(["V140 A13"] * 6)
    assert answer.usage["completion_tokens"] == 8


@pytest.mark.usefixtures("heavy_files")
def test_the_context_is_the_models_own(gateway):
    assert gateway.http.get("/v1/models").json()["data"][0]["max_model_len"] == 65536


def test_two_gibibytes_stay_free_under_mixed_load(gateway, heavy_files):
    def send(number, data):
        # Trailing bytes make it a file that no cache has seen.
        return gateway.post(part(data + bytes(8 * number)), max_tokens=16, ignore_eos=True).status_code

    def decodes_on_gpu():
        send(next(numbers), heavy_files[0])
        return gateway.metric("avgate_videos_decoded_total", device="gpu")

    # The GPU's codecs take its memory too, and the first video of a format only begins to open them.
    numbers = itertools.count(4)
    wait_for(decodes_on_gpu)
    least_free = gpu.detect()[0].free_bytes
    with ThreadPoolExecutor(10) as pool:
        replies = [pool.submit(send, *each) for each in itertools.product(range(4), heavy_files)]
        while wait(replies, 0.05).not_done:
            least_free = min(least_free, gpu.detect()[0].free_bytes)
    print(f"At least {least_free / GIB:.1f} GiB stayed free.")
    assert {reply.result() for reply in replies} == {200}
    assert gateway.workers()["qwen-0"]["restarts"] == 0
    assert least_free >= 2 * GIB
