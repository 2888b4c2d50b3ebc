import sys

import pyarrow as pa
import pytest

pytest.importorskip("resource", reason="the benchmarks measure processes through a module that Windows lacks")

from benchmarks.harness import process
from benchmarks.harness.digest import digest
from benchmarks.harness.records import Record
from benchmarks.harness.session import Session
from benchmarks.peers import report as peer_report

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks measure processes as Linux reports them")


def compute_digest(**columns):
    return digest(pa.table(columns).to_batches(2))


def test_a_digest_ignores_order_and_encoding():
    encoded = pa.ListArray.from_arrays([0, 1, 3, 4], pa.array(["c", "b", "a", "a"]).dictionary_encode())
    assert compute_digest(items=[["a"], ["a", "b"], ["c"]], count=[5, 3, 4]) == compute_digest(
        items=encoded, count=[4, 3, 5]
    )
    assert compute_digest(item_a=[1], item_b=[2], count=[3]) == compute_digest(item_a=[2], item_b=[1], count=[3])


def test_different_rows_have_different_digests():
    digests = [
        compute_digest(items=[[1, 2], [3]], count=[5, 6]),
        compute_digest(items=[[1, 2], [3]], count=[6, 5]),
        compute_digest(items=[[1], [2, 3]], count=[5, 6]),
        compute_digest(items=[[0, 1, 2], [3]], count=[5, 6]),
        compute_digest(antecedent=[[1]], consequent=[[2]], count=[5]),
        compute_digest(antecedent=[[2]], consequent=[[1]], count=[5]),
    ]
    assert len(set(digests)) == len(digests)


@on_linux
def test_the_peak_is_the_commands_own_and_not_its_callers():
    ballast = b"x" * (300 << 20)
    usage = process.run([sys.executable, "-c", "b'x' * (100 << 20)"], timeout=60)
    assert 100 << 20 < usage.peak < len(ballast)


@pytest.mark.parametrize(
    ("code", "timeout", "expected_error"),
    [("import time; time.sleep(60)", 0, "over time"), ("exit('no')", 60, "exit 1: no")],
)
@on_linux
def test_a_timeout_or_nonzero_exit_is_recorded_as_an_error(code, timeout, expected_error):
    assert process.run([sys.executable, "-c", code], timeout).error == expected_error


def test_the_mean_is_against_the_fastest_peer_and_leaves_lower_bounds_out(tmp_path):
    session = Session(tmp_path / "log")
    for case, peers in {
        "a frequent": [Record(9), Record(4), Record(0.1, error="exit 1")],
        "b frequent": [Record(64), Record(3, error="over time")],
        "c frequent": [Record(150, error="over time")],
    }.items():
        for tool, record in zip(["fimjob", "x", "y", "z"], [Record(1), *peers], strict=False):
            session.add("call", case, tool, record)
    assert "| 2 | 16.0× | 15× | 4.0× (a frequent) | 4× | yes | c frequent > 150.0× |" in peer_report.report(session.log)


@pytest.mark.parametrize(
    ("timeout", "expected"), [(21, "> 21.0× | 20× | > 21.0× (a rules) | 8× | yes"), (9, "not shown")]
)
def test_lower_bounds_alone_can_meet_a_target_but_not_miss_it(tmp_path, timeout, expected):
    session = Session(tmp_path / "log")
    session.add("process", "a rules", "fimjob", Record(1))
    session.add("process", "a rules", "spark", Record(timeout, error="over time"))
    assert expected in peer_report.report(session.log)
