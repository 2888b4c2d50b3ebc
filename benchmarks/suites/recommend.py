"""Recommendations from 100,000 rules: for single baskets beside a plain dict, and for ten million as a job in 512Mi.

The evaluate job hides each item of the same baskets.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import fimjob
from benchmarks.data import datasets
from benchmarks.harness import measure, records
from benchmarks.harness.records import Record, format_mebibytes, format_ratio, format_table, time_function
from benchmarks.harness.session import Session

SUITE = "recommend"
HISTORY = "shop-200k.dat"
BASKETS = "shop-10m.dat"
RULES = 100_000
SINGLE_BASKETS = 200_000
N = 5

RecommendFunction = Callable[[list[int]], list[dict[str, Any]]]


def build_dict_baseline(rules: fimjob.Result) -> RecommendFunction:
    """Build a hand-written baseline: rules are indexed by their rarest antecedent item, and scanned in rank order."""
    rows = sorted(
        rules, key=lambda r: (-r["confidence"], -r["count"], len(r["antecedent"]), r["consequent"], r["antecedent"])
    )
    popularity = Counter(item for row in rows for item in row["antecedent"])
    rules_by_item = defaultdict(list)
    for rank, row in enumerate(rows):
        rarest = min(row["antecedent"], key=popularity.__getitem__)
        rules_by_item[rarest].append((frozenset(row["antecedent"]), row["consequent"][0], rank))

    def recommend(basket: list[int]) -> list[dict[str, Any]]:
        basket_items = set(basket)
        best = dict[int, int]()
        for item in basket_items:
            seen = set()
            for antecedent, consequent, rank in rules_by_item.get(item, ()):
                if consequent not in basket_items and antecedent <= basket_items:
                    if rank < best.get(consequent, len(rows)):
                        best[consequent] = rank
                    seen.add(consequent)
                    if len(seen) == N:
                        break
        return [rows[rank] for rank in sorted(best.values())[:N]]

    return recommend


def run(session: Session) -> None:
    with measure.create_scratch_directory() as directory:
        options: dict[str, Any] = {"min_count": 80, "min_confidence": 0.1, "max_length": 4, "top_k": RULES}
        rules = fimjob.rules(datasets.get_path(HISTORY), output=directory / "rules", **options)
        file = datasets.get_path(datasets.scale_name(BASKETS, session.scale))
        if session.is_selected("single baskets"):
            _measure_single_baskets(session, rules, file)
        for case, kind in (("job", "recommend"), ("evaluate", "evaluate")):
            if session.is_selected(case):
                session.add(SUITE, case, "fimjob", _measure_job(session, kind, rules, file, directory / kind))


def _measure_job(session: Session, kind: str, rules: fimjob.Result, file: Path, output: Path) -> Record:
    command = [Path(sys.executable).with_name("fimjob"), kind, rules.path, file, "-n", N, "--memory=512Mi"]
    record = measure.measure_command([*command, "-o", output], session.cap)
    if summary := measure.read_summary(output):
        stages = {stage.name: stage.seconds for stage in summary.stages}
        figures = {"rules": len(rules), "baskets": summary.baskets}
        record = replace(record, rows=summary.rows, stages=stages, figures=dict(figures))
    return record


def _measure_single_baskets(session: Session, rules: fimjob.Result, file: Path) -> None:
    """Query each basket once, on a new index, so that no cache is warm."""
    with file.open() as lines:
        baskets = [list(map(int, line.split())) for line in islice(lines, SINGLE_BASKETS)]
    builders: dict[str, Callable[[], RecommendFunction]] = {
        "fimjob": lambda: rules.recommender().recommend,
        "plain dict": lambda: build_dict_baseline(rules),
    }
    samples = []
    for name, build in builders.items():
        build_record, recommend = time_function(build)
        record, rows = time_function(lambda recommend=recommend: sum(map(len, map(recommend, baskets))))  # type: ignore[misc]
        samples.append(list(map(recommend, baskets[:10_000])))
        figures = {"rules": len(rules), "baskets": len(baskets), "building": build_record.seconds}
        error = None if samples[-1] == samples[0] else "other answers"
        session.add(SUITE, "single baskets", name, replace(record, rows=rows, figures=figures, error=error))


def report(log: Path) -> str:
    def format_cells(record: Record) -> list[object]:
        rules, baskets = (int(record.figures.get(name, 0)) for name in ("rules", "baskets"))
        rate = "" if record.error else round(baskets / record.seconds)
        return [record.case, record.variant, rules, baskets, record.rows, record.time, rate]

    cases = records.read(log, SUITE)
    rows = []
    if len(single := cases.get("single baskets", {})) == 2:
        fimjob_record = single["fimjob"]
        baseline = single["plain dict"]
        rows += [
            [*format_cells(fimjob_record), "", format_ratio(baseline, fimjob_record), "≥ 50,000 a second, ≥ 2×"],
            [*format_cells(baseline), "", "", ""],
        ]
    for job in cases.get("job", {}).values():
        rows.append([*format_cells(job), format_mebibytes(job.peak), "", "≤ 512 MiB"])
        for evaluation in cases.get("evaluate", {}).values():
            ratio = format_ratio(job, evaluation)
            rows.append([*format_cells(evaluation), format_mebibytes(evaluation.peak), ratio, "≥ 0.2× of the job"])
    header = ["case", "tool", "rules", "baskets", "rows", "time", "baskets a second", "peak", "speed-up", "target"]
    return format_table("Recommendations", header, rows)
