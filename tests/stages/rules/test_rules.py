import random
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import fimjob
from fimjob.errors import InvalidInput, TooManyResults
from fimjob.kernels.common.id_lists import IdLists
from fimjob.runtime import codec
from fimjob.spec.mining import Itemsets, Rules
from fimjob.stages.rows import rule_rows
from fimjob.stages.rules import derive_rules
from tests import oracle
from tests.local_run import LocalRun
from tests.stages.rules import brute_force, harness

SHOP = [["bread", "milk"]] * 3 + [["bread", "jam"]] * 2 + [["milk"]] * 2 + [["tea"]] * 2
TINY_BUDGET = replace(harness.LARGE_BUDGET, task_bytes=1 << 13)

sides = st.lists(st.integers(0, 6), min_size=1, max_size=5).map(tuple)
options = st.fixed_dictionaries(
    {"min_count": st.integers(1, 2), "min_confidence": st.sampled_from([0, 0.3, 0.5, 2 / 3, 1])},
    optional={
        "min_lift": st.sampled_from([0.8, 1, 4 / 3]),
        "max_length": st.integers(2, 5),
        "max_consequent_length": st.integers(2, 6),
        "antecedent": sides,
        "consequent": sides,
        "exclude": st.just((5,)),
        "prune_redundant": st.just(True),
        "min_improvement": st.sampled_from([0, 0.1, 1 / 6]),
        "min_length": st.integers(3, 4),
        "include": st.lists(st.integers(0, 4), min_size=1, max_size=2).map(tuple),
        "top_per_antecedent": st.integers(1, 4),
        "top_per_consequent": st.integers(1, 4),
        "top_k": st.integers(1, 30),
        "sort_by": st.sampled_from(["count", "confidence", "lift", "leverage", "conviction"]),
    },
)


def generate_random_baskets(items, count, seed=1):
    rng = random.Random(seed)
    return [[item for item in range(items) if rng.random() < 0.6] for _ in range(count)]


def check_rules(baskets, budget, forced=(), **options):
    ranking = options.get("sort_by", "confidence" if options.get("top_per_antecedent") else "lift")
    rows = harness.mine_rows(baskets, budget, forced, rules=Rules(measures=tuple({ranking} - {"count"}), **options))
    actual = [((tuple(row["antecedent"]), tuple(row["consequent"])), (row["count"], row[ranking])) for row in rows]
    assert dict(actual) == brute_force.compute_rules(baskets, **options)
    assert len(dict(actual)) == len(actual)
    if "sort_by" in options or "top_k" in options:
        sort_keys = [(brute_force.get_sort_key(row[ranking]), -row["count"]) for row in rows]
        assert all(earlier <= later for earlier, later in pairwise(sort_keys))
    return len(rows)


@settings(max_examples=250)
@given(
    harness.baskets | st.builds(generate_random_baskets, st.just(6), st.integers(4, 20), st.integers(0, 99)),
    harness.budgets,
    options,
)
def test_rules_match_brute_force_for_any_options_and_budget(baskets, budget, options):
    try:
        Rules(**options)
    except InvalidInput:
        assume(False)
    check_rules(baskets, budget, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"sort_by": "confidence"},
        {"sort_by": "count", "top_k": 700},
        {"top_per_antecedent": 20},
        {"top_per_consequent": 20},
        {"include": (2,)},
        {"prune_redundant": True},
    ],
    ids=str,
)
def test_rules_many_times_larger_than_a_task_are_exact(options):
    assert (
        check_rules(
            generate_random_baskets(7, 40),
            TINY_BUDGET,
            min_count=1,
            min_confidence=0.1,
            max_consequent_length=7,
            **options,
        )
        >= 500
    )


def test_rules_are_the_same_when_all_scratch_data_is_on_disk():
    budget = replace(TINY_BUDGET, cache_bytes=0)
    assert check_rules(
        generate_random_baskets(7, 30), budget, min_count=2, min_confidence=0.6, prune_redundant=True, sort_by="lift"
    )


def test_every_task_and_outcome_round_trips_through_the_codec(monkeypatch):
    def map_serialized(run, stage, tasks, follow=None):
        outcomes = map_locally(run, stage, [codec.decode_task(codec.encode_task(task)) for task in tasks], follow)
        sent.update(type(task).__name__ for task in tasks)
        return [
            codec.decode_outcome(task, codec.encode(outcome)) for task, outcome in zip(tasks, outcomes, strict=True)
        ]

    def derive_remotely(*arguments):
        monkeypatch.setattr(LocalRun, "map", map_serialized)
        return derive_rules(*arguments)

    map_locally = LocalRun.map
    sent = set()
    monkeypatch.setattr("fimjob.stages.job.pipeline.derive_rules", derive_remotely)
    options = {"prune_redundant": True, "top_per_antecedent": 2, "top_k": 50, "max_consequent_length": 2}
    assert check_rules(generate_random_baskets(7, 30), TINY_BUDGET, min_count=1, min_confidence=0.5, **options)
    partition_tasks = {"PartitionKeys", "PartitionByConsequent", "PartitionByPivots"}
    assert sent == {
        "ComputeKeys",
        "BuildHashTable",
        "LookupTask",
        "ExtendConsequents",
        "PruneSection",
        "SelectTopRows",
        "SampleKeys",
        "SortBucket",
        *partition_tasks,
    }


