"""The commands that look at a stored result."""

import os
import sys
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource
lazy import pyarrow as pa

from fimjob.cli.terminal import print_message, print_rows
from fimjob.errors import InvalidInput, NotEnoughMemory
from fimjob.io.output.display import format_rows
from fimjob.messages import escape_control_characters, format_count
from fimjob.report import PAGE_ROWS
lazy from fimjob.io.output.stored.opening import open_result
lazy from fimjob.io.storage import open_directory
lazy from fimjob.report import summary_text
lazy from fimjob.report.distributions import count_pairs_by_confidence
lazy from fimjob.report.page.selection import select_page_rows
lazy from fimjob.report.page.write import is_report, reject_recommendations, write_page
lazy from fimjob.report.reverse_rules import merge_reverse_rules
lazy from fimjob.report.save import save_view
lazy from fimjob.report.significance import describe_test
lazy from fimjob.report.sizes import split_table
lazy from fimjob.report.summary_text import explain_missing_confidence
lazy from fimjob.report.view import TopRows, View

# The top rows are held in memory.
_MAX_ROWS = 50_000
_ESCAPE_HELP = "In CSV, put an apostrophe before text that a spreadsheet would run.  [default: on]"


def _create_view_command(top: int) -> Callable[[Callable[..., None]], click.Command]:
    """Return a decorator for a command that takes a result, `--top` and the options of a `View`."""

    def create_repeatable_option(name: str, metavar: str, text: str) -> click.Option:
        return click.Option([name], multiple=True, metavar=metavar, help=f"{text}  [repeatable]")

    params = [
        click.Argument(["result"], type=click.Path(readable=False)),
        click.Option(
            ["-n", "--top"],
            type=click.IntRange(1, _MAX_ROWS),
            default=top,
            show_default=True,
            metavar="N",
            help="The number of rows.",
        ),
        click.Option(
            ["--sort-by"], metavar="COLUMN", help="Any column, or length. Unset: the job's ranking, or count."
        ),
        click.Option(["--reverse"], is_flag=True, help="Start from the other end: the worst rows, or items from Z."),
        create_repeatable_option(
            "--where", "TEST", "Keep rows whose group, count, length or measure passes, as in 'lift >= 2'."
        ),
        create_repeatable_option("--include", "ITEM", "Keep rows that hold this item, by value or name."),
        create_repeatable_option("--exclude", "ITEM", "Drop rows that hold this item, by value or name."),
    ]
    return click.command(params=params)


@_create_view_command(top=20)
@click.option(
    "-o", "--output", metavar="FILE", help="Write all the rows that are kept, or the --top ones, as a result."
)
@click.option("--overwrite", is_flag=True, help="Replace the file.")
@click.option("--escape-formulas/--no-escape-formulas", default=True, help=_ESCAPE_HELP)
def show(result: str, top: int, output: str | None, overwrite: bool, escape_formulas: bool, **options: Any) -> None:
    """Print a stored result's summary and top rows.

    RESULT is a result directory or file. It is not loaded whole. A pipe gets the rows as CSV, and the rest then goes to
    standard error.
    """
    _use_system_allocator()
    view = _open_view(result, options)
    if output is not None:
        row_limit = top if _is_top_set() else None
        row_count = save_view(view, result, output, top=row_limit, overwrite=overwrite, escape_formulas=escape_formulas)
        print_message(f"{format_count(row_count, view.result.summary.row_noun)} in {output}")
        return
    best = view.select_top(top)
    _require_complete_top(best, top)
    print_line = click.echo if sys.stdout.isatty() else print_message
    for group in filter(
        None, (summary_text.describe_data(view), summary_text.describe_job(view), summary_text.describe_run(view))
    ):
        print_line(escape_control_characters(" · ".join(f"{name}: {value}" for name, value in group)))
    if view.result.summary.kind == "pairs":
        print_line(f"\n{_format_confidence_table(view)}")
    if view.result.summary.job_kind not in ("recommend", "evaluate"):
        print_line(f"\n{describe_test(view)}")
    if "trend" in view.schema.names:
        print_line(summary_text.describe_trends(view))
    print_line(f"\n{escape_control_characters(summary_text.describe_rows(view, best))}")
    _print_in_slices(view, best.rows, escape_formulas)


def _use_system_allocator() -> None:
    """Arrow's default pool keeps about 100 MiB of freed memory. Another can be chosen only before Arrow is imported."""
    if "pyarrow" not in sys.modules:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def _is_top_set() -> bool:
    return click.get_current_context().get_parameter_source("top") != ParameterSource.DEFAULT


def _open_view(result: str, options: dict[str, Any]) -> View:
    return View(open_result(result), **options)


def _require_complete_top(best: TopRows, top: int) -> None:
    if len(best.rows) < min(top, best.match_count):
        raise NotEnoughMemory(
            f"the top {min(top, best.match_count):,} rows have too much text to hold in memory; "
            f"use `-n {len(best.rows)}` or less"
        )


def _print_in_slices(view: View, rows: pa.Table, escape_formulas: bool) -> None:
    """A terminal gets a table for each slice, with one row for a rule and its reverse. A pipe gets one CSV file."""
    if not sys.stdout.isatty():
        print_rows(pa.concat_tables(split_table(rows)), escape_formulas=escape_formulas)
        return
    # With a window, a rule's reverse describes other baskets.
    has_reverse_rules = view.result.summary.kind == "rules" and not view.options.window
    for table in split_table(rows):
        print_rows(merge_reverse_rules(table) if has_reverse_rules else table)


def _format_confidence_table(view: View) -> str:
    if "confidence" not in view.schema.names:
        return explain_missing_confidence(view)
    levels, table = count_pairs_by_confidence(view)
    header = ["count ≥", *(f"≥ {level:g}" if level else "any" for level in levels)]
    return "Pairs left at each confidence:\n" + format_rows(
        header, [[min_count, *pairs] for min_count, pairs in table.items()]
    )


@_create_view_command(top=PAGE_ROWS)
@click.option(
    "-o", "--output", default="report.html", show_default=True, metavar="PAGE.html", help="The page to write."
)
@click.option("--title", metavar="TEXT", help="The page's heading.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is not an earlier report.")
def report(result: str, top: int, output: str, title: str | None, overwrite: bool, **options: Any) -> None:
    """Write a stored result as one HTML page that works offline.

    RESULT is a result directory or file. The page states the findings in text, and has a table, a network and charts
    of the rows that its reader selects.
    """
    _use_system_allocator()
    parent, name = os.path.split(output)
    if not name.lower().endswith((".html", ".htm")):
        raise InvalidInput(f"a report's name ends in .html, and {output!r} does not")
    directory = open_directory(parent or ".")
    if directory.exists(name) and not overwrite:
        with directory.open_reader(name) as existing:
            if not is_report(existing):
                raise InvalidInput(
                    f"{output} exists and is not a fimjob report; choose another name, or use `overwrite`"
                )
    view = _open_view(result, options)
    reject_recommendations(view)
    selection = select_page_rows(view, top)
    if _is_top_set():
        _require_complete_top(selection.best, top)
    with directory.open_writer(name) as stream:
        write_page(stream, view, selection, title=title, is_size_limited=not _is_top_set())
    print_message(f"Report in {output}")
