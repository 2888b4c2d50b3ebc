"""The job model as a flat list of options, which is how the command line and Python take it."""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from fimjob.spec.job import INPUT_ROWS_OPTIONS, JOB_KINDS, Job
from fimjob.spec.loading.validate import Keys, list_member_types, validate_spec

_RESOURCES = ("threads", "beta", "max_results", "work_dir")


class Option(NamedTuple):
    """One field of the model. `name` is its Python name, and `keys` lead to it in a manifest's spec."""

    name: str
    group: str
    keys: Keys
    field: inspect.Field
    is_repeated: bool  # whether it is a list

    @property
    def description(self) -> str:
        return str((getattr(self.field.type, "extra_json_schema", None) or {}).get("description", ""))

    @property
    def types(self) -> list[inspect.Type]:
        """The types that the value, or each value of a list, may have."""
        types = list_member_types(self.field.type)
        return list_member_types(types[0].item_type) if isinstance(types[0], inspect.CollectionType) else types

    @property
    def flag(self) -> str:
        """The option's name on the command line, where a repeated flag names one column."""
        dashes = "-" if len(self.name) == 1 else "--"
        return dashes + re.sub("(?<=_column)s$|(?<=^bin)s$", "", self.name).replace("_", "-")


@functools.cache
def get_options(kind: str) -> dict[str, Option]:
    """Return the options of one kind of job by name, except the paths of its input and of its input rows."""
    job = _get_job_fields()

    def get_nested_options(key: str, group: str) -> dict[str, Option]:
        fields = _get_struct_fields(job[key].type)
        return {name: _create_option(name, group, (key, field.encode_name), field) for name, field in fields.items()}

    output = get_nested_options("output", "output")
    ordered_options = [
        *(option for option in get_nested_options(kind, kind).values() if option.name != INPUT_ROWS_OPTIONS.get(kind)),
        *(option for option in get_nested_options("input", "input").values() if option.name != "path"),
        output.pop("path")._replace(name="output"),
        *output.values(),
        get_nested_options("workers", "resources")["memory"],
        *(_create_option(name, "resources", (job[name].encode_name,), job[name]) for name in _RESOURCES),
    ]
    return {option.name: option for option in ordered_options}


@functools.cache
def get_all_options() -> dict[str, Option]:
    """The options of every kind of job, by name."""
    return {name: option for kind in JOB_KINDS for name, option in get_options(kind).items()}


def build_job(
    kind: str,
    path: str | list[str] | None,
    values: Mapping[str, Any],
    *,
    to_plan: bool = False,
    input_rows_path: str | None = None,
) -> Job:
    """Build the job with these option `values`. An option whose value is None keeps its default."""
    return _with_options(
        {kind: {} if input_rows_path is None else {INPUT_ROWS_OPTIONS[kind]: input_rows_path}},
        kind,
        path,
        values,
        to_plan,
    )


def override_options(
    job: Job, path: str | list[str] | None, values: Mapping[str, Any], *, to_plan: bool = False
) -> Job:
    """The job with another input path and other options, where those are not None."""
    return _with_options(msgspec.to_builtins(job), job.kind, path, values, to_plan)


def parse_number_option(text: str) -> int | float | str:
    """Parse `text` as an integer or else a float. Return other text unchanged, for the model to validate."""
    try:
        value = float(text)
    except ValueError:
        return text
    return int(value) if value.is_integer() else value


def _create_option(name: str, group: str, keys: Keys, field: inspect.Field) -> Option:
    return Option(name, group, keys, field, isinstance(list_member_types(field.type)[0], inspect.CollectionType))


def _with_options(
    spec: dict[str, Any], kind: str, path: str | list[str] | None, values: Mapping[str, Any], to_plan: bool
) -> Job:
    option_by_name = get_options(kind)
    for (*parents, key), value in [
        (("input", "path"), path),
        *((option_by_name[name].keys, values[name]) for name in values),
    ]:
        if value is not None:
            (spec.setdefault(parents[0], {}) if parents else spec)[key] = value
    names = {option.keys: f"`{name}`" for name, option in option_by_name.items()}
    return validate_spec(spec, lambda keys: names.get(keys, "the input"), to_plan=to_plan)


@functools.cache
def _get_job_fields() -> dict[str, inspect.Field]:
    return _get_struct_fields(inspect.type_info(Job))


def _get_struct_fields(field_type: inspect.Type) -> dict[str, inspect.Field]:
    [struct] = list_member_types(field_type)
    assert isinstance(struct, inspect.StructType)
    return {field.name: field for field in struct.fields}
