"""Command-line flags made from the job model's options."""

import itertools
from collections.abc import Callable
from typing import Any

import click
import msgspec
from msgspec import inspect

from fimjob.spec.loading.options import Option, parse_number_option
from fimjob.spec.option_names import format_option_names

SET_HELP = (
    "Change a field of the manifest, as in output.path=/data/today, workers.count=4 or metadata.name=trial. "
    "A list is written [a, b], and no value removes the field.  [repeatable]"
)
_PATH_OPTIONS = ("output", "labels", "work_dir")


class Flag(click.Option):
    """The flag for one option of the job model. Its value is None unless it is given, and the model validates it."""

    def __init__(self, option: Option) -> None:
        # A switch that is not off by default needs a flag to turn it off.
        is_negatable = option.field.default is not False and isinstance(option.types[0], inspect.BoolType)
        flag = f"{option.flag}/--no-{option.flag[2:]}" if is_negatable else option.flag
        declarations = [flag, *(["-o"] if option.name == "output" else []), option.name]
        super().__init__(
            declarations,
            multiple=option.is_repeated,
            default=None,
            help=_format_help(option),
            **_get_type_settings(option),
        )
        self.group = option.group

    def process_value(self, ctx: click.Context, value: Any) -> Any:
        value = super().process_value(ctx, value)
        return None if value == () else value


class Command(click.Command):
    """A command whose help lists its flags by group. They are many, so they are made only when it is used."""

    def __init__(self, name: str, make_params: Callable[[], list[click.Parameter]], **settings: Any) -> None:
        super().__init__(name, **settings)
        self._make_params = make_params

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        self.params = self.params or self._make_params()
        return super().get_params(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        for group, params in itertools.groupby(flags, lambda flag: getattr(flag, "group", "other")):
            if records := [record for param in params if (record := param.get_help_record(ctx))]:
                with formatter.section(group.capitalize()):
                    formatter.write_dl(records)


def _get_type_settings(option: Option) -> dict[str, Any]:
    if option.name in _PATH_OPTIONS:
        return {"type": click.Path(readable=False)}
    match option.types:
        case [inspect.BoolType()]:
            return {"is_flag": True}
        case [inspect.LiteralType(values)]:
            return {"type": click.Choice(values)}
        case [inspect.IntType()]:
            return {"type": parse_number_option, "metavar": "N"}
        case [inspect.FloatType(), *_]:
            return {"type": parse_number_option, "metavar": "NUMBER"}
    return {}


def _format_help(option: Option) -> str:
    default = option.field.default
    remarks = ["repeatable"] if option.is_repeated else []
    if default is msgspec.NODEFAULT:
        remarks.append("required")
    elif default is True:
        remarks.append("default: on")
    elif default:
        remarks.append(f"default: {', '.join(default) if option.is_repeated else default}")
    return format_option_names(option.description, "cli") + (f"  [{'; '.join(remarks)}]" if remarks else "")
