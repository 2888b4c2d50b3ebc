"""Rules across a customer's baskets read as one purchase that follows another."""

from datetime import date, timedelta

import pyarrow as pa
import pytest

import fimjob
from tests.browser.page_actions import assert_nothing_is_cut_off, get_texts, read_table, select_item

# Each customer's baskets, a week apart. The last basket has no complete window.
HISTORIES = (
    [["tea", "honey", "soap"]] * 30
    + [["tea", "tea", "soap"]] * 10
    + [["honey", "tea", "soap"]] * 5
    + [["soap", "soap", "soap"]] * 55
)


@pytest.mark.filterwarnings("ignore:baskets have just one item")
@pytest.mark.parametrize(
    ("window", "window_text"), [({"within": "7d"}, "within 7 days"), ({"next_baskets": 1}, "in the next basket")]
)
def test_a_rule_says_what_followed_and_is_not_merged_with_its_reverse(
    window, window_text, open_report, tmp_path, is_phone
):
    lines = [
        {"customer": customer, "day": date(2026, 1, 1) + timedelta(weeks=week), "item": item}
        for customer, history in enumerate(HISTORIES)
        for week, item in enumerate(history)
    ]
    columns = {"basket_columns": ["customer", "day"], "item_column": "item"}
    options = {"customer_column": "customer", "time_column": "day", "min_count": 1, "min_confidence": 0, **window}
    rules = fimjob.rules(pa.Table.from_pylist(lines), output=tmp_path / "out", **columns, **options)
    page = open_report(rules, phone=is_phone)
    assert get_texts(page, ".card")[1].startswith(
        f"Of the 55 baskets with tea, 30 were followed by honey {window_text} (55%)."
        "Among all baskets, 15% were followed by honey, which would give about 8."
    )
    assert len(read_table(page)) == len(rules)
    assert "also had" not in page.inner_text("body").lower()
    assert_nothing_is_cut_off(page)
    select_item(page, "tea")
    assert get_texts(page, "#partners .caption") == [
        "honey55%, usually 15%",
        "soap27%, usually 78%",
        "tea18%, usually 7.5%",
    ]
