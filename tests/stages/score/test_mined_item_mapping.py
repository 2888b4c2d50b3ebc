"""`score` and `recommend` derive items from the input with the same bins and level as the mining job."""

import pandas as pd
import pytest

import fimjob

LONG_OPTIONS = {"basket_columns": "order", "item_column": "item"}
WITH_AGE = LONG_OPTIONS | {"attribute_columns": "age"}
AISLES = {1: 2, 2: 1, 3: 1}


def make_orders(ages):
    return pd.DataFrame(
        {"order": range(len(ages)), "age": ages, "item": ["tea" if age < 30 else "jam" for age in ages]}
    )


def get_counts(result):
    return {(*row["antecedent"], *row["consequent"]): row["count"] for row in result}


def mine_rules(ages, **options):
    return fimjob.rules(make_orders(ages), **WITH_AGE, **options, antecedent="age=*", min_count=1, min_confidence=1)


@pytest.mark.parametrize("new_ages", [range(20, 70), [15, 25, 25, 45]], ids=["many ages", "few ages"])
@pytest.mark.parametrize("options", [{}, {"bins": "age:4"}], ids=str)
def test_rows_are_scored_in_their_own_bins(new_ages, options):
    scored = fimjob.score(mine_rules(range(10, 50), **options), make_orders(new_ages), **WITH_AGE, **options)
    assert get_counts(scored) == {
        ("age=[-inf,20)", "tea"): sum(age < 20 for age in new_ages),
        ("age=[20,30)", "tea"): sum(20 <= age < 30 for age in new_ages),
        ("age=[30,40)", "jam"): sum(30 <= age < 40 for age in new_ages),
        ("age=[40,inf)", "jam"): sum(age >= 40 for age in new_ages),
    }


def test_rows_with_plain_numbers_keep_a_column_from_getting_bins():
    scored = fimjob.score(mine_rules([20, 40]), make_orders(range(60)), **WITH_AGE)
    assert get_counts(scored) == {("age=20", "tea"): 1, ("age=40", "jam"): 1}


def test_bin_ranges_may_have_gaps_but_must_not_overlap():
    rows = pd.DataFrame({"items": [["age=[0.5,10)"], ["age=[25,28)"], ["age=[5,26)"]]})
    assert [row["count"] for row in fimjob.score(rows[:2], make_orders(range(60)), **WITH_AGE)] == [9, 3]
    with pytest.raises(fimjob.InvalidInput, match=r"'age' in both \[0.5,10\) and \[5,26\)"):
        fimjob.score(rows, make_orders(range(60)), **WITH_AGE)


def test_a_column_of_ranges_in_text_stays_as_it_is():
    lines = make_orders([1, 2]).assign(age=["[0,10)", "[5,26)"])
    rows = pd.DataFrame({"items": [["age=[0,10)"], ["age=[5,26)"]]})
    assert [row["count"] for row in fimjob.score(rows, lines, **WITH_AGE)] == [1, 1]


@pytest.mark.parametrize("stored", [False, True])
def test_baskets_get_the_rules_of_their_bin_from_a_job_and_in_a_notebook(stored, tmp_path):
    rules = mine_rules(range(10, 50), output=tmp_path / "rules" if stored else None)
    baskets = make_orders([25, 45]).assign(item="bun")
    for result in (fimjob.recommend(rules.path or rules, baskets, **WITH_AGE).to_arrow(), rules.recommend(baskets)):
        assert {row["order"]: row["consequent"] for row in result.to_pylist()} == {0: ["tea"], 1: ["jam"]}


@pytest.mark.parametrize("job", [fimjob.score, fimjob.recommend])
@pytest.mark.parametrize("output", [None, "rules", "rules.parquet"])
def test_an_omitted_level_gives_a_warning(job, output, tmp_path, recwarn):
    baskets = [[1, 2], [1, 3], [1]]
    level = {"labels": AISLES, "level": "aisle"}
    rules = fimjob.rules(baskets, **level, min_count=1, min_confidence=0, output=output and tmp_path / output)
    job(rules.path or rules, baskets, **level)
    assert not recwarn
    with pytest.warns(UserWarning, match='mined with level="aisle"'):
        job(rules.path or rules, baskets)


def test_a_frame_in_a_notebook_is_read_at_the_level_of_the_rules():
    lines = pd.DataFrame({"order": [1, 1, 2], "item": [1, 2, 1]})
    rules = fimjob.rules(lines, **LONG_OPTIONS, labels=AISLES, level="aisle", min_count=1, min_confidence=0)
    [row] = rules.recommend(lines.assign(aisle=lines["item"].map(AISLES))).to_pylist()
    assert (row["order"], row["consequent"]) == (2, [1])
    with pytest.raises(fimjob.InvalidInput, match="values of 'aisle', a column that the frame lacks"):
        rules.recommend(lines)
