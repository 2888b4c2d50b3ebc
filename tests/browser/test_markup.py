"""Markup in users' text stays text, wherever the page shows it."""

import pyarrow as pa

import fimjob
from tests.browser.page_actions import get_texts, read_table, wait_for_render

MARKUP = [
    "</script><i>x",
    "<u>under</u>",
    "<a href='#a'>link</a>",
    "<img src=x onerror=f()>",
    "&amp; &#60;",
    "%{x} $y$ ${data} $title",
    "<!--",
    "__proto__",
]


def test_markup_in_items_groups_columns_and_the_title_stays_text(open_report, tmp_path):
    lines = [
        {"<i>store": store, "order": order, "product": name, "<u>worth": 1}
        for store in ("<u>north", "<img src=y>")
        for order in range(len(MARKUP))
        for name in MARKUP[: order + 1]
    ]
    columns = {"basket_columns": "order", "item_column": "product", "group_by": "<i>store", "value_column": "<u>worth"}
    thresholds = {"min_count": 1, "min_confidence": 0, "max_length": 2, "consequent": MARKUP}
    rules = fimjob.rules(pa.Table.from_pylist(lines), **columns, **thresholds, output=tmp_path / "out")
    page = open_report(rules, "--title", "</title><u>$data")
    assert page.title() == page.text_content("h1") == "</title><u>$data"
    assert ", ".join(MARKUP) in page.text_content("#job")
    assert get_texts(page, ".tabulator-col-title")[0] == "<i>store"
    for name in MARKUP:
        page.fill("#with-ts-control", name)
        assert get_texts(page, "#with-ts-dropdown .option")[0] == name
        page.keyboard.press("Enter")
        wait_for_render(page)
        page.click(".count >> nth=0")
        assert all(name in [cell.removeprefix("⇄") for cell in row[1:3]] for row in read_table(page))
        for selector in (".card b", ".node", ".sentence b", "#link b", "#printed .product"):
            assert name in get_texts(page, selector)
        assert page.locator("body :is(i, u, img, a:not(.remove))").count() == 0
        page.click("#clear")
        wait_for_render(page)
