"""The command line of the benchmarks. Each command adds to the log as it goes, and then prints its tables."""

import contextlib
import functools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from benchmarks.data import datasets
from benchmarks.harness.cluster import Cluster, install_chart
from benchmarks.harness.session import Session
from benchmarks.peers import compare as peers
from benchmarks.peers import native
from benchmarks.peers import report as peer_report
from benchmarks.suites import (
    analytics,
    billion_lines,
    calibrate,
    classic_datasets,
    item_table,
    joins,
    memory,
    rates,
    recommend,
    row_selection,
    scaling,
    searches,
    startup,
    sweep,
    threads,
)

Report = Callable[[Path], str]
Decorator = Callable[[Callable[..., None]], Callable[..., None]]

REPORTS: list[Report] = []
FILE = click.Path(dir_okay=False, path_type=Path)
log_option = click.option(
    "--log",
    type=FILE,
    default=lambda: datasets.get_data_directory() / "log.jsonl",
    help="The JSON Lines file of measurements.",
)


@click.group(context_settings={"show_default": True})
def main() -> None:
    """Benchmarks. Public data is read from FIMJOB_DATA; generated data and the log are kept in FIMJOB_BENCH."""


def benchmark(name: str, report: Report) -> Decorator:
    """Make a command of a function that takes a `Session`."""
    if report not in REPORTS:
        REPORTS.append(report)

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @main.command(name)
        @log_option
        @click.option("--only", multiple=True, help="Run the cases whose name matches this pattern.")
        @click.option("--skip", multiple=True, help="Skip the cases whose name matches this pattern.")
        @click.option("--repeats", default=5, help="The maximum number of runs of a case. A slow case runs once.")
        @click.option("--cap", default=150.0, help="The timeout of a run, in seconds.")
        @click.option("--scale", default=1.0, help="Multiplies the size of generated data.")
        @functools.wraps(function)
        def command(**options: Any) -> None:
            session = Session(**{field: options.pop(field) for field in Session.__struct_fields__})
            compile_kernels()
            function(session, **options)
            click.echo(report(session.log), nl=False)

        return command

    return decorate


def with_cluster(function: Callable[..., None]) -> Callable[..., None]:
    """Pass the function a `Cluster`, or None."""

    @click.option("--cluster", type=(str, str, Path), metavar="CONTEXT IMAGE DIRECTORY", help=install_chart.__doc__)
    @functools.wraps(function)
    def command(session: Session, cluster: tuple[str, str, Path] | None, **options: Any) -> None:
        with install_chart(*cluster) if cluster else contextlib.nullcontext() as active_cluster:
            function(session, active_cluster, **options)

    return command


def compile_kernels() -> None:
    """Compile the missing kernels now, so that no measurement includes compiling by accident."""
    subprocess.run([sys.executable, "-m", "fimjob.kernels.build"], check=True)


@benchmark("peers", peer_report.report)
@click.option(
    "--mode", "modes", multiple=True, type=click.Choice(list(peer_report.MODES)), default=list(peer_report.MODES)
)
@click.option("--tool", "tools", multiple=True, help="Run the tools whose name matches this pattern.")
@click.option("--shortlist", type=FILE, help="Skip the peers that were clearly not the fastest in this earlier log.")
def run_peers(session: Session, modes: tuple[str, ...], tools: tuple[str, ...], shortlist: Path | None) -> None:
    """fimjob against its peers, as a call, as a process, and to text if fpgrowth or eclat is on the PATH."""
    for mode in modes:
        if mode == native.TEXT:
            native.compare(session, tools)
        else:
            peers.compare(session, mode, tools, shortlist)


@benchmark("startup", startup.report)
@click.option("--baseline", type=FILE, help="The `fimjob` executable of another release, to time side by side.")
@with_cluster
def run_startup(session: Session, cluster: Cluster | None, baseline: Path | None) -> None:
    """A small job as a call, a command and a FIMJob, and the first run on a machine."""
    startup.run(session, cluster, baseline)


@benchmark("threads", threads.report)
def run_threads(session: Session) -> None:
    """One thread against two."""
    threads.run(session)


