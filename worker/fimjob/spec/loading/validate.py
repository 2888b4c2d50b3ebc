"""Converts builtin data to a `Job`, and rewrites msgspec's validation errors for users."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import inspect

from fimjob.errors import InvalidInput
from fimjob.messages import format_choices
from fimjob.spec.job import MINING_KINDS, Job

Keys = tuple[str, ...]

_OVERFLOW_BOUND = 1 << 32


def validate_spec(spec: Any, format_field_name: Callable[[Keys], str], *, to_plan: bool = False) -> Job:
    """Return the job that `spec` describes. Error messages name a field by `format_field_name(keys)`.

    A job `to_plan` needs no threshold, since the plan helps to choose one.
    """
    try:
        job = msgspec.convert(spec, Job)
        msgspec.json.encode(job)
    except UnicodeEncodeError as error:
        raise InvalidInput(f"{error.object!r} is not valid UTF-8, which every path and option must be") from None
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InvalidInput):
            raise error.__cause__ from None
        raise InvalidInput(_format_validation_error(str(error), spec, format_field_name)) from None
    if to_plan and job.kind not in MINING_KINDS:
        raise InvalidInput(f"only a job that mines has a plan, and this is a {job.kind} job")
    if job.kind in MINING_KINDS and (problem := job.mining.threshold_error) and not to_plan:
        raise InvalidInput(problem)
    return job


def list_member_types(field_type: inspect.Type) -> list[inspect.Type]:
    """The types that a field takes, without None and without annotations."""
    if isinstance(field_type, inspect.Metadata):
        return list_member_types(field_type.type)
    if isinstance(field_type, inspect.UnionType):
        return [leaf for member in field_type.types for leaf in list_member_types(member)]
    return [] if isinstance(field_type, inspect.NoneType) else [field_type]


def _format_validation_error(error_message: str, spec: Any, format_field_name: Callable[[Keys], str]) -> str:
    problem, _, location = error_message.partition(" - at ")
    keys: Keys = ()
    field_type = inspect.type_info(Job)
    value = spec
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", location):
        if key:
            field_type = _get_field_types(field_type)[key]
            value = value[key]
            keys = (*keys, key)
        else:
            field_type = next(
                leaf.item_type for leaf in list_member_types(field_type) if isinstance(leaf, inspect.CollectionType)
            )
            value = value[int(index)]
        if any(isinstance(leaf, inspect.DictType) for leaf in list_member_types(field_type)):
            return f"{format_field_name(keys)} is not valid: {problem}"
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return (
            f"{format_field_name(keys)} has no field "
            f"{unknown[1]!r}{format_choices(unknown[1], list(_get_field_types(field_type)))}"
        )
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"{format_field_name((*keys, missing[1]))} is required"
    prefix = "each of " if location.endswith("]`") else ""
    expected = " or ".join(_describe_type(leaf, value) for leaf in list_member_types(field_type))
    return f"{prefix}{format_field_name(keys)} must be {expected}, not {value!r:.80}"


def _get_field_types(field_type: inspect.Type) -> dict[str, inspect.Type]:
    structs = [leaf for leaf in list_member_types(field_type) if isinstance(leaf, inspect.StructType)]
    return {field.encode_name: field.type for struct in structs for field in struct.fields}


def _describe_type(field_type: inspect.Type, value: Any) -> str:
    match field_type:
        case inspect.IntType() | inspect.FloatType():
            bounds = {
                "above": field_type.gt,
                "at least": field_type.ge,
                "below": field_type.lt,
                "at most": field_type.le,
            }
            active_bounds = {relation: bound for relation, bound in bounds.items() if bound is not None}
            # A bound that only keeps a number inside 64 bits matters only to a value that is past it.
            is_overflow = isinstance(value, int) and value > _OVERFLOW_BOUND
            limits = " and ".join(
                f"{relation} {bound}"
                for relation, bound in active_bounds.items()
                if bound < _OVERFLOW_BOUND or is_overflow
            )
            noun = "a whole number" if isinstance(field_type, inspect.IntType) else "a number"
            return f"{noun} that is {limits}" if limits else noun
        case inspect.StrType():
            text = "non-empty text" if field_type.min_length else "text"
            text += f" of at most {field_type.max_length} characters" if field_type.max_length else ""
            return f"{text} that matches {field_type.pattern}" if field_type.pattern else text
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, field_type.values))}"
        case inspect.DateType():
            return "a date such as 2024-12-31"
        case inspect.BoolType():
            return "true or false"
        case inspect.CollectionType():
            items = "a non-empty list" if field_type.min_length else "a list"
            return f"{items} of at most {field_type.max_length} entries" if field_type.max_length else items
    return "a mapping"
