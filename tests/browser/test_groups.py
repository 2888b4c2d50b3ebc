"""A grouped result states what it covers, and compares its groups."""

from decimal import Decimal

import pyarrow as pa
import pytest

import fimjob
from tests.browser.page_actions import assert_nothing_is_cut_off, download_rows, get_texts, select_item, wait_for_render

STORES = {
    "West": [["gin", "tonic"]] * 8 + [["gin", "lime"]] * 2 + [["tonic"]] * 5 + [["tea"]] * 25,
    "South": [["gin", "tonic"]] * 2 + [["gin"]] * 6 + [["tea"]] * 12,
    "North": [["gin", "lime"]] * 3 + [["tea"]] * 12,
    "Kiosk": [["gin", "tonic"]] * 4,
}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    lines = [
        {"store_id": store, "order": order, "sku": item, "sales_value": Decimal("1.10"), "household_id": order % 3}
        for store, baskets in STORES.items()
        for order, basket in enumerate(baskets)
        for item in basket
    ]
    return fimjob.pairs(
        pa.Table.from_pylist(lines),
        basket_columns="order",
        item_column="sku",
        group_by="store_id",
        min_group_size=10,
        value_column="sales_value",
        distinct_column="household_id",
        min_count=1,
        output=tmp_path_factory.mktemp("stores"),
    )


def test_the_page_counts_only_the_baskets_of_groups_that_were_mined(open_report, pairs, is_phone):
    page = open_report(pairs, phone=is_phone)
    assert (pairs.summary["baskets"], pairs.summary["skippedBaskets"]) == (79, 4)
    assert page.text_content("#intro").startswith("From 75 baskets in 3 of 4 stores;")
    card = get_texts(page, ".card")[0]
    assert card.startswith("In store WestOf the 10 baskets with gin, 8 (80%) also had tonic.")
    assert "their sales value came to 17.60. The baskets came from 3 households." in card


def test_the_strongest_findings_are_compared_and_a_group_can_be_selected(open_report, pairs):
    page = open_report(pairs)
    assert get_texts(page, "#groups tr > *")[:8] == [
        *("", "North", "South", "West"),
        *("gin → tonic", "–", "25%2 baskets", "80%8 baskets"),
    ]
    assert get_texts(page, "#worth .caption")[0] == "gin → tonic (West)17.60"
    select_item(page, "South", "group0")
    assert [(row["store_id"], row["Worth (value)"]) for row in download_rows(page)] == [("South", "4.40")]


def test_a_row_is_shown_in_every_group_with_its_value_and_customers(open_report, pairs, is_phone):
    page = open_report(pairs, phone=is_phone)
    page.click(".count >> nth=0")
    page.click("text=Show it in every store")
    wait_for_render(page)
    stored = {row["store_id"]: row for row in pairs if "tonic" in (row["item_a"], row["item_b"])}
    assert page.text_content("#across-groups h2") == "gin → tonic in every store"
    assert get_texts(page, "#across-groups .bar") == [
        f"{store}{stored[store]['count'] / gin_count:.0%}{stored[store]['count']} of {gin_count} baskets"
        f" · sales value {stored[store]['value']} · {stored[store]['distinct']} households"
        for store, gin_count in (("West", 10), ("South", 8))
    ]
    assert "no such row for 1 other store (North)" in page.text_content("#across-groups")
    assert_nothing_is_cut_off(page)


def test_each_partner_of_a_selected_item_is_listed_once(open_report, pairs, is_phone):
    page = open_report(pairs, phone=is_phone)
    select_item(page, "gin")
    assert get_texts(page, "#partners .bar") == ["tonic10 of 18 (56%) in 2 stores", "lime5 of 13 (38%) in 2 stores"]
    assert_nothing_is_cut_off(page)
