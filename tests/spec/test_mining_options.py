import pytest

import fimjob
from fimjob.errors import InvalidInput
from fimjob.spec.mining import Itemsets, Pairs

RULE = {"min_count": 1, "min_confidence": 0.5}


def fail_on_read():
    pytest.fail("the baskets were read")
    yield


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ("itemsets", {}, "threshold is missing"),
        *(
            ("itemsets", {"min_support": value}, "above 0 and at most 1")
            for value in (0, -0.1, 5, "0%", "101%", "many", "", "%", "nan", float("nan"))
        ),
        ("itemsets", {"min_count": 0}, "min_count"),
        ("itemsets", {"top_k": 0}, "top_k"),
        ("itemsets", {"top_k": 5, "kind": "maximal"}, "need a threshold"),
        ("itemsets", {"min_count": 1, "min_length": 3, "max_length": 2}, "is above"),
        ("itemsets", {"min_count": 1, "include": [1, 2, 3], "max_length": 2}, "lists 3 items"),
        ("itemsets", {"min_count": 1, "include": [7], "exclude": ["7"]}, "'7' is in both"),
        ("pairs", {"min_count": 1, "include": [1, 2, 3]}, "only two"),
        ("pairs", {"min_count": 1, "min_h_confidence": 85}, "at most 1"),
        ("pairs", {"min_count": 1, "min_lift": float("nan")}, "min_lift"),
        ("pairs", {"min_count": 1, "measures": ["jacard"]}, "did you mean jaccard"),
        ("pairs", {"min_count": 1, "measures": ["none", "lift"]}, "together with"),
        ("rules", {"top_k": 5, "sort_by": "lift"}, "needs a threshold"),
        ("rules", {**RULE, "max_length": 1}, "at least 2"),
        ("rules", {**RULE, "sort_by": "Lift"}, "did you mean lift"),
        ("rules", {**RULE, "antecedent": ["a"], "exclude": ["a"]}, "is in both"),
        ("rules", {**RULE, "consequent": ["a"], "exclude": ["a"]}, "is in both"),
        ("rules", {**RULE, "antecedent": ["a"], "consequent": ["a"]}, "cannot both"),
    ],
)
def test_invalid_options_are_rejected_before_any_work(job, options, message):
    with pytest.raises(InvalidInput, match=message):
        getattr(fimjob, job)(fail_on_read(), **options)


@pytest.mark.parametrize(("text", "value"), [("1.1%", 0.011), (" 0.7 % ", 0.007), ("100%", 1), ("0.25", 0.25)])
def test_a_percentage_is_read_as_a_decimal(text, value):
    assert Itemsets(min_support=text).support == value


def test_a_repeated_measure_gives_one_column():
    assert Pairs(min_count=1, measures=("lift", "phi", "lift")).measures == ("lift", "phi")
    assert Pairs(min_count=1, measures=("none",)).measures == ()
