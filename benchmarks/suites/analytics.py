"""Grouped, valued and scored jobs on order lines, each as one command in 512Mi against a baseline."""

import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from benchmarks.data import datasets, sales
from benchmarks.harness import measure, records
from benchmarks.harness.records import Record, format_mebibytes, format_ratio, format_table
from benchmarks.harness.session import Session
from benchmarks.harness.workloads import Workload

SUITE = "questions"
SALES = "sales-50m.parquet"
OPTIONS = {"basket_columns": ["order_id"], "item_column": "product", "memory": "512Mi"}
_STORES = "1,000 stores"

Measure = Callable[[Session, Path], Record]


class Question(NamedTuple):
    """`target` bounds the time of `job` divided by that of `baseline`, or the absolute time if there is no baseline."""

    name: str
    target: str
    job: Measure
    baseline: Measure | None = None
    baseline_name: str = ""


def _make_workload(kind: str, with_labels: bool = True, **options: Any) -> Workload:
    """If `with_labels`, the rows get product names from the item table."""
    names = {"labels": datasets.get_product_table_path(), "label_column": "name"} if with_labels else {}
    return Workload(SALES, kind, OPTIONS | names | options)


def measure_fimjob(kind: str, **options: Any) -> Measure:
    """A fimjob command on the sales."""
    return lambda session, file: measure.measure_parquet_command(
        lambda output: _make_workload(kind, **options).build_command(file, output), session.repeats, session.cap
    )


def measure_duckdb(query: str) -> Measure:
    """Measure a query of the view `sales`, written to Parquet, without a memory limit."""
    program = f"""
import duckdb, sys
duckdb.read_parquet(sys.argv[1]).create_view("sales")
duckdb.execute("set temp_directory = ?", [sys.argv[2] + ".tmp"])
duckdb.sql({query!r}).write_parquet(sys.argv[2])
"""
    return lambda session, file: measure.measure_parquet_command(
        lambda output: [sys.executable, "-c", program, file, output], session.repeats, session.cap
    )


def _measure_ungrouped_baseline(session: Session, file: Path) -> Record:
    """Measure the per-store job without groups, at the highest threshold that gives as many rows."""
    rows = records.read(session.log, SUITE)[_STORES]["fimjob"].rows
    with measure.create_scratch_directory() as directory:
        top_k_workload = _make_workload("itemsets", with_labels=False, top_k=rows or 1, max_length=3)
        if (
            record := measure.measure_command(top_k_workload.build_command(file, directory / "best"), session.cap)
        ).error:
            return record
        min_count = pc.min(pq.read_table(directory / "best", columns=["count"])["count"]).as_py()
    return measure_fimjob("itemsets", min_count=min_count, max_length=3)(session, file)


