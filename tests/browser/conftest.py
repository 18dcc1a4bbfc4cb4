"""Drives the Chromium on PATH. A script error, a policy violation or a foreign URL fails any test."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.running import Lab

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--use-fake-device-for-media-stream",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=20_000)


# Closed with this package: Playwright's event loop would be in the way of other folders' tests.
@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "These tests need `chromium` on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def page(browser):
    permissions = ["camera", "microphone", "clipboard-read", "clipboard-write"]
    context = browser.new_context(permissions=permissions, viewport={"width": 1280, "height": 800})
    page, faults = context.new_page(), []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", None):
            faults.append(request.url)

    page.on("console", on_console)
    page.on("request", on_request)
    page.on("pageerror", faults.append)
    yield page
    context.close()
    assert not faults


@pytest.fixture(scope="package")
def browser_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="package")
def gateway(browser_lab):
    return browser_lab.gateway(
        {
            "omni": browser_lab.model(aliases=["gpt-4o"]),
            "deaf": browser_lab.model("qwen3-vl", ears="omni"),
        }
    )
