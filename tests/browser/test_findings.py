"""Each kind of result reads as sentences with the right counts."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fimjob
from tests.browser.page_actions import CAFE, download_rows, get_texts, group_by_finding, read_table

TOAST_FINDING = (
    "Of the 100 baskets with Toast, 90 (90%) also had Coffee."
    "Among all baskets, 50% had Coffee, which would give about 50. "
    "They come together 80% more often: 40 extra baskets."
)


def test_findings_come_first_and_run_details_are_collapsed(open_report, cafe):
    page = open_report(cafe, "--title", "Our café")
    assert page.title() == page.text_content("h1") == "Our café"
    cards = get_texts(page, ".card")
    assert cards[0] == TOAST_FINDING
    assert "Bread, 50 (13%) also had Coffee" in cards[-1] and "75% less often: 150 fewer baskets" in cards[-1]
    assert page.locator("#rows").bounding_box()["y"] < 600
    assert ["Toast", "Coffee", "90", "90%", "1.80×", "+40", "9%", "18%"] in read_table(page)
    assert page.locator("#run").is_hidden()
    page.click("#details > summary")
    assert page.locator("#run").is_visible()
    assert get_texts(page, "#stages td:first-child") == [stage["name"] for stage in cafe.summary["stages"]]


@pytest.mark.parametrize(
    ("job", "options", "name"),
    [
        (fimjob.itemsets, {}, "out.csv"),
        (fimjob.pairs, {"measures": []}, "out"),
        (fimjob.rules, {"min_confidence": 0.2}, "out.jsonl"),
        (fimjob.rules, {"min_confidence": 0.2, "flat": True}, "out"),
    ],
    ids=["itemsets", "counts alone", "rules", "flat rules"],
)
def test_every_result_kind_shows_the_same_top_finding(job, options, name, open_report, tmp_path):
    page = open_report(job(CAFE, min_count=1, output=tmp_path / name, **options))
    assert get_texts(page, ".card")[0] == TOAST_FINDING


def test_a_result_of_bare_counts_shows_only_those(open_report, tmp_path):
    fimjob.pairs(CAFE, min_count=1, measures=[], output=tmp_path / "out.csv")
    (tmp_path / ".out.csv.fimjob").unlink()
    page = open_report(fimjob.open(tmp_path / "out.csv"))
    assert get_texts(page, ".card")[0] == "Toast and Coffee were together in 90 baskets."


def test_an_empty_result_and_a_truncated_page_are_labelled(open_report, cafe):
    assert "There are no pairs that match" in open_report(cafe, "--where", "count > 999").text_content("#intro")
    assert f"The top 2 of {len(cafe)} pairs" in open_report(cafe, "-n", "2").text_content("#intro")


def test_a_rule_and_its_reverse_are_one_finding_and_one_row(open_report, tmp_path, is_phone):
    rules = fimjob.rules(CAFE, min_count=30, min_confidence=0.1, output=tmp_path / "out")
    findings = group_by_finding(rules)
    page = open_report(rules, phone=is_phone)
    assert get_texts(page, ".card")[0] == f"{TOAST_FINDING}The other way, 18% of the 500 baskets with Coffee had Toast."
    table = read_table(page)
    assert len(table) == len(findings) < len(rules)
    assert "".join(table[0]).startswith("Toast⇄Coffee9090%← 18%1.80×")
    assert page.text_content("#table-scope").startswith(f"{len(rules)} rules in {len(findings)} rows")
    exported = [(row["Baskets with (antecedent)"], row["How often (confidence)"]) for row in download_rows(page)]
    assert len(exported) == len(rules)
    assert exported[:2] == [("Toast", "0.9"), ("Coffee", "0.18")]


def test_a_repeated_rule_is_not_its_own_reverse(open_report, tmp_path):
    rules = [{"antecedent": [first], "consequent": [second], "count": 5} for first, second in ("ab", "ab", "ba")]
    pq.write_table(pa.Table.from_pylist(rules), tmp_path / "rules.parquet")
    page = open_report(fimjob.open(tmp_path / "rules.parquet"))
    assert page.text_content("#table-scope").startswith("3 rules in 2 rows")
    assert get_texts(page, "#table .arrow") == ["⇄", "→"]


def test_substitutes_are_shown_even_with_a_count_of_zero(open_report, tmp_path):
    options = {"max_lift": 0.5, "min_expected": 20}
    page = open_report(fimjob.pairs(CAFE, **options, output=tmp_path / "out"))
    assert get_texts(page, "h1, #findings h2") == ["What is bought apart", "Often bought apart"]
    assert get_texts(page, ".card")[1].startswith(
        "Of the 138 baskets with Cake, none had Coffee.Among all baskets, 50% had Coffee, which would give about 69."
    )
