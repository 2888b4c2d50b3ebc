"""The tables and the chart of the comparison with the peers."""

import statistics
from pathlib import Path
from typing import NamedTuple

lazy import matplotlib
lazy from matplotlib.figure import Figure

from benchmarks.harness import records
from benchmarks.harness.records import Record, format_agreement, format_mebibytes, format_table
from benchmarks.peers.compare import SPARK, SPARK_TARGET, find_fastest_peer
from benchmarks.peers.native import PARQUET, TEXT
from benchmarks.peers.tools import FIMJOB

MODES = {"call": "Python call", "process": "Whole process, file to Parquet", TEXT: "FIMI file to FIMI file"}
_TITLES = MODES | {PARQUET: "FIMI file to Parquet, against the peer's FIMI file"}


class Target(NamedTuple):
    """The geometric mean and the lowest ratio that a group of workloads should reach. Empty `kinds` means all."""

    title: str
    mode: str
    kinds: tuple[str, ...]
    mean_ratio: float
    min_ratio: float
    peer_seconds: float = 0.0
    spark: bool = False
    data_sets: tuple[str, ...] = ()  # Empty means all.


TARGETS = [
    Target("frequent itemsets, Python call", "call", ("frequent",), 15, 4),
    Target("pairs, Python call, counts only", "call", ("pairs",), 12, 5),
    Target("rules", "call", ("rules",), 5, 2),
    Target("closed, maximal, generators", "call", ("closed", "maximal", "generators"), 3, 1.2),
    Target("whole process, where the peer needs 3 s or more", "process", (), 6, 3, peer_seconds=3),
    Target("whole process, against Spark", "process", (), SPARK_TARGET, 8, spark=True),
    Target("text, accidents and kosarak", TEXT, (), 6, 3, data_sets=("accidents", "kosarak")),
    Target("text, where fpgrowth and eclat need 2 s or more", TEXT, (), 6, 1.2, peer_seconds=2),
    Target("Parquet, against their text", PARQUET, (), 1, 1, peer_seconds=2),
]


class Comparison(NamedTuple):
    """A run of fimjob and one of a peer. If the peer hit a limit, `ratio` is a lower bound."""

    fimjob: Record
    peer: Record

    @property
    def ratio(self) -> float:
        return self.peer.seconds / self.fimjob.seconds

    def format_synced_ratio(self) -> str:
        """Format the ratio with the time to fsync the peer's output added, if that was measured."""
        seconds = self.peer.figures.get("sync")
        return "" if seconds is None else f"{(self.peer.seconds + seconds) / self.fimjob.seconds:.1f}×"

    def __str__(self) -> str:
        return f"{'> ' if self.peer.capped else ''}{self.ratio:.1f}×"


def compare_with_peer(variants: dict[str, Record], spark: bool = False) -> Comparison | None:
    fimjob_record = variants.get(FIMJOB)
    peer = variants.get(SPARK) if spark else find_fastest_peer(variants)
    if fimjob_record and peer and not fimjob_record.error and peer.seconds and (peer.capped or not peer.error):
        return Comparison(fimjob_record, peer)
    return None


def _read_cases(log: Path, target: Target) -> list[dict[str, Record]]:
    cases = records.read(log, target.mode)
    return [
        variants
        for case, variants in cases.items()
        if not target.kinds or case.split()[-1] in target.kinds
        if not target.data_sets or case.split()[0] in target.data_sets
    ]


def list_comparisons(log: Path, target: Target) -> list[Comparison]:
    comparisons = (compare_with_peer(variants, target.spark) for variants in _read_cases(log, target))
    return [comparison for comparison in comparisons if comparison and comparison.peer.seconds >= target.peer_seconds]


