"""Quotes command arguments in messages, so that the user can paste them into a shell."""

import re
import shlex
import sys


def quote_argument(argument: str) -> str:
    """Quote one argument. Windows' cmd supports only double quotes, and PowerShell accepts those too."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    return argument if re.fullmatch(r"[\w+:./\\-]+", argument) else '"' + argument.replace('"', '""') + '"'
