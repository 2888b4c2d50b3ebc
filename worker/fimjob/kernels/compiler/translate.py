"""Gives Numba the types of a kernel's parameters, and the helpers that the kernel calls."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

from fimjob.kernels.compiler import internals
from fimjob.kernels.compiler.signature import BufferParameter, Parameter, TupleParameter

_SCALAR_TYPES = {int: types.int64, float: types.float64, bool: types.boolean}


def to_numba_type(parameter: Parameter) -> Any:
    if isinstance(parameter, TupleParameter):
        return types.BaseTuple.from_types([to_numba_type(field) for field in parameter.fields], parameter.tuple_type)
    if isinstance(parameter, BufferParameter):
        element = numba.from_dtype(parameter.dtype)
        if parameter.dimensions:
            return types.Array(element, parameter.dimensions, "C", readonly=parameter.read_only)
        return element
    return _SCALAR_TYPES[parameter]


def create_helper_type(function: Callable[..., Any]) -> Any:
    """A helper is translated once for each list of argument types. A constant counts as any number of its type."""
    get_translation = functools.cache(functools.partial(internals.translate_function, function))
    signature = inspect.signature(function)

    def resolve_signature(_: Any, *positional: Any, **named: Any) -> Any:
        translated = get_translation(tuple(map(types.unliteral, signature.bind(*positional, **named).args)))
        return (
            translated.signature,
            lambda context, builder, _, args: internals.call_helper(context, builder, translated, args),
        )

    context = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY)
    resolve_signature.__signature__ = inspect.Signature([context, *signature.parameters.values()])  # type: ignore[attr-defined]
    resolve_signature.__name__ = function.__name__
    return internals.resolve_intrinsic_type(intrinsic(resolve_signature))
