"""A real Chromium, and pages that fail their test on any error or any request to another host."""

import shutil
from contextlib import contextmanager

import pytest

from tests.support import need

_NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture(scope="module")
def chromium():
    with launched_chromium() as browser:
        yield browser


@contextmanager
def launched_chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    need(path, "Chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*_NO_NETWORK, _NO_NAMES, "--disable-gpu"])
        yield browser
        browser.close()


@contextmanager
def open_page(browser, url, width=1400, **options):
    faults = []

    def heard(message):
        awaits_store = "503" in message.text and "/api/history" in message.location["url"]
        if (
            message.type == "error" and "net::ERR_" not in message.text and not awaits_store
        ):  # some tests end the server
            faults.append(message.text)

    with browser.new_context(viewport={"width": width, "height": 900}, **options) as context:
        page = context.new_page()
        page.on("console", heard)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda request: request.url.startswith((url.partition("#")[0], "data:")) or faults.append(request.url),
        )
        page.goto(url)
        page.locator(".tile").first.wait_for()
        yield page
    assert faults == []


def tile(page, label):
    return page.locator(".tile", has_text=label).locator("dd").first