def test_a_rule_is_redundant_through_a_subset_that_is_two_items_smaller():
    baskets = [list("abcz")] * 2 + [list("abc"), list("ab"), list("ac"), list("bc")] + [list("az")] * 6
    rules = Rules(min_count=1, min_confidence=0.6, consequent=("z",), prune_redundant=True)
    assert [row["antecedent"] for row in harness.mine_rows(baskets, rules=rules)] == [["a"]]
    unpruned = replace(rules, prune_redundant=False)
    assert sorted(row["antecedent"] for row in harness.mine_rows(baskets, rules=unpruned)) == [["a"], ["a", "b", "c"]]


@pytest.mark.parametrize("task", [1 << 14, 1 << 17, 1 << 26])
def test_pruning_is_exact_for_any_visited_set_capacity(task, monkeypatch):
    # Few rules reach this confidence, so most visited itemsets yield no rule.
    monkeypatch.setattr("fimjob.stages.rules.grow.prune_within_batch", lambda context, rules, keying: rules)
    baskets = generate_random_baskets(9, 150)
    options = {"min_count": 2, "min_confidence": 0.75}
    row_count = check_rules(baskets, replace(TINY_BUDGET, task_bytes=task), prune_redundant=True, **options)
    assert 100 < row_count < len(brute_force.compute_rules(baskets, **options))


@given(st.integers(2, 63), st.randoms(use_true_random=True))
def test_a_rule_of_any_length_splits_into_its_sides(length, rng):
    positions = sorted(rng.sample(range(length), rng.randint(1, length - 1)))
    itemset = IdLists(np.array([0, length], np.int32), np.arange(length, dtype=np.int32))
    mask = np.array([sum(1 << position for position in positions)])
    left, right = rule_rows.RuleRows(itemset, np.zeros(1, np.int32), mask, mask, mask, mask).split_sides()
    assert right.ids.tolist() == positions
    assert left.ids.tolist() == sorted({*range(length)} - {*positions})


@settings(max_examples=60)
@given(harness.baskets, harness.budgets, st.integers(1, 3))
def test_generators_match_brute_force_for_any_budget(baskets, budget, min_count):
    rows = harness.mine_rows(baskets, budget, itemsets=Itemsets(min_count=min_count, kind="generators"))
    expected = oracle.compute_itemsets(baskets, kind="generators", min_count=min_count)
    assert sorted((row["items"], row["count"]) for row in rows) == sorted((sorted(s), n) for s, n in expected.items())


def test_itemsets_that_share_a_key_are_indexed_again(monkeypatch):
    def fill_colliding_words(seed, words):
        seeds.add(seed)
        fill_words(seed, words)
        if seed == 0:
            words[2] = words[:2].sum()

    seeds = set()
    fill_words = rule_rows.fill_item_hashes
    monkeypatch.setattr(rule_rows, "fill_item_hashes", fill_colliding_words)
    assert check_rules(generate_random_baskets(5, 20), harness.LARGE_BUDGET, min_count=1, min_confidence=0.5)
    assert seeds == {0, 1}


def test_a_threshold_that_equals_a_rules_value_keeps_it():
    baskets = [["a", "b"]] * 5 + [["a"]] + [["b"]] * 2 + [["c"]] * 3
    rows = list(fimjob.rules(baskets, min_count=5, min_confidence=5 / 6, min_lift=55 / 42))
    assert [(row["antecedent"], row["confidence"], row["lift"]) for row in rows] == [(["a"], 5 / 6, 55 / 42)]


def test_the_lowest_p_value_comes_first():
    rules = fimjob.rules(
        generate_random_baskets(6, 50), min_count=2, min_confidence=0, sort_by="fisher_p", measures=["fisher_p"]
    )
    values = [row["fisher_p"] for row in rules]
    assert values == sorted(values) and values[0] < values[-1]


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"min_count": 3, "min_confidence": 0.9}, ["min_confidence", "the best is 0.6"]),
        ({"min_count": 2, "min_confidence": 0.5, "min_lift": 3}, ["min_lift", "is 1.8"]),
        ({"min_count": 4, "min_confidence": 0.1}, ["min_count", "3 of 9 baskets"]),
        ({"min_count": 2, "min_confidence": 0.1, "consequent": ["tea"]}, ["consequent", "min_count"]),
        ({"min_count": 2, "min_confidence": 0.1, "antecedent": ["mlik"]}, ["'mlik' is not in the data", "'milk'"]),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_an_empty_result_reports_its_cause(options, fragments):
    result = fimjob.rules(SHOP, **options)
    assert len(result) == 0
    assert all(word in " ".join(result.summary["notes"]) for word in fragments)


@pytest.mark.filterwarnings("ignore")
def test_the_best_value_in_the_note_works_as_a_threshold():
    baskets = [["a", "b"]] * 2 + [["a"], ["b"]]
    assert any(
        note.endswith(" 0.666") for note in fimjob.rules(baskets, min_count=2, min_confidence=1).summary["notes"]
    )
    assert len(fimjob.rules(baskets, min_count=2, min_confidence=0.666)) == 2


def test_max_results_counts_the_rules_that_are_left_at_the_end():
    baskets = generate_random_baskets(5, 30)
    options = {"min_count": 1, "min_confidence": 0}
    rows = len(brute_force.compute_rules(baskets, **options))
    assert len(fimjob.rules(baskets, max_results=rows, **options)) == rows
    assert len(fimjob.rules(baskets, max_results=rows - 1, top_per_antecedent=1, **options)) < rows
    for extra_options in ({}, {"top_k": rows}):
        with pytest.raises(TooManyResults, match=f"more than {rows - 1} rules"):
            fimjob.rules(baskets, max_results=rows - 1, **options, **extra_options)
