"""A page in headless Chromium. A console error or an external request fails the test."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.demo.actions import wait_for_summary

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def page(browser, server):
    page, failures = browser.new_page(), []

    def record_console_error(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            failures.append(message.text)

    def record_external_request(request):
        if server.url not in request.url and not request.url.startswith(("data:", "blob:")):
            failures.append(request.url)

    page.on("console", record_console_error)
    page.on("pageerror", lambda error: failures.append(error))
    page.on("dialog", lambda dialog: failures.append(dialog))
    page.on("request", record_external_request)
    page.goto(server.url)
    wait_for_summary(page, "ridge with λ = 0.429")
    yield page
    page.close()
    assert not failures
