"""Headless Chromium for tests. If it is not installed, a test is skipped locally and fails in CI."""

import os
import shutil
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from tests.support.daemon_process import TIMEOUT_S

LOCAL_URL_PREFIXES = ("http://127.0.0.1:", "http://localhost:", "data:")
# Delays of 3 s or more, such as the stream timeout of gazed.js, are unchanged.
SHORTEN_DELAYS_SCRIPT = """{
  const originalSetTimeout = window.setTimeout;
  window.setTimeout = (callback, delayMs, ...args) =>
    originalSetTimeout(callback, delayMs < 3000 ? delayMs / 4 : delayMs, ...args);
}"""


@contextmanager
def open_page(width=1280, height=720):
    """Yield a Playwright page. On exit, assert that it had no uncaught error and made no non-local request."""
    chromium_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium_path or not find_spec("playwright"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("requires Playwright, and Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    page_errors = []
    requested_urls = []
    with sync_playwright() as playwright:
        viewport_size = {"width": width, "height": height}
        browser = playwright.chromium.launch(executable_path=chromium_path)
        page = browser.new_context(viewport=viewport_size, screen=viewport_size).new_page()
        page.set_default_timeout(1000 * TIMEOUT_S)
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on("request", lambda request: requested_urls.append(request.url))
        yield page
    assert not page_errors
    assert all(url.startswith(LOCAL_URL_PREFIXES) for url in requested_urls)


def shorten_page_delays(page):
    """Shorten the delays between targets, which a simulated subject does not need. Call this before `page.goto`."""
    page.add_init_script(SHORTEN_DELAYS_SCRIPT)
