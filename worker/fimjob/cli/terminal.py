"""All that the command prints: rows on standard output, and everything else on standard error."""

import shutil
import sys
from contextlib import suppress

import click
lazy import pyarrow as pa

from fimjob.errors import StorageError
from fimjob.io.output.display import format_table
from fimjob.messages import escape_control_characters
from fimjob.progress_bar import ProgressBar
from fimjob.spec.option_names import Interface, format_option_names
from fimjob.system.files import is_broken_pipe
lazy from fimjob.io.output.formats.text import create_csv_format


class TerminalListener(ProgressBar):
    """A progress bar that also prints the job's notes as they come."""

    def __init__(self, interface: Interface, *, hide: str = "") -> None:
        super().__init__(hide=hide)
        self._interface = interface

    def on_note(self, text: str, warning: bool) -> None:
        self.clear()
        print_message(("Warning: " if warning else "") + format_option_names(text, self._interface))


def print_message(text: str) -> None:
    """Print a message, which may quote the user's data, on standard error."""
    # A closed standard error must not fail the job.
    with suppress(OSError):
        click.echo("\n".join(map(escape_control_characters, text.split("\n"))), err=True)


def write_stdout(data: bytes | memoryview) -> None:
    """Write to standard output."""
    try:
        # With PYTHONUNBUFFERED this is the raw file, whose writes may be partial, as on a pipe under gVisor.
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[sys.stdout.buffer.write(remaining) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        if is_broken_pipe(error):
            raise BrokenPipeError from error
        raise StorageError(f"cannot write to standard output: {error.strerror}") from error


def print_rows(table: pa.Table, *, escape_formulas: bool = True) -> None:
    """Print a small table: aligned on a terminal, and as CSV to a pipe."""
    if sys.stdout.isatty():
        text = format_table(table, shutil.get_terminal_size().columns)
        write_stdout(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
        return
    csv = create_csv_format(table.schema, printable=True, escape_formulas=escape_formulas)
    write_stdout(csv.header)
    for batch in filter(len, table.to_batches()):
        write_stdout(csv.format_batch(batch))
