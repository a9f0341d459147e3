"""The installed Chromium, driven by Playwright. A test fails if its page logs an error or breaks its security policy.

from tests.support.browser import browser, page  # noqa: F401

pytestmark = pytest.mark.asyncio(loop_scope="module")  # a module's tests share one browser

async def test_something(page): ...
"""

import os
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

PATIENCE_MS = 30_000
_OFF_THE_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def _chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    return found


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    executable = _chromium()
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=executable, args=_OFF_THE_NETWORK)
        yield launched
        await launched.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    errors = []

    def hear(message):
        if message.type == "error" and not _is_a_failed_call(message):
            errors.append(f"{message.text} ({message.location['url']})")

    async with await browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("console", hear)
        context.on("weberror", lambda error: errors.append(str(error.error)))
        yield await context.new_page()
    assert errors == []


def _is_a_failed_call(message):
    """Chromium logs refusals by the API, and requests to a daemon that is stopped. Tests cause both on purpose."""
    failed = message.text.startswith("Failed to load resource")
    is_stopped = any(f"net::ERR_{cause}" in message.text for cause in ("CONNECTION", "SOCKET_NOT", "EMPTY_RESPONSE"))
    return failed and ("/api/v1/" in message.location["url"] or is_stopped)
