import math
import random
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from mlxtend.frequent_patterns import apriori, association_rules
from scipy import stats

import fimjob
from fimjob.spec.mining import MEASURES
from fimjob.stages.rows.measures import Measures

FRAME = pd.DataFrame(np.random.default_rng(5).random((200, 5)) < [0.2, 0.4, 0.5, 0.6, 0.8], columns=list("abcde"))
FRAME["f"] = FRAME["a"] | FRAME["b"]
BASKETS = [list(FRAME.columns[row]) for row in FRAME.to_numpy()]


@pytest.fixture(scope="module")
def rules():
    rows = fimjob.rules(BASKETS, min_count=4, min_confidence=0, max_consequent_length=5, measures=MEASURES)
    return {(frozenset(row["antecedent"]), frozenset(row["consequent"])): row for row in rows}


def compute_measure(name, both, a, b, basket_count):
    return Measures(*(np.array([count]) for count in (both, a, b)), basket_count).compute_column(name)[0]


def test_measures_agree_with_mlxtend(rules):
    mlxtend_rules = association_rules(apriori(FRAME, 3.5 / 200, use_colnames=True), min_threshold=0)
    mlxtend_rules.columns = mlxtend_rules.columns.str.replace(" ", "_")
    shared = set(MEASURES) & set(mlxtend_rules.columns)
    assert len(shared) == 11 and len(mlxtend_rules) == len(rules) > 300
    assert math.inf in set(mlxtend_rules["conviction"])
    for row in mlxtend_rules.to_dict("records"):
        actual = rules[row["antecedents"], row["consequents"]]
        assert {name: actual[name] for name in shared} == pytest.approx({name: row[name] for name in shared}, abs=1e-12)


def test_measures_agree_with_scipy_and_their_definitions(rules):
    for (left, right), actual in list(rules.items())[::5]:
        a, b = (FRAME[list(side)].all(axis=1).to_numpy() for side in (left, right))
        table = [[(a & b).sum(), (a & ~b).sum()], [(~a & b).sum(), (~a & ~b).sum()]]
        fisher = stats.fisher_exact(table, alternative="greater")
        expected = {
            "fisher_p": fisher.pvalue,
            "odds_ratio": fisher.statistic,
            "chi_squared": stats.chi2_contingency(table, correction=False).statistic,
            "phi": stats.pearsonr(a, b).statistic,
            "cosine": (a & b).sum() / math.sqrt(a.sum() * b.sum()),
            "reverse_confidence": a[b].mean(),
            "h_confidence": min(a[b].mean(), b[a].mean()),
            "imbalance": abs(a.sum() - b.sum()) / (a | b).sum(),
        }
        assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-9, abs=1e-14)


def test_a_pair_has_the_measures_of_the_rule_from_its_rarer_item(rules):
    pairs = list(fimjob.pairs(BASKETS, min_count=4, measures=MEASURES))
    assert len(pairs) == 15
    for pair in pairs:
        rule = rules[frozenset([pair["item_a"]]), frozenset([pair["item_b"]])]
        assert [pair[name] for name in MEASURES] == [rule[name] for name in MEASURES]


def test_undefined_is_null_and_infinite_is_inf_and_neither_drops_a_row():
    rows = fimjob.rules([["all", "a", "b"], ["all", "b"], ["all"]], min_count=1, min_confidence=0, measures=MEASURES)
    by_rule = {(*row["antecedent"], *row["consequent"]): row for row in rows}
    undefined = {name for name, value in by_rule["a", "all"].items() if value is None}
    assert undefined == {"conviction", "certainty", "phi", "odds_ratio", "chi_squared"}
    undefined = {name for name, value in by_rule["all", "a"].items() if value is None}
    assert undefined == {"zhangs_metric", "phi", "odds_ratio", "chi_squared"}
    assert {name for name, value in by_rule["a", "b"].items() if value == math.inf} == {"conviction", "odds_ratio"}