def _measure_small_groups(session: Session, file: Path) -> Record:
    groups = min(100_000, (datasets.parse_size(file.name) or 0) // (5 * sales.LINES_PER_SHIFT))
    return measure_fimjob("itemsets", group_by="shift", where=f"shift<{groups}", min_count=2, max_length=3)(
        session, file
    )


_RULES: dict[str, Any] = {"min_support": "0.0009%", "min_confidence": 0.3}


def _measure_scoring(session: Session, file: Path) -> Record:
    """Score the rules that the baseline mines, on the same sales."""
    with measure.create_scratch_directory() as directory:
        mined = measure.measure_command(
            _make_workload("rules", **_RULES).build_command(file, directory / "rules"), session.cap
        )
        if mined.error:
            return mined
        scoring = _make_workload("score")
        return measure.measure_parquet_command(
            lambda output: [*scoring.build_command(directory / "rules", output), file], session.repeats, session.cap
        )


_PAIRS_WITH_VALUE = """
with lines as (select order_id, product, sum(amount)::bigint as amount from sales group by all)
select a.product as item_a, b.product as item_b, count(*) as count, sum(a.amount + b.amount)::bigint as value
from lines a join lines b on a.order_id = b.order_id and a.product < b.product
group by all having count(*) >= 20
"""
_PAIRS_BY_STORE = """
with lines as (select distinct store, order_id, product from sales)
select a.store, a.product as item_a, b.product as item_b, count(*) as count
from lines a join lines b on a.store = b.store and a.order_id = b.order_id and a.product < b.product
group by all having count(*) >= 5
"""
_NEXT_BASKET_PAIRS = """
with baskets as (
    select order_id, any_value(customer) as customer, min(ordered_at) as ordered_at, list(distinct product) as items
    from sales group by order_id
), windows as (
    select customer, items, lead(items) over (partition by customer order by ordered_at, order_id) as next_items
    from baskets
), antecedents as (select customer, unnest(items) as antecedent, next_items from windows where next_items is not null)
select antecedent, consequent, count(*) as count, count(distinct customer) as "distinct"
from (select customer, antecedent, unnest(next_items) as consequent from antecedents)
group by all having count(*) >= 20
"""
_PAIR_RULES: dict[str, Any] = {"min_count": 20, "min_confidence": 0, "max_length": 2, "measures": []}
_measure_next_basket_pairs = measure_fimjob(
    "rules",
    with_labels=False,
    customer_column="customer",
    time_column="ordered_at",
    next_baskets=1,
    **_PAIR_RULES,
)

QUESTIONS = [
    Question(
        _STORES,
        "≤ 1.5×",
        measure_fimjob("itemsets", group_by="store", min_support="0.2%", min_count=3, max_length=3),
        _measure_ungrouped_baseline,
        "no groups",
    ),
    Question("100,000 groups", "< 120 s", _measure_small_groups),
    Question(
        "pairs by store",
        "≤ 0.2×",
        measure_fimjob("pairs", with_labels=False, group_by="store", min_count=5, measures=[]),
        measure_duckdb(_PAIRS_BY_STORE),
        "DuckDB",
    ),
    Question(
        "pairs with value",
        "≤ 0.2×",
        measure_fimjob("pairs", with_labels=False, value_column="amount", min_count=20, measures=[]),
        measure_duckdb(_PAIRS_WITH_VALUE),
        "DuckDB",
    ),
    Question(
        "the value of pairs",
        "≤ 2×",
        measure_fimjob("pairs", value_column="amount", min_count=20),
        measure_fimjob("pairs", min_count=20),
        "no value",
    ),
    Question(
        "the value of rules",
        "≤ 2×",
        measure_fimjob("rules", value_column="amount", **_RULES),
        measure_fimjob("rules", **_RULES),
        "no value",
    ),
    Question("score rules", "≤ 2×", _measure_scoring, measure_fimjob("rules", **_RULES), "mining them"),
    *(
        Question(
            f"significant {kind}, {name}",
            target,
            measure_fimjob(kind, significance=0.05, **thresholds, **options),
            measure_fimjob(kind, significance=0.05, adjust_for="none", **thresholds),
            "adjust_for=none",
        )
        for kind, thresholds in (("pairs", {"min_count": 20}), ("rules", _RULES))
        for name, target, options in (
            ("by basket size", "≤ 1.5×", {}),
            ("by customer", "≤ 2.5×", {"customer_column": "customer"}),
        )
    ),
    Question(
        "pairs against a baseline",
        "≤ 2.5×",
        measure_fimjob("pairs", baseline=f"store < {sales.STORES // 2}", min_count=20),
        measure_fimjob("pairs", min_count=20),
        "one set of baskets",
    ),
    Question(
        "next-basket pairs",
        "≤ 3×",
        _measure_next_basket_pairs,
        measure_fimjob("pairs", with_labels=False, min_count=20, measures=[]),
        "ordinary pairs",
    ),
    Question(
        "next-basket pairs, both as rules",
        "≤ 3×",
        _measure_next_basket_pairs,
        measure_fimjob("rules", with_labels=False, **_PAIR_RULES),
        "the same command without customers or a window",
    ),
    Question(
        "next-basket pairs, both with customers",
        "",
        _measure_next_basket_pairs,
        measure_fimjob("pairs", with_labels=False, customer_column="customer", min_count=20, measures=[]),
        "pairs with `distinct`",
    ),
    Question(
        "next-basket pairs in SQL", "≤ 0.2×", _measure_next_basket_pairs, measure_duckdb(_NEXT_BASKET_PAIRS), "DuckDB"
    ),
]


def run(session: Session) -> None:
    file = datasets.get_path(datasets.scale_name(SALES, session.scale))
    for question in QUESTIONS:
        if session.is_selected(question.name):
            # Alternate the job and its baseline however slow they are, since a ratio of single runs is mostly noise.
            single_run_session = replace(session, repeats=1)
            runs = defaultdict[str, list[Record]](list)
            for repetition in range(session.repeats):
                runs["fimjob"].append(question.job(single_run_session, file))
                session.add(SUITE, question.name, "fimjob", records.compute_median(runs["fimjob"]))
                if question.baseline and not (repetition and question.baseline_name == "DuckDB"):
                    runs["baseline"].append(question.baseline(single_run_session, file))
                    session.add(SUITE, question.name, "baseline", records.compute_median(runs["baseline"]))


def report(log: Path) -> str:
    cases = records.read(log, SUITE)
    rows = []
    for question in QUESTIONS:
        if variants := cases.get(question.name):
            job = variants["fimjob"]
            baseline = variants.get("baseline")
            baseline_cells = [baseline.rows, baseline.time, format_mebibytes(baseline.peak)] if baseline else [""] * 3
            job_cells = [question.name, job.rows, job.time, format_mebibytes(job.peak)]
            rows.append(
                [*job_cells, question.baseline_name, *baseline_cells, format_ratio(job, baseline), question.target]
            )
    header = ["question", "rows", "time", "peak", "baseline", "its rows", "its time", "its peak", "ratio", "target"]
    return format_table("Groups, values and scores", header, rows)
