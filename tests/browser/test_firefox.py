"""The page's main path in Firefox. Playwright cannot drive a stock build, so these tests use Selenium."""

import shutil

import pytest
from selenium.webdriver import Firefox, FirefoxOptions, FirefoxService
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.browser.page_actions import FIND_LAYOUT_ERRORS, group_by_finding, read_export, write_report


@pytest.fixture(scope="module")
def download_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def firefox(download_directory):
    binary, geckodriver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    assert binary and geckodriver, "these tests need Firefox and geckodriver on PATH"
    options = FirefoxOptions()
    options.binary_location = binary
    options.enable_bidi = True
    options.add_argument("--headless")
    options.set_preference("browser.download.folderList", 2)  # use `browser.download.dir`
    options.set_preference("browser.download.dir", str(download_directory))
    with Firefox(options, FirefoxService(geckodriver)) as driver:
        yield driver


def test_firefox_renders_filters_and_saves(firefox, download_directory, rules, is_phone, tmp_path):
    def find_all(selector):
        return firefox.find_elements(By.CSS_SELECTOR, selector)

    def wait_for_render():
        wait.until(lambda _: firefox.execute_script("return document.body.dataset.shown === location.hash"))

    wait = WebDriverWait(firefox, timeout=30, poll_frequency=0.05)
    width = 390 if is_phone else 1280
    write_report(rules, tmp_path / "report.html", "--title", f"{width}")
    viewport = {"width": width, "height": 800}
    firefox.browsing_context.set_viewport(context=firefox.current_window_handle, viewport=viewport)
    firefox.get((tmp_path / "report.html").as_uri())
    wait_for_render()
    assert firefox.execute_script("return innerWidth") == width
    assert firefox.execute_script(f"return ({FIND_LAYOUT_ERRORS})()") == []
    assert find_all(".card") and find_all(".node") and find_all("#scatter canvas")

    find_all("#more > summary")[0].click()
    find_all("[name='min.confidence']")[0].send_keys("0.8")
    find_all("#save")[0].click()
    export_path = download_directory / f"{width}.csv"
    wait.until(lambda _: export_path.exists() and export_path.stat().st_size)
    expected = [row for row in rules if row["confidence"] >= 0.8]
    exported = [float(row["How often (confidence)"]) for row in read_export(export_path)]
    assert sorted(exported) == sorted(row["confidence"] for row in expected)

    find_all("#sort-count")[0].click()
    firefox.refresh()
    wait_for_render()
    counts = sorted((finding[0]["count"] for finding in group_by_finding(expected)), reverse=True)
    assert [int(cell.text) for cell in find_all("#table .count")] == counts[: 8 if is_phone else 15]
