"""The `fimjob` command. It imports numpy, LLVM and Arrow only once a job starts, so that help is instant."""

import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from fimjob.system.imports import UNUSED_MODULES, enable_lazy_imports, freeze_new_objects, hide_modules
from fimjob.system.process import interrupt_on_stop
lazy from fimjob.cli.group import cli


def main() -> NoReturn:
    """Run the command, and end the process."""
    interrupt_on_stop()
    enable_lazy_imports()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Help, plans and items hold characters, such as β, that a legacy encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    exit_code: object = 130
    try:
        with freeze_new_objects():
            command = cli  # The first use resolves the lazy import.
        with hide_modules(*UNUSED_MODULES):
            # On Windows, click would expand every argument as a glob, also `--missing ?` and `--exclude "age=*"`.
            command(prog_name="fimjob", windows_expand_args=False)
    except KeyboardInterrupt:
        pass
    except SystemExit as exit_request:
        exit_code = exit_request.code
    # After an interruption, a flush could wait for a pipe that nobody reads.
    if exit_code != 130:
        with suppress(OSError):
            sys.stdout.flush()
    # Everything is cleaned up by now, and shutting Python down would take a fifth of a small job's time.
    os._exit(exit_code if isinstance(exit_code, int) else 1)
