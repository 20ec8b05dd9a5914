import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens an address. Whatever a test does there, there must be no message, and no request elsewhere."""
    page, noise, places = browser.new_page(viewport={"width": 1280, "height": 800}), [], ["data:", "blob:"]
    page.set_default_timeout(20_000)
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", noise.append)
    page.on("request", lambda request: request.url.startswith(tuple(places)) or noise.append(request.url))

    def visit(address):
        places.append(address.partition("#")[0])
        page.goto(address)
        return page

    yield visit
    page.close()
    assert noise == []