@benchmark("rates", rates.report)
def run_rates(session: Session) -> None:
    """Pair increments and bitset words per second, compared with the machine's peak rates."""
    rates.run(session)


@benchmark("memory", memory.report)
@with_cluster
@click.option("--unlimited/--no-unlimited", default=True, help="Also run each job without the limit, and DuckDB.")
def run_memory(session: Session, cluster: Cluster | None, unlimited: bool) -> None:
    """Large jobs under the memory limit of a pod, or else of a cgroup, which needs root."""
    memory.run(session, cluster, unlimited=unlimited)


@benchmark("questions", analytics.report)
def run_questions(session: Session) -> None:
    """Groups, values and scores on 50 million order lines in 512Mi, and DuckDB's self-join."""
    analytics.run(session)


@benchmark("choosing", row_selection.report)
def run_choosing(session: Session) -> None:
    """`top_k` without a threshold against the job with the resulting threshold, and the cost of `significance`."""
    row_selection.run(session)


@benchmark("item-table", item_table.report)
def run_item_table(session: Session) -> None:
    """Groups that are mined one by one, and substitutes with `same`, as the item table grows tenfold."""
    item_table.run(session)


@benchmark("joins", joins.report)
def run_joins(session: Session) -> None:
    """`join` and column expressions on 50 million order lines in 512Mi, against the plain job."""
    joins.run(session)


@benchmark("searches", searches.report)
def run_searches(session: Session) -> None:
    """Rules for given consequents, and closed and maximal itemsets of a few very long baskets."""
    searches.run(session)


@benchmark("classic-datasets", classic_datasets.report)
def run_classic_datasets(session: Session) -> None:
    """accidents and kosarak in 384Mi against ample memory, and the search of ten copies against one."""
    classic_datasets.run(session)


@benchmark("billion-lines", billion_lines.report)
def run_billion_lines(session: Session) -> None:
    """Rules from one billion shuffled order lines in 512Mi, against 50 million. It needs 20 GB of disk."""
    billion_lines.run(session)


@benchmark("recommend", recommend.report)
def run_recommend(session: Session) -> None:
    """Single baskets against a dict-based baseline, and ten million baskets as a job in 512Mi."""
    recommend.run(session)


@benchmark("calibrate", calibrate.report)
def run_calibrate(session: Session) -> None:
    """The reserve, and projected against measured memory."""
    calibrate.run(session)


@benchmark("workers", scaling.report)
@with_cluster
def run_workers(session: Session, cluster: Cluster | None) -> None:
    """One worker against two, as pods or else as pinned processes."""
    scaling.run_workers(session, cluster)


@benchmark("replay", scaling.report)
@click.option("--workers", multiple=True, type=int, default=scaling.PROJECTED_WORKERS)
def run_replay(session: Session, workers: tuple[int, ...]) -> None:
    """Project many workers on a simulated clock."""
    scaling.run_replay(session, workers)


@benchmark("sweep", sweep.report)
@with_cluster
@click.option("--size", "sizes", multiple=True, type=click.Choice(list(sweep.SIZES)), default=list(sweep.SIZES))
@click.option("--through", multiple=True, type=click.Choice(sweep.INTERFACES), default=sweep.INTERFACES)
def run_sweep(session: Session, cluster: Cluster | None, sizes: tuple[str, ...], through: tuple[str, ...]) -> None:
    """Every reader, writer, kind, measure and constraint, through every interface."""
    sweep.run(session, sizes, through, cluster)


@main.command()
@log_option
@click.option("--chart", type=FILE, help="Also draw the comparison with the peers into this .svg or .png file.")
def report(log: Path, chart: Path | None) -> None:
    """Print every table from the log."""
    click.echo("".join(tables(log) for tables in REPORTS), nl=False)
    if chart:
        peer_report.draw_chart(log, chart)


@main.command()
@click.argument("names", nargs=-1, required=True)
def generate(names: tuple[str, ...]) -> None:
    """Generate sets such as quest-10m.dat, webdocs-1700k.dat, chess-1m.dat, orders-50m.csv or sales-50m.parquet."""
    for name in names:
        click.echo(datasets.get_path(name))


if __name__ == "__main__":
    main()
