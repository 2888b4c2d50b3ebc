"""The page claims only what the job tested."""

import json
import random
from pathlib import Path

import pytest

import fimjob
from tests.browser.page_actions import download_rows, get_texts

READ_CARD_COLOR = "getComputedStyle(document.querySelector('.card')).borderTopColor"
READ_LEGEND = """() => Object.fromEntries([...document.querySelectorAll('#network-legend .swatch')].map(
    swatch => [swatch.style.backgroundColor, swatch.parentElement.textContent]))"""


@pytest.fixture(scope="module")
def baskets():
    """Items are drawn at random, except that tonic follows gin. Basket sizes vary enough to inflate every lift."""
    generator = random.Random(0)
    items = ["gin", *(f"item {index}" for index in range(29))]
    drawn = [generator.sample(items, generator.choice([1, 1, 1, 2, 2, 15])) for _ in range(3000)]
    return [[*basket, "tonic"] if "gin" in basket and generator.random() < 0.8 else basket for basket in drawn]


def test_without_significance_there_is_no_verdict_and_the_page_names_the_option(open_report, baskets, tmp_path):
    pairs = fimjob.pairs(baskets, min_count=20, output=tmp_path / "out")
    assert min(row["lift"] for row in pairs) > 1.5
    page = open_report(pairs)
    assert "--significance" in page.text_content("#intro")
    assert "chance" not in page.inner_text("main").lower()
    assert page.locator(".badge, .swatch").count() == 0


def test_the_verdict_the_ratio_and_the_color_come_from_the_adjusted_figures(open_report, baskets, tmp_path, is_phone):
    pairs = fimjob.pairs(baskets, min_count=20, significance=0.05, output=tmp_path / "out")
    [row] = [row for row in pairs if {row["item_a"], row["item_b"]} == {"gin", "tonic"}]
    assert row["lift"] > 5 and 1 < row["adjusted_lift"] < 2
    page = open_report(pairs, phone=is_phone)
    expected_count = row["count"] / row["adjusted_lift"]
    assert get_texts(page, ".card")[0].endswith(
        f"chance alone would give about {expected_count:.0f}. They come together {row['adjusted_lift'] - 1:.0%}"
        f" more often: {row['count'] - expected_count:.0f} extra baskets.Solid: too strong to be chance"
    )
    assert page.evaluate(READ_LEGEND)[page.evaluate(READ_CARD_COLOR)] == "up to 2× chance"
    assert float(download_rows(page)[0]["Against chance (adjusted_lift)"]) == row["adjusted_lift"]


def test_adjusted_measures_alone_give_a_ratio_but_no_verdict(open_report, baskets, tmp_path):
    measures = ["confidence", "expected_count"]
    page = open_report(fimjob.pairs(baskets, min_count=20, measures=measures, output=tmp_path / "out"))
    assert "chance alone would give" in get_texts(page, ".card")[0]
    assert page.locator(".badge").count() == 0


def test_a_lax_significance_is_not_solid(open_report, baskets, tmp_path):
    page = open_report(fimjob.pairs(baskets, min_count=20, significance=0.2, output=tmp_path / "out"))
    assert set(get_texts(page, ".badge")) == {"Likely, but may be luck"}


def test_a_result_whose_test_ignored_basket_size_has_no_verdict(open_report, baskets, tmp_path):
    options = {"significance": 0.05, "adjust_for": "none", "measures": ["support", "confidence", "lift"]}
    pairs = fimjob.pairs(baskets, min_count=20, output=tmp_path / "out", **options)
    # Release 0.3.1 stored the same rows, and a summary without `adjustFor`.
    summary_path = Path(pairs.path, "_summary.json")
    summary = json.loads(summary_path.read_text())
    del summary["job"]["pairs"]["adjustFor"]
    summary_path.write_text(json.dumps(summary))
    page = open_report(pairs)
    assert "older fimjob" in page.text_content("#intro")
    assert "solid" not in page.inner_text("body").lower()
