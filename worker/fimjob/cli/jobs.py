"""The commands that run or plan a job."""

import sys
from functools import partial
from typing import Any

import click
from msgspec.structs import replace

from fimjob.cli.flags import SET_HELP, Command, Flag
from fimjob.cli.terminal import TerminalListener, print_message, print_rows, write_stdout
from fimjob.messages import format_count
from fimjob.spec.job import INPUT_ROWS_OPTIONS, JOB_KINDS, Job, Output
from fimjob.spec.loading.changes import parse_changes
from fimjob.spec.loading.options import build_job, get_all_options, get_options, override_options
from fimjob.spec.option_names import Interface, format_errors_for
lazy from fimjob.cli.plan import format_forecast
lazy from fimjob.runtime.execute import estimate_job, execute
lazy from fimjob.runtime.process import prepare_process
lazy from fimjob.spec.loading.manifest import load_job
lazy from fimjob.stages.write.memory import TopRowsDestination
lazy from fimjob.stages.write.stream import PipeDestination

_PREVIEW_ROWS = 20
_HELP_TEMPLATE = """{summary}

INPUT is a file, a directory, a glob, an s3:// or gs:// URL, or - for standard input. Without --output, a terminal shows
the top rows and a pipe gets every row as CSV."""


def create_job_command(kind: str) -> click.Command:
    """Create the command for job type `kind`. A job with input rows takes their path first and has no `--plan`."""

    def start(input: tuple[str, ...], plan: bool = False, rows_path: str | None = None, **values: Any) -> None:
        (_print_plan if plan else _run_job)(
            build_job(kind, _normalize_paths(input), values, to_plan=plan, input_rows_path=rows_path), "cli"
        )

    return Command(
        kind,
        partial(_create_job_params, kind),
        callback=start,
        help=_HELP_TEMPLATE.format(summary=JOB_KINDS[kind].__doc__),
    )


def _create_job_params(kind: str) -> list[click.Parameter]:
    path = click.Path(readable=False, allow_dash=True)
    params = [
        click.Argument(["input"], nargs=-1, required=True, type=path),
        *map(Flag, get_options(kind).values()),
    ]
    if kind in INPUT_ROWS_OPTIONS:
        params.insert(0, click.Argument(["rows_path"], metavar=INPUT_ROWS_OPTIONS[kind].upper(), type=path))
    else:
        help_text = "Only print the plan, which helps to choose a threshold."
        params.append(click.Option(["--plan"], is_flag=True, help=help_text))
    return params


def _create_manifest_command(name: str, help_text: str, *, to_plan: bool) -> click.Command:
    def start(manifest: str, input: tuple[str, ...], settings: tuple[str, ...], **values: Any) -> None:
        job = override_options(
            load_job(manifest, parse_changes(settings), to_plan=to_plan),
            _normalize_paths(input),
            values,
            to_plan=to_plan,
        )
        (_print_plan if to_plan else _run_job)(job, "manifest")

    return Command(
        name, _create_manifest_params, callback=start, help=f"{help_text}\n\nAn option replaces the manifest's value."
    )


def _create_manifest_params() -> list[click.Parameter]:
    return [
        click.Argument(["manifest"], metavar="JOB.yaml", type=click.Path(readable=False)),
        *(Flag(option) for option in get_all_options().values() if option.group in ("output", "resources")),
        click.Option(["--input"], multiple=True, type=click.Path(readable=False), help="Read this.  [repeatable]"),
        click.Option(["--set", "settings"], multiple=True, metavar="FIELD=VALUE", help=SET_HELP),
    ]


def _normalize_paths(paths: tuple[str, ...]) -> str | list[str] | None:
    return paths[0] if len(paths) == 1 else list(paths) or None


def _run_job(job: Job, interface: Interface) -> None:
    """Execute `job`, and write its rows to `job.output.path`, as a preview to a terminal, or as CSV to a pipe."""
    is_stored = job.output.path not in (None, "-")
    is_terminal = job.output.path is None and sys.stdout.isatty()
    # Piped rows may end up on the same terminal, so no progress bar is drawn while they are written.
    with (
        format_errors_for(interface),
        TerminalListener(interface, hide="" if is_stored or is_terminal else "write") as listener,
    ):
        job = job if is_stored else replace(job, output=Output(escape_formulas=job.output.escape_formulas))
        prepare_process(job, listener)

        preview = TopRowsDestination(_PREVIEW_ROWS)
        summary = execute(
            job, None if is_stored else preview if is_terminal else PipeDestination(write_stdout), listener=listener
        )
    total = format_count(summary.rows, summary.row_noun)
    if is_stored:
        print_message(f"{total} in {job.output.path}")
    elif is_terminal:
        print_rows(preview.table)
        shown_count = len(preview.table)
        subset = f"top {shown_count} of {total}, by {preview.by}" if preview.by else f"first {shown_count} of {total}"
        preview_message = f"The {subset}. For all of them, use -o or a pipe."
        print_message(preview_message if summary.rows > shown_count else total)


def _print_plan(job: Job, interface: Interface) -> None:
    with format_errors_for(interface), TerminalListener(interface) as listener:
        prepare_process(job, listener)

        text = format_forecast(job, estimate_job(job, listener=listener))
    click.echo(text)


run = _create_manifest_command("run", "Run a FIMJob manifest on this machine.", to_plan=False)
plan = _create_manifest_command(
    "plan", "Print how a FIMJob would be divided, and what each threshold leaves.", to_plan=True
)
