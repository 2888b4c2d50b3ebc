"""A result that compares two sets of baskets shows what changed, and in which direction."""

from collections import Counter

import pyarrow as pa
import pytest

import fimjob
from tests.browser.page_actions import assert_nothing_is_cut_off, download_rows, get_texts, set_bound

# Each pair's count among the 200 baskets of its first item, before and now. The second items are far more frequent.
PAIR_COUNTS = {
    ("toast", "jam"): (40, 120),
    ("gin", "tonic"): (180, 60),
    ("figs", "rice"): (50, 0),
    ("kale", "oil"): (0, 30),
    ("ham", "eggs"): (100, 104),
}


def build_baskets(period):
    return [
        basket
        for (first, second), counts in PAIR_COUNTS.items()
        for basket in [[first, second]] * counts[period] + [[first]] * (200 - counts[period]) + [[second]] * 300
    ]


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    rows = [{"period": period, "basket": basket} for period in (0, 1) for basket in build_baskets(period)]
    options = {"item_column": "basket", "baseline": "period = 0", "min_count": 10}
    return fimjob.pairs(pa.Table.from_pylist(rows), output=tmp_path_factory.mktemp("changes"), **options)


def get_cards(page, title):
    return get_texts(page, f"#findings > div:has(h2:text('{title}')) .card")


def test_the_trends_are_counted_and_the_largest_changes_say_which_way_they_went(open_report, changes, is_phone):
    page = open_report(changes, phone=is_phone)
    counts = Counter(row["trend"] for row in changes)
    assert len(counts) == 5
    assert sorted(get_texts(page, "#trends button")) == sorted(f"{count} {trend}" for trend, count in counts.items())
    assert get_cards(page, "Largest rises") == [
        "Of the 200 baskets with toast, 120 (60%) also had jam."
        "It rose from 20% in the baseline to 60%: 80 more baskets than at that rate.Stronger",
        "Of the 200 baskets with kale, 30 (15%) also had oil.It is new: it was in no basket in the baseline.New",
    ]
    weaker, gone = get_cards(page, "Largest falls")
    assert weaker.endswith("It fell from 90% in the baseline to 30%: 120 fewer baskets than at that rate.Weaker")
    assert gone.endswith("It is gone: it was in 50 baskets in the baseline (25%).Gone")
    assert get_texts(page, "#falls .bar")[0] == "gin → tonic90% → 30% (-120)"
    assert "Solid" not in page.inner_text("body")
    assert_nothing_is_cut_off(page)


def test_the_change_column_sorts_and_filters(open_report, changes, is_phone):
    page = open_report(changes, phone=is_phone)
    for _ in range(2):
        page.click("#sort-change")
    assert [row["Baskets with"] for row in download_rows(page)] == ["figs", "gin", "ham", "toast", "kale"]
    set_bound(page, "max.change", 0.5)
    stored = sorted((row["change"], row["trend"]) for row in changes if row["trend"] in ("weaker", "gone"))
    assert [(float(row["Change (change)"]), row["Trend (trend)"]) for row in download_rows(page)] == stored
    page.click("#trend-gone")
    assert page.text_content("#selected").startswith("1 of 5 pairs: gone")
    assert get_texts(page, "#trends button") == ["0 new", "0 stronger", "0 stable", "1 weaker", "1 gone"]


def test_a_scored_result_shows_its_changes_too(open_report, tmp_path, is_phone):
    pairs = fimjob.pairs(build_baskets(0), min_count=10)
    page = open_report(fimjob.score(pairs, build_baskets(1), output=tmp_path / "out"), phone=is_phone)
    assert get_texts(page, "#trends button") == ["0 new", "1 stronger", "1 stable", "1 weaker", "1 gone"]
    assert get_cards(page, "Largest falls")[0].endswith(
        "It fell from 90% before to 30%: 120 fewer baskets than at that rate.Weaker"
    )
    assert "NaN" not in page.inner_text("main")


def test_the_largest_falls_are_plotted_however_many_rows_are_stronger(open_report, tmp_path):
    stable = [list(range(70))] * 40
    falling = [[first, first + 1] for first in range(100, 124, 2)]
    pairs = fimjob.pairs(stable + falling * 30, min_count=10)
    later = stable + [[item] for pair in falling for item in pair] * 30
    scored = fimjob.score(pairs, later, output=tmp_path / "out")
    assert len(scored) > 2400
    for options in ((), ("-n", "2100")):
        page = open_report(scored, *options)
        points = page.evaluate("Chart.getChart(document.querySelector('#change canvas')).data.datasets[0].data")
        assert points.count({"x": 1, "y": 0}) == len(get_texts(page, "#falls .bar")) == len(falling)
    assert f"Of all {len(scored):,}: 0 new, 0 stronger, {len(scored) - 12:,} stable" in page.text_content("#intro")
