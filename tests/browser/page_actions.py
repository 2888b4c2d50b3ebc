"""Helpers that operate and read the report page."""

import csv
import io
from pathlib import Path

from click.testing import CliRunner

from fimjob.cli.group import cli

ORDERS = Path(__file__).parents[2] / "examples/orders.csv"
# Of 1,000 baskets, 500 have Coffee and 100 have Toast. Bread avoids Coffee.
CAFE = (
    [["Coffee", "Toast"]] * 70
    + [["Coffee", "Toast", "ham"]] * 20
    + [["Toast"]] * 10
    + [["Bread", "Coffee"]] * 50
    + [["Bread"]] * 320
    + [["Bread", "ham"]] * 30
    + [["Coffee"]] * 357
    + [["Coffee", "champagne"]] * 3
    + [["champagne"]] * 2
    + [["Tea, green", "Cake"]] * 38
    + [["Cake"]] * 100
)
# Returns the elements that extend beyond the window or clip their content, and the words that span two lines.
FIND_LAYOUT_ERRORS = """() => {
    const selector = '.card, .panel, .tabulator-tableholder, .tabulator-col, .tabulator-cell, .node, .bar, #groups th';
    const errors = [...document.querySelectorAll(selector)].filter(node => {
        const {left, right} = node.getBoundingClientRect();
        return left < 0 || right > document.documentElement.clientWidth + 1 || node.scrollWidth > node.clientWidth + 1;
    }).map(node => node.outerHTML.slice(0, 120));
    const walker = document.createTreeWalker(document.querySelector('main'), NodeFilter.SHOW_TEXT);
    const range = document.createRange();
    while (walker.nextNode()) {
        if (!walker.currentNode.parentElement.checkVisibility()) continue;
        for (const match of walker.currentNode.data.matchAll(/\\w{2,}/g)) {
            range.setStart(walker.currentNode, match.index);
            range.setEnd(walker.currentNode, match.index + match[0].length);
            if (range.getClientRects().length > 1) errors.push(match[0]);
        }
    }
    return errors;
}"""


def group_by_finding(rules):
    """Return the lists of stored `rules` that are each other's reverse, or have none."""
    findings = {}
    for rule in rules:
        findings.setdefault(frozenset(map(frozenset, (rule["antecedent"], rule["consequent"]))), []).append(rule)
    return list(findings.values())


def write_report(result, path, *options):
    process = CliRunner().invoke(cli, ["report", result.path, "-o", str(path), *options], catch_exceptions=False)
    assert process.exit_code == 0, process.output


def assert_nothing_is_cut_off(page):
    wait_for_render(page)
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    assert page.evaluate(FIND_LAYOUT_ERRORS) == []


def wait_for_render(page):
    """Wait until the page has rendered the selection in its URL fragment."""
    page.wait_for_function("() => document.body.dataset.shown === location.hash")


def select_item(page, query, picker="with"):
    page.locator(f"#{picker}-ts-control").fill(query)
    page.keyboard.press("Enter")
    wait_for_render(page)


def set_bound(page, name, value):
    page.locator("#more").evaluate("more => more.open = true")
    page.fill(f"[name='{name}']", str(value))
    page.keyboard.press("Enter")
    wait_for_render(page)


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def read_table(page):
    """Return the cell texts of the table's current page."""
    cells = "row => [...row.querySelectorAll('.tabulator-cell')].map(cell => cell.textContent.replace(/^→/, ''))"
    return page.locator(".tabulator-row").evaluate_all(f"rows => rows.map({cells})")


def download_file(page, activate="click"):
    """Activate the Save button with a `click` or a `tap`, and return the path of the file."""
    with page.expect_download() as download:
        getattr(page, activate)("#save")
    return Path(download.value.path())


def read_export(path):
    text = path.read_text(encoding="utf-8")
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:])))


def download_rows(page):
    return read_export(download_file(page))


def copy_rows(page):
    page.click("#copy")
    page.wait_for_selector("#exported:has-text('Copied')")
    return list(csv.DictReader(io.StringIO(page.evaluate("navigator.clipboard.readText()")), delimiter="\t"))
