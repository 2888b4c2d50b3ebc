"""Optional dependencies: a missing library is reported with the command that installs it."""

import sys
from contextlib import suppress
from importlib.util import find_spec
lazy from importlib.metadata import requires

from fimjob.errors import FimjobError
from fimjob.system.shell import quote_argument


class MissingExtra(FimjobError, ImportError):
    """A feature needs a library that is not installed."""

    exit_code = 2


def require_extra(extra: str, module: str, feature: str) -> None:
    """Raise `MissingExtra` unless `module`, which `extra` provides, is installed. `feature` starts the message."""
    with suppress(ModuleNotFoundError):
        if find_spec(module):
            return
    # The command names the libraries, not the extra, so that it works wherever fimjob was installed from.
    requirements = (line.replace('"', "'").partition(";") for line in requires("fimjob") or ())
    libraries = [library.strip() for library, _, marker in requirements if f"extra == '{extra}'" in marker]
    command = " ".join(map(quote_argument, [sys.executable, "-m", "pip", "install", *libraries]))
    raise MissingExtra(f"{feature} needs the extra fimjob[{extra}]. Install it with: {command}")
