"""Puts the page together from its template, its scripts and the data."""

import base64
import hashlib
import math
import string
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from fimjob.errors import InvalidInput
from fimjob.io.output.schema import EVALUATION, RANK
from fimjob.report.page.data import generate_page_json
from fimjob.report.page.details import escape_text, render_details
from fimjob.report.page.libraries import load_libraries
from fimjob.report.page.selection import PageSelection
from fimjob.report.view import View
from fimjob.spec.mining import is_substitute_search
from fimjob.version import __version__

_DIRECTORY = Path(__file__).parent
# A page's scripts run as one, in this order.
_SCRIPTS = (
    "formats",
    "elements",
    "data",
    "measures",
    "sentences",
    "selection",
    "controls",
    "findings",
    "changes",
    "groups",
    "charts",
    "columns",
    "table",
    "export",
    "network",
    "main",
)
_EVALUATION_SCRIPTS = ("formats", "elements", "evaluation")
_SMALL_PAGE_BYTES = 9_900_000


def write_page(
    stream: BinaryIO, view: View, selection: PageSelection, *, title: str | None, is_size_limited: bool
) -> None:
    """Write the HTML page. If `is_size_limited`, drop trailing rows to stay under 10 MB."""
    fields = (
        _render_assets(_EVALUATION_SCRIPTS if view.result.summary.kind == EVALUATION else _SCRIPTS)
        | render_details(view)
        | {"title": escape_text(title or _get_default_title(view)), "version": __version__}
    )
    before, after = (
        string.Template(half).substitute(fields).encode() for half in _read_asset("page.html").split("$data")
    )
    stream.write(before)
    for json_chunk in generate_page_json(
        view, selection, _SMALL_PAGE_BYTES - len(before) - len(after) if is_size_limited else math.inf
    ):
        stream.write(json_chunk)
    stream.write(after)


def reject_recommendations(view: View) -> None:
    """Refuse recommendations, whose rows repeat each rule for every basket that it suits."""
    grouped_by = view.options.group_by
    if view.groups[-1:] == [RANK] and len(view.groups) > max(1, len(grouped_by)):
        raise InvalidInput(
            "these are recommendations for single baskets, which have no findings to report; "
            "make the report of their rules, or save them for a spreadsheet with `fimjob show RESULT -o rows.xlsx`"
        )


def is_report(file: BinaryIO) -> bool:
    """Whether a file is a page that `write_page` made."""
    return b'<meta name="generator" content="fimjob">' in file.read(1024)


def _get_default_title(view: View) -> str:
    if view.result.summary.kind == EVALUATION:
        return "How good the recommendations are"
    if view.options.baseline:
        return "What has changed"
    if view.options.window:
        return "What is bought next"
    if is_substitute_search(view.options.max_lift, view.options.max_adjusted_lift):
        return "What is bought apart"
    return "What still sells together" if "mined_count" in view.schema.names else "What sells together"


def _render_assets(script_names: Sequence[str]) -> dict[str, str]:
    """The styles and scripts. The page's policy lets only these very scripts run."""
    styles = [style for library in load_libraries() for style in library.read_files("*.css")]
    scripts = [script for library in load_libraries() for script in library.read_files("*.js")]
    scripts.append('"use strict";\n' + "".join(_read_asset(f"scripts/{name}.js") for name in script_names))
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    return {
        "styles": "".join(f"<style>{style}</style>" for style in [*styles, _read_asset("page.css")]),
        "scripts": "".join(f"<script>{script}</script>" for script in scripts),
        "script_hashes": " ".join(f"'sha256-{digest}'" for digest in digests),
    }


def _read_asset(name: str) -> str:
    return (_DIRECTORY / name).read_text(encoding="utf-8")
