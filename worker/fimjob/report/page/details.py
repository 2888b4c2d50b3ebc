"""The part of the page that folds away: the job, its run and the licences. A page gets sent on, so it has no paths."""

import os
from html import escape

from fimjob.messages import escape_control_characters
from fimjob.report import summary_text
from fimjob.report.page.libraries import load_libraries
from fimjob.report.view import View
from fimjob.spec.joins import parse_join
from fimjob.spec.option_names import format_option_names
from fimjob.spec.summary import Stage

# The options that name files.
_FILE_OPTIONS = ("path", "member", "labels", "join", "rows", "rules")


def escape_text(raw_text: str) -> str:
    """Any text as HTML."""
    return escape(escape_control_characters(raw_text))


def render_details(view: View) -> dict[str, str]:
    """The template's fields for this part."""
    options = [(name, value) for name, value in summary_text.describe_job(view) if name not in _FILE_OPTIONS]
    return {
        "totals": _render_definitions(summary_text.describe_data(view)),
        "job": _render_definitions(options),
        "notes": "".join(
            f"<li>{escape_text(format_option_names(note, 'manifest'))}</li>" for note in _filter_notes(view)
        ),
        "run": _render_definitions(summary_text.describe_run(view)),
        "stages": _render_stages(view.result.summary.stages),
        "licences": "".join(
            f"<h3>{library.name} {library.version}</h3><pre>{escape(licence)}</pre>"
            for library in load_libraries()
            for licence in library.read_files("LICENSE*")
        ),
    }


def _filter_notes(view: View) -> list[str]:
    """The job's notes, but for those that may name a file."""
    options = view.result.summary.option_values
    option_values = [options.get(name) or [] for name in _FILE_OPTIONS]
    paths = [path for value in option_values for path in ([value] if isinstance(value, str) else value)]
    paths += [parse_join(text).path for text in options.get("join") or []]
    path_markers = ["/", "\\", *(name for name in map(os.path.basename, paths) if "." in name[1:])]
    return [note for note in view.result.summary.notes if not any(path_marker in note for path_marker in path_markers)]


def _render_definitions(entries: summary_text.SummaryFields) -> str:
    return "".join(f"<div><dt>{escape_text(name)}</dt><dd>{escape_text(value)}</dd></div>" for name, value in entries)


def _render_stages(stages: list[Stage]) -> str:
    def render_row(tag: str, *cells: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape_text(cell)}</{tag}>' for cell in cells)}</tr>"

    def format_metrics(stage: Stage) -> tuple[str, ...]:
        return f"{stage.tasks:,}", f"{stage.seconds:,.3f} s", summary_text.format_mebibytes(stage.peak_memory)

    lines = [render_row("td", stage.name, *format_metrics(stage)) for stage in stages]
    return render_row("th", "stage", "tasks", "time", "peak memory") + "".join(lines) if lines else ""
