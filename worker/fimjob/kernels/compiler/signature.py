"""A kernel's parameter types, parsed from its annotations."""

import functools
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple

import numpy as np

READ_ONLY = "read-only"
TWO_DIMENSIONS = "two dimensions"


class BufferParameter(NamedTuple):
    """An array or, with no dimensions, a record. The kernel accesses the caller's buffer without copying."""

    dtype: np.dtype[Any]
    dimensions: int
    read_only: bool = False


class TupleParameter(NamedTuple):
    """A NamedTuple of parameters."""

    tuple_type: type
    fields: tuple[Parameter, ...]


Parameter = type[int] | type[float] | type[bool] | BufferParameter | TupleParameter


def parse_parameters(annotated: Callable[..., Any]) -> tuple[Parameter, ...]:
    """The parameters of a function, or the fields of a NamedTuple."""
    hints = typing.get_type_hints(annotated, include_extras=True)
    return tuple(_parse_parameter(hint) for name, hint in hints.items() if name != "return")


def collect_dtypes(parameters: Iterable[Parameter]) -> list[np.dtype[Any]]:
    """The dtype of every array and record, in the order of the parameters."""
    dtypes = []
    for parameter in parameters:
        if isinstance(parameter, BufferParameter):
            dtypes.append(parameter.dtype)
        elif isinstance(parameter, TupleParameter):
            dtypes += collect_dtypes(parameter.fields)
    return dtypes


@functools.cache
def _parse_parameter(hint: Any) -> Parameter:
    if hint in (int, float, bool):
        return typing.cast(Parameter, hint)
    if typing.get_origin(hint) is None:
        if issubclass(hint, tuple):
            return TupleParameter(hint, parse_parameters(hint))
        return BufferParameter(hint.dtype, 0)
    array, *metadata = typing.get_args(hint) if typing.get_origin(hint) is Annotated else [hint]
    record_dtypes = [entry.dtype for entry in metadata if isinstance(entry, type)]  # type: ignore[attr-defined]
    return BufferParameter(
        record_dtypes[0] if record_dtypes else _get_element_dtype(array),
        2 if TWO_DIMENSIONS in metadata else 1,
        READ_ONLY in metadata,
    )


def _get_element_dtype(array: Any) -> np.dtype[Any]:
    """The innermost argument of `NDArray[element]`, which some versions of numpy expand."""
    while inner := typing.get_args(array):
        array = inner[-1]
    return np.dtype(typing.cast(type, array))