def report(log: Path) -> str:
    text = format_table(
        "Against the targets",
        ["work", "workloads", "geometric mean", "target", "lowest", "target", "met", "lower bounds"],
        [_evaluate_target(log, target) for target in TARGETS if list_comparisons(log, target)],
    )
    for mode, title in _TITLES.items():
        cases = records.read(log, mode)
        header = [
            "workload",
            "rows",
            "fimjob",
            "peak",
            "fastest peer",
            "time",
            "peak",
            "ratio",
            "with sync",
            "same rows",
        ]
        text += format_table(
            title, header, (_format_comparison_row(case, variants) for case, variants in cases.items())
        )
        tools = list(dict.fromkeys(tool for variants in cases.values() for tool in variants))
        times = ([case, *(runs[tool].time if tool in runs else "" for tool in tools)] for case, runs in cases.items())
        text += format_table(f"{title}: every tool", ["workload", *tools], times)
    return text


def _evaluate_target(log: Path, target: Target) -> list[object]:
    comparisons = list_comparisons(log, target)
    exact = [comparison for comparison in comparisons if not comparison.peer.capped]
    bounds = ", ".join(f"{comparison.fimjob.case} {comparison}" for comparison in comparisons if comparison.peer.capped)
    # Capped runs are left out of the mean, except for Spark or if all were capped. Then the mean is a lower bound.
    included = comparisons if target.spark else exact or comparisons
    is_lower_bound = len(included) > len(exact)
    mean = statistics.geometric_mean(comparison.ratio for comparison in included)
    lowest = min(included, key=lambda comparison: comparison.ratio)
    failed = any(variants[FIMJOB].error for variants in _read_cases(log, target) if FIMJOB in variants)
    is_correct = not failed and all(format_agreement(comparison) != "NO" for comparison in exact)
    is_target_met = mean >= target.mean_ratio and lowest.ratio >= target.min_ratio
    met = "yes" if is_correct and is_target_met else "not shown" if is_correct and is_lower_bound else "NO"
    mean_text = f"{'> ' if is_lower_bound else ''}{mean:.1f}×"
    worst = f"{lowest} ({lowest.fimjob.case})"
    return [target.title, len(included), mean_text, f"{target.mean_ratio}×", worst, f"{target.min_ratio}×", met, bounds]


def _format_comparison_row(case: str, variants: dict[str, Record]) -> list[object]:
    fimjob_record = variants.get(FIMJOB)
    peer = find_fastest_peer(variants)
    return [
        case,
        next((record.rows for record in variants.values() if not record.error), None),
        *((fimjob_record.time, format_mebibytes(fimjob_record.peak)) if fimjob_record else ("", "")),
        *((peer.variant, peer.time, format_mebibytes(peer.peak)) if peer else ("", "", "")),
        comparison := compare_with_peer(variants),
        comparison and comparison.format_synced_ratio(),
        format_agreement(variants.values()),
    ]


def draw_chart(log: Path, file: Path) -> None:
    """Bars of each Python call's ratio, coloured by target."""
    groups = {
        target.title.split(", Python")[0]: list_comparisons(log, target) for target in TARGETS if target.mode == "call"
    }
    figure = Figure(figsize=(7.5, 1.2 + 0.21 * sum(map(len, groups.values()))), layout="constrained")
    axes = figure.subplots()
    for title, comparisons in groups.items():
        comparisons.sort(key=lambda comparison: -comparison.ratio)
        bars = axes.barh(
            [comparison.fimjob.case for comparison in comparisons],
            [comparison.ratio - 1 for comparison in comparisons],
            left=1,
            label=title,
        )
        axes.bar_label(
            bars,
            [f"{comparison} {comparison.peer.variant.split('-')[0]}" for comparison in comparisons],
            padding=3,
            fontsize=8,
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times as fast as the fastest peer, as a Python call")
    axes.set_xlim(low if (low := axes.get_xlim()[0]) >= 1 else low / 2.5, axes.get_xlim()[1] * 2.5)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fimjob"}):
        figure.savefig(file, dpi=120, metadata={"Date": None} if file.suffix == ".svg" else None)
