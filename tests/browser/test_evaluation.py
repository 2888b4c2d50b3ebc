"""An `evaluate` result shows its methods side by side."""

import fimjob
from tests.browser.page_actions import CAFE, assert_nothing_is_cut_off, get_texts


def test_each_metric_has_a_bar_for_each_method(open_report, tmp_path, is_phone):
    rules = fimjob.rules(CAFE, min_count=25, min_confidence=0.1)
    evaluation = fimjob.evaluate(rules, CAFE, n=1, output=tmp_path / "out")
    page = open_report(evaluation, phone=is_phone)
    rows = sorted(evaluation, key=lambda row: -row["hit_rate"])
    labels = [{"rules": "These rules", "popular": "Best sellers"}[row["method"]] for row in rows]
    for metric, number_format in (("hit_rate", ".0%"), ("mrr", ".3g")):
        expected = [f"{label}{row[metric]:{number_format}}" for label, row in zip(labels, rows, strict=True)]
        assert get_texts(page, f"#{metric} .bar") == expected
    assert page.text_content(".lead").startswith(f"In {rows[0]['cases']} cases")
    assert_nothing_is_cut_off(page)
