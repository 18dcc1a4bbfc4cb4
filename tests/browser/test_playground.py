import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support import media
from tests.support.running import wait_for

MARKUP = "<img src=x onerror=alert(1)>"
AWKWARD = 'It\'s "$HOME" `id` \\n \\ $(true) ! 안녕 😀\nsecond line: true, null'


@pytest.fixture
def playground(page, gateway):
    page.goto(gateway.url)
    expect(page.locator("#workers")).to_contain_text("ready")
    return page


def attach(page, data, name="clip.mp4", mime="video/mp4"):
    page.locator("#picker").set_input_files({"name": name, "mimeType": mime, "buffer": data})


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def ask(page, text):
    finished = page.locator('.assistant[aria-busy="false"]')
    count = finished.count()
    send(page, text)
    expect(finished).to_have_count(count + 1)
    return finished.last


def test_a_video_is_uploaded_once_shown_and_followed_up(playground, gateway, browser_lab):
    page, uploads = playground, []
    page.on("request", lambda request: request.url.endswith("/v1/files") and uploads.append(request))
    attach(page, media.clip())
    expect(page.locator("#received-title")).to_have_text("What the model will receive")
    expect(page.locator(".frames img")).to_have_count(12)

    answer = ask(page, "What happens?").locator("> .text").inner_text()
    assert answer.endswith("word word word")
    expect(page.locator("#received-title")).to_have_text("What the model received")
    expect(page.locator(".timeline .tick")).to_have_count(12)
    expect(page.locator(".timeline .sound svg")).to_be_visible()
    expect(page.locator("#received")).to_contain_text("6.0 s of sound")
    expect(page.locator("#tokens")).to_contain_text("of 16,384")
    expect(page.locator("#time")).to_contain_text(re.compile("prepare.*first token.*answer"))

    ask(page, "And then?")
    assert [message["content"] for message in browser_lab.last()["messages"][1:]] == [answer, "And then?"]
    assert len(uploads) == 1
    file = gateway.http.get("/v1/files").json()["data"][0]
    assert file["expires_at"] - file["created_at"] == 24 * 3600

    page.get_by_role("button", name="New chat").click()
    ask(page, "Hello")
    assert len(browser_lab.last()["messages"]) == 1
    expect(page.locator(".part")).to_have_count(0)


def test_options_change_the_preview_and_the_arrow_keys_walk_its_frames(playground):
    page = playground
    attach(page, media.clip())
    for label, value in (("From (s)", "2"), ("To (s)", "4"), ("Frames/s", "3")):
        page.get_by_label(label).fill(value)
    page.get_by_label("Sound", exact=True).uncheck()
    expect(page.locator("#received")).to_contain_text(re.compile("6 frames at 3/s.*gets no sound"))
    page.locator(".frames button").first.focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator(".frames button").nth(1)).to_be_focused()
    expect(page.locator(".tick").nth(1)).to_have_class("tick current")