def test_lift_is_correctly_rounded_when_its_products_pass_64_bits():
    rng = random.Random(3)
    naive_error_count = 0
    for _ in range(3000):
        basket_count = rng.randrange(1, 1 << rng.randrange(26, 46))
        a, b = rng.randint(1, basket_count), rng.randint(1, basket_count)
        both = rng.randint(1, min(a, b)) if rng.random() < 0.8 else 1
        assert compute_measure("lift", both, a, b, basket_count) == float(Fraction(both * basket_count, a * b))
        naive_error_count += float(both * basket_count) / float(a * b) != float(Fraction(both * basket_count, a * b))
    assert naive_error_count > 100


def test_fisher_p_is_exact_for_every_small_table():
    n = 12
    for a in range(1, n + 1):
        for b in range(1, n + 1):
            for both in range(max(1, a + b - n), min(a, b) + 1):
                combination_count = sum(math.comb(a, k) * math.comb(n - a, b - k) for k in range(both, min(a, b) + 1))
                assert compute_measure("fisher_p", both, a, b, n) == pytest.approx(
                    combination_count / math.comb(n, b), rel=1e-12
                )


@pytest.mark.parametrize("basket_count", [10**4, 10**7, 10**9])
@pytest.mark.parametrize("deviations", [-5, -0.5, 0, 1, 8, 25])
def test_fisher_p_agrees_with_scipy_on_many_baskets(basket_count, deviations):
    a, b = basket_count // 7, basket_count // 20
    distribution = stats.hypergeom(basket_count, a, b)
    both = round(a * b / basket_count + deviations * math.sqrt(a * b / basket_count))
    # SciPy's own error grows with the baskets.
    tail = (
        math.exp(distribution.logsf(both - 1))
        if basket_count < 10**9
        else distribution.pmf(both) * sum_tail_ratios(both, a, b, basket_count)
    )
    assert compute_measure("fisher_p", both, a, b, basket_count) == pytest.approx(tail, rel=1e-6, abs=0)


def sum_tail_ratios(both, a, b, basket_count):
    counts = np.arange(both, both + 100_000, dtype=float)
    return 1 + np.cumprod((a - counts) * (b - counts) / ((counts + 1) * (basket_count - a - b + counts + 1))).sum()


@pytest.mark.parametrize(
    ("both", "a", "b", "n"),
    [(900, 1000, 1200, 20_000), (2000, 2000, 2000, 9000), (70, 300, 400, 10**9), (3, 5, 70, 200), (40, 300, 400, 2000)],
)
def test_log_fisher_p_is_exact_far_below_the_smallest_float(both, a, b, n):
    combination_count = sum(math.comb(a, k) * math.comb(n - a, b - k) for k in range(both, min(a, b) + 1))
    exact = math.log10(combination_count) - math.log10(math.comb(n, b))
    assert compute_measure("log_fisher_p", both, a, b, n) == pytest.approx(exact, rel=1e-12, abs=1e-12)


@pytest.mark.parametrize("name", ["fisher_p", "log_fisher_p", "lift_low"])
def test_a_rule_ties_with_its_reverse(rules, name):
    assert all(row[name] == rules[right, left][name] for (left, right), row in rules.items())


@pytest.mark.parametrize("basket_count", [300, 3000, 1_000_000])
@pytest.mark.parametrize(
    ("both", "a", "b"), [(0.01, 0.1, 0.1), (0.01, 0.01, 0.01), (0.005, 0.005, 0.3), (0.02, 0.04, 0.04), (0.3, 0.5, 0.7)]
)
def test_lift_low_is_above_the_true_lift_in_one_sample_of_forty_at_most(basket_count, both, a, b):
    cells = np.random.default_rng(1).multinomial(basket_count, [both, a - both, b - both, 1 - a - b + both], 20_000).T
    low = Measures(cells[0].copy(), cells[0] + cells[1], cells[0] + cells[2], basket_count).compute_column("lift_low")
    above = np.mean(low > both / (a * b))
    assert above < 0.03
    assert above > 0.015 or basket_count < 1_000_000, "the interval is wider than it need be"


def test_all_stands_for_every_measure():
    assert fimjob.pairs(BASKETS, min_count=4, measures="all").schema.names == ["item_a", "item_b", "count", *MEASURES]
    with pytest.raises(fimjob.InvalidInput, match="all together with other"):
        fimjob.pairs(BASKETS, min_count=4, measures=["all", "lift"])
