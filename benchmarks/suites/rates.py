"""Pair increments and bitset words per second, compared with this machine's rates on data in its L1 cache."""

import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

import fimjob
from benchmarks.data import datasets
from benchmarks.harness import records
from benchmarks.harness.records import Record, format_table, time_function
from benchmarks.harness.session import Session
from fimjob.kernels.common.bitsets import count_common
from fimjob.system.limits import count_usable_cores

WIDTH = 128
BITSETS = 16


def run(session: Session) -> None:
    def add(case: str, variant: str, measure: Callable[[], float]) -> None:
        rate = statistics.median(measure() for _ in range(session.repeats))
        session.add("rates", case, variant, Record(1e9 / rate))  # the seconds for a billion steps

    def add_pairs(name: str, count: int) -> None:
        add("pair increments", f"{name} at count {count}", lambda: _measure_pair_rate(name, count))

    if session.is_selected("pair increments"):
        columns = np.random.default_rng(0).permutation(4096).astype(np.uint16)
        add("pair increments", "limit", lambda: _measure_on_all_cores(_increment, columns, 100_000))
        if datasets.is_available("textdocs.dat.zst"):
            add_pairs("textdocs.dat.zst", 8)
        add_pairs(datasets.scale_name("quest-1m.dat", session.scale), 100)
    if session.is_selected("bitset words"):
        bits = np.random.default_rng(0).integers(1 << 63, size=WIDTH * BITSETS, dtype=np.uint64)
        add("bitset words", "limit", lambda: _measure_on_all_cores(_intersect, bits, 100_000))
        add("bitset words", "independent items", lambda: _measure_word_rate(round(200_000 * session.scale)))


def _measure_on_all_cores(loop: Callable[..., tuple[int, Any]], data: NDArray[Any], rounds: int) -> float:
    loop = numba.njit(nogil=True)(loop)
    loop(data, 1)
    with ThreadPoolExecutor(cores := count_usable_cores()) as pool:
        record, outcomes = time_function(lambda: list(pool.map(loop, [data] * cores, [rounds] * cores)))
    return sum(steps for steps, _ in outcomes) / record.seconds


def _increment(columns: NDArray[np.uint16], rounds: int) -> tuple[int, Any]:
    counters = np.zeros(len(columns), np.uint32)
    for _ in range(rounds):
        for column in columns:
            counters[column] += np.uint32(1)
    return rounds * len(columns), counters


def _intersect(bits: NDArray[np.uint64], rounds: int) -> tuple[int, Any]:
    total = 0
    for step in range(rounds * BITSETS):
        total += count_common(bits, WIDTH * (step % BITSETS), WIDTH * (step // BITSETS % BITSETS), WIDTH)
    return rounds * BITSETS * WIDTH, total


def _get_mining_seconds(result: fimjob.Result) -> float:
    return Record(stages={stage["name"]: stage["seconds"] for stage in result.summary["stages"]}).mining_seconds


def _measure_pair_rate(name: str, count: int) -> float:
    """Count one increment per pair of frequent items in a basket, whichever method the engine uses."""
    baskets = datasets.load(name)
    frequent = (np.bincount(baskets.items) >= count)[baskets.items]
    lengths = np.add.reduceat(frequent, baskets.offsets[:-1], dtype=np.int64)
    result = fimjob.pairs(baskets.to_sparse(), min_count=count, measures=[])
    return float((lengths * (lengths - 1) // 2).sum()) / _get_mining_seconds(result)


def _measure_word_rate(baskets: int, density: float = 0.9) -> float:
    """All sets of up to five of 48 independent items are frequent, and each takes one pass over a prefix's baskets."""
    matrix = np.random.default_rng(0).random((baskets, 48)) < density
    result = fimjob.itemsets(matrix, min_support=0.5, max_length=5)
    return len(result) * density * baskets / 64 / _get_mining_seconds(result)


def report(log: Path) -> str:
    rows = []
    for case, variants in records.read(log, "rates").items():
        limit = 1 / variants.pop("limit").seconds
        for variant, record in variants.items():
            rate = 1 / record.seconds
            rows.append([case, variant, f"{rate:.3g}", f"{limit:.3g}", f"{rate / limit:.0%}"])
    return format_table(
        "Inner loops, on all cores", ["step", "workload", "billions a second", "machine's limit", "share"], rows
    )