def test_a_dropped_picture_is_attached_and_removing_it_deletes_the_upload(playground, gateway):
    def names():
        return [file["filename"] for file in gateway.http.get("/v1/files").json()["data"]]

    transfer = playground.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "dropped.png", {type: "image/png"}));
            return transfer;
        }""",
        list(media.image()),
    )
    playground.dispatch_event("#chat", "drop", {"dataTransfer": transfer})
    expect(playground.locator(".part > img")).to_be_visible()
    assert "dropped.png" in names()
    playground.get_by_label("Remove dropped.png").click()
    expect(playground.locator(".part")).to_have_count(0)
    wait_for(lambda: "dropped.png" not in names())


@pytest.mark.parametrize(("device", "has_frames"), [("Camera", True), ("Microphone", False)])
def test_a_recording_reaches_the_model_and_the_devices_are_let_go(playground, device, has_frames):
    page = playground
    page.get_by_role("button", name=device).click()
    page.get_by_role("button", name="Record").click()
    stream = page.evaluate_handle("document.getElementById('viewfinder').srcObject")
    expect(page.locator("#recorded")).to_have_text(re.compile("0:0[3-9]"))
    page.get_by_role("button", name="Finish").click()
    expect(page.locator("#received")).to_contain_text("s of sound")
    assert bool(page.locator(".frames img").count()) == has_frames
    assert not stream.evaluate("stream => stream.active")
    expect(ask(page, "What is this?")).to_contain_text("word")


def test_a_cancelled_recording_attaches_nothing(playground):
    playground.get_by_role("button", name="Camera").click()
    playground.get_by_role("button", name="Record").click()
    stream = playground.evaluate_handle("document.getElementById('viewfinder').srcObject")
    playground.keyboard.press("Escape")
    wait_for(lambda: not stream.evaluate("stream => stream.active"))
    expect(playground.locator("#attachments li")).to_have_count(0)


def test_a_deaf_model_shows_its_transcript(playground):
    playground.get_by_label("Model").select_option("deaf")
    attach(playground, media.video(4, sound=[(0, media.babble(4, 48000))]))
    expect(playground.get_by_label("Transcript")).to_contain_text("word word")


def test_stopping_keeps_the_text_and_ends_the_work(playground, browser_lab):
    aborted = len(browser_lab.events("aborted"))
    playground.get_by_label("Max tokens").fill("500")
    send(playground, "!pace=0.1")
    expect(playground.locator(".assistant")).to_contain_text("word word")
    playground.get_by_role("button", name="Stop").click()
    expect(playground.locator(".assistant")).to_contain_text(re.compile("word word.*stopped"))
    wait_for(lambda: len(browser_lab.events("aborted")) > aborted)


def test_escape_before_any_answer_gives_the_message_back(playground):
    send(playground, "!slow=30")
    expect(playground.locator(".assistant")).to_be_visible()
    playground.keyboard.press("Escape")
    expect(playground.get_by_label("Message")).to_have_value("!slow=30")
    expect(playground.locator(".turn")).to_have_count(0)


def test_a_refused_file_comes_back_with_the_reason(playground):
    attach(playground, b"not media at all")
    expect(playground.locator("#received .failure")).to_be_visible()
    send(playground, "What is this?")
    expect(playground.get_by_role("alert")).to_contain_text("messages[0].content[0]")
    expect(playground.get_by_label("Message")).to_have_value("What is this?")
    expect(playground.locator("#attachments li")).to_have_count(1)


def test_a_failed_upload_is_reported(playground):
    attach(playground, b"", "empty.mp4")
    expect(playground.get_by_role("alert")).to_contain_text(re.compile("empty.mp4.*is empty"))
    expect(playground.locator("#attachments li")).to_have_count(0)


def test_an_error_in_mid_stream_is_shown_beside_the_text_so_far(playground):
    expect(ask(playground, "!break")).to_contain_text(re.compile("word.*broke off"))
    expect(playground.get_by_role("alert")).to_be_visible()


def test_windows_show_their_progress(playground):
    attach(playground, media.wav(media.babble(40)), "talk.wav", "audio/wav")
    playground.get_by_role("switch").check()
    playground.get_by_label("Seconds in a window").fill("20")
    send(playground, "!slow=1")
    expect(playground.locator(".assistant")).to_contain_text(re.compile(r"Reading windows: \d of 3"))
    expect(playground.locator(".assistant")).to_contain_text("3 windows")


def test_model_output_and_file_names_stay_text(playground):
    chunk = f'{{"choices": [{{"delta": {{"content": "{MARKUP}", "reasoning": "{MARKUP}"}}}}]}}'
    playground.route(
        "**/chat/completions", lambda route: route.fulfill(body=f"data: {chunk}\n\ndata: [DONE]\n\n")
    )
    attach(playground, media.image(), f"{MARKUP}.png", "image/png")
    expect(ask(playground, MARKUP).locator(".text")).to_have_text([MARKUP, MARKUP])
    expect(playground.locator(".part h3")).to_have_text(f"{MARKUP}.png")
    expect(playground.locator('img[src="x"]')).to_have_count(0)


def test_a_key_is_asked_for_and_the_copied_code_sends_the_same_request(page, lab):
    gateway = lab.gateway({"m": lab.model()}, keys=["s3cret"])
    page.goto(gateway.url)
    for label, key in (("needs an API key", "wrong"), ("was refused", "s3cret")):
        expect(page.get_by_label(label)).to_be_focused()
        page.keyboard.type(f"{key}\n")
    expect(page.get_by_label("Model")).to_have_value("m")

    attach(page, media.clip())
    page.get_by_label("Sound", exact=True).uncheck()
    ask(page, AWKWARD)
    sent = lab.last()
    assert sent["messages"][0]["content"][-1]["text"] == AWKWARD

    page.get_by_role("button", name="Copy as code").click()
    for language, program in (("curl", "sh"), ("Python", sys.executable)):
        page.get_by_role("radio", name=language).check()
        page.get_by_role("button", name="Copy", exact=True).click()
        expect(page.get_by_role("status")).to_have_text("Copied")
        code = page.evaluate("navigator.clipboard.readText()")
        assert "s3cret" not in code
        lab.forget()
        env = os.environ | {"AVGATE_API_KEY": "s3cret"}
        assert "word" in subprocess.check_output([program, "-c", code], env=env, text=True)
        assert lab.last() == sent


def test_the_theme_follows_the_system_until_it_is_chosen(playground):
    body, white = playground.locator("body"), "rgb(255, 255, 255)"
    expect(body).to_have_css("background-color", white)
    playground.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", white)
    playground.get_by_role("button", name="Light").click()
    playground.reload()
    expect(body).to_have_css("background-color", white)


def test_nothing_overflows_a_phone(playground):
    playground.set_viewport_size({"width": 360, "height": 740})
    attach(playground, media.clip(), "long" * 40 + ".mp4")
    expect(playground.locator(".frames")).to_be_visible()
    overflow = """() => ["html", "#scroller", "#attachments", "aside"]
        .map(name => document.querySelector(name))
        .filter(box => box.scrollWidth > box.clientWidth)"""
    assert playground.evaluate(overflow) == []
    ask(playground, "unbroken" * 40)
    assert playground.evaluate(overflow) == []
