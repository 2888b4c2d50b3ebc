"""The report, opened from disk in headless Chromium, which is taken from PATH."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import fimjob
from tests.browser.page_actions import CAFE, ORDERS, wait_for_render, write_report

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1280, "height": 720}}


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(params=[True, False], ids=["390px", "1280px"])
def is_phone(request):
    return request.param


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a result's report, and asserts that the page logs no error and requests no other URL."""
    path = tmp_path / "report.html"
    pages = []
    errors = []

    def open_report(result, *options, phone=False):
        write_report(result, path, *options)
        device = PHONE if phone else DESKTOP
        page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"], **device)
        pages.append(page)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or errors.append(request.url))
        page.goto(path.as_uri())
        wait_for_render(page)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert errors == []


@pytest.fixture(scope="session")
def cafe(tmp_path_factory):
    return fimjob.pairs(CAFE, min_count=1, output=tmp_path_factory.mktemp("cafe"))


@pytest.fixture(scope="session")
def rules(tmp_path_factory):
    return fimjob.rules(
        ORDERS,
        basket_columns="order_id",
        item_column="sku",
        label_column="product",
        where="quantity > 0",
        max_basket_size=30,
        min_support="1%",
        min_confidence=0.5,
        max_length=3,
        measures=["support", "confidence", "lift", "conviction"],
        output=tmp_path_factory.mktemp("rules"),
    )
