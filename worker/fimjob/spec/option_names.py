"""Formats the option names in messages for the interface in use: a flag, a manifest field or a Python keyword.

Messages are written once, with an option's Python name in backticks: `min_count`, or with a value, `layout=long`.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import inspect

from fimjob.errors import FimjobError
from fimjob.spec.loading.options import Option, get_all_options
from fimjob.spec.loading.validate import list_member_types
from fimjob.system.shell import quote_argument

Interface = Literal["cli", "manifest", "python"]

_SETTING = r"`(\w+)=([^`]*)`"
_MENTION = re.compile(rf"(?P<settings>{_SETTING}(?:,? {_SETTING})*)|`(?P<name>\w+)`")


def format_option_names(text: str, interface: Interface) -> str:
    """Return `text` with each option in backticks formatted for `interface`."""
    options = get_all_options()

    def replace_match(match: re.Match[str]) -> str:
        if match["name"]:
            return _format_name(options[match["name"]], interface) if match["name"] in options else match[0]
        settings: dict[str, list[str]] = {}
        for name, value in re.findall(_SETTING, match["settings"]):
            settings.setdefault(name, []).append(value)
        if not settings.keys() <= options.keys():
            return match[0]
        formatted = (_format_setting(options[name], values, interface) for name, values in settings.items())
        return (" " if interface == "cli" else ", ").join(formatted)

    return _MENTION.sub(replace_match, text)


@contextmanager
def format_errors_for(interface: Interface) -> Iterator[None]:
    """Format the option names in the message of an error that the block raises."""
    try:
        yield
    except FimjobError as error:
        error.args = (format_option_names(str(error), interface),)
        raise


def _format_name(option: Option, interface: Interface) -> str:
    if interface == "manifest":
        return ".".join(option.keys) if option.keys[0] in ("output", "workers") else option.keys[-1]
    return option.flag if interface == "cli" else option.name


def _format_setting(option: Option, values: list[str], interface: Interface) -> str:
    name = _format_name(option, interface)
    if isinstance(option.types[0], inspect.BoolType):
        is_enabled = values[-1].lower() == "true"
        flag = name if is_enabled else f"--no-{name[2:]}"
        return {"cli": flag, "manifest": f"{name}: {str(is_enabled).lower()}", "python": f"{name}={is_enabled}"}[
            interface
        ]
    if interface == "cli":
        return " ".join(f"{name} {quote_argument(value)}" for value in values)
    literals = [
        value if re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?", value) else json.dumps(value, ensure_ascii=False)
        for value in values
    ]
    takes_scalar = len(list_member_types(option.field.type)) > 1
    is_list = option.is_repeated and (len(literals) > 1 or not takes_scalar)
    literal = f"[{', '.join(literals)}]" if is_list else literals[-1]
    return f"{name}={literal}" if interface == "python" else f"{name}: {literal}"
