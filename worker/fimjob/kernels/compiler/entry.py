"""Generates the entry point through which Python calls a kernel, as LLVM IR over Python's stable ABI.

It checks and unpacks the arguments, runs the kernel without the GIL, and packs the result. Numba's own wrapper
needs Numba in the process, and importing that would take a third of a short job's time.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types

from fimjob.kernels.compiler import internals
from fimjob.kernels.compiler.emitter import call_external
from fimjob.kernels.compiler.loader import CONSTANTS
from fimjob.kernels.compiler.signature import BufferParameter, Parameter, TupleParameter
from fimjob.kernels.compiler.translate import to_numba_type

_BYTE = ir.IntType(8)
_INT = ir.IntType(32)
_WORD = ir.IntType(64)
_VOID = ir.VoidType()
_POINTER = ir.PointerType(_BYTE)
# `Py_buffer`, and the fields of it that are read.
_BUFFER = ir.LiteralStructType(
    [_POINTER, _POINTER, _WORD, _WORD, _INT, _INT, _POINTER, _WORD.as_pointer()] + [_POINTER] * 3
)
_DATA = 0
_DIMENSIONS = 5
_SHAPE = 7
_WRITABLE = 0x1
_CONTIGUOUS = 0x38
_EQUAL = 2


def generate_entry_module(name: str, translated: Any, parameters: tuple[Parameter, ...]) -> ir.Module:
    """A module with the function `name(constants, arguments)`."""
    writer = _EntryWriter(name)
    arguments = writer.unpack_all(writer.arguments, parameters)
    thread = writer.call_python_api("PyEval_SaveThread", _POINTER)
    failed, result = internals.call_kernel(writer.builder, translated, arguments)
    writer.call_python_api("PyEval_RestoreThread", _VOID, thread)
    writer.require(writer.builder.not_(failed), IndexError, "accessed an array out of bounds")
    writer.builder.ret(writer.pack(translated.signature.return_type, result))
    return writer.builder.module


class _EntryWriter:
    def __init__(self, name: str) -> None:
        self._name = name
        self._context = internals.get_target_context()
        signature = ir.FunctionType(_POINTER, [_POINTER, _POINTER])
        function = ir.Function(self._context.create_module(name), signature, name)
        self._constants, self.arguments = function.args
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._buffer = self.builder.alloca(_BUFFER)
        self._get_buffer = _generate_get_buffer(function.module)
        self._dtype_indices = itertools.count(len(CONSTANTS))

    def call_python_api(self, name: str, returns: Any, *args: Any) -> Any:
        return call_external(self.builder, name, returns, *args)

    def is_nonzero(self, value: Any) -> Any:
        return self.builder.icmp_unsigned("!=", value, value.type(None))

    def require(self, condition: Any, error: type | None = None, message: str = "") -> None:
        """Fail unless the condition holds. Without `error`, Python has raised one already."""
        with self.builder.if_then(self.builder.not_(condition), likely=False):
            if error:
                text = self._create_string(f"the kernel {self._name} {message}")
                self.call_python_api(
                    "PyErr_SetString", _VOID, self._get_item(self._constants, CONSTANTS.index(error)), text
                )
            self.builder.ret(_POINTER(None))

    def unpack_all(self, values: Any, parameters: Sequence[Parameter]) -> list[Any]:
        has_expected_length = self.builder.icmp_signed(
            "==", self.call_python_api("PyTuple_Size", _WORD, values), _WORD(len(parameters))
        )
        self.require(has_expected_length, TypeError, "received too many or too few arguments")
        return [self._unpack(self._get_item(values, index), parameter) for index, parameter in enumerate(parameters)]

    def pack(self, value_type: Any, value: Any) -> Any:
        if value_type == types.none:
            signature = ir.FunctionType(_POINTER, [_POINTER], var_arg=True)
            return self.builder.call(
                ir.Function(self.builder.module, signature, "Py_BuildValue"), [self._create_string("")]
            )
        if isinstance(value_type, types.BaseTuple):
            packed = self.call_python_api("PyTuple_New", _POINTER, _WORD(len(value_type)))
            self.require(self.is_nonzero(packed))
            for index, element in enumerate(internals.unpack_tuple(self.builder, value)):
                self.call_python_api(
                    "PyTuple_SetItem", _INT, packed, _WORD(index), self.pack(value_type[index], element)
                )
            return packed
        if isinstance(value_type, types.Float):
            return self.call_python_api("PyFloat_FromDouble", _POINTER, self._cast(value, value_type, types.float64))
        word = self._cast(value, value_type, types.int64)
        if isinstance(value_type, types.Boolean):
            return self.call_python_api("PyBool_FromLong", _POINTER, word)
        return self.call_python_api(
            "PyLong_FromLongLong" if value_type.signed else "PyLong_FromUnsignedLongLong", _POINTER, word
        )

    def _unpack(self, value: Any, parameter: Parameter) -> Any:
        if isinstance(parameter, TupleParameter):
            fields = self.unpack_all(value, parameter.fields)
            return self._context.make_tuple(self.builder, to_numba_type(parameter), fields)
        if isinstance(parameter, BufferParameter):
            return self._unpack_buffer(value, parameter)
        if parameter is bool:
            return self.is_nonzero(self._convert("PyObject_IsTrue", _INT, value))
        if parameter is float:
            return self._convert("PyFloat_AsDouble", ir.DoubleType(), value)
        integer = self._convert("PyNumber_Long", _POINTER, value)
        word = self.call_python_api("PyLong_AsLongLong", _WORD, integer)
        self.call_python_api("Py_DecRef", _VOID, integer)
        self._require_no_error()
        return word

    def _convert(self, name: str, returns: Any, value: Any) -> Any:
        converted = self.call_python_api(name, returns, value)
        self._require_no_error()
        return converted

    def _require_no_error(self) -> None:
        self.require(self.builder.not_(self.is_nonzero(self.call_python_api("PyErr_Occurred", _POINTER))))

    def _unpack_buffer(self, value: Any, parameter: BufferParameter) -> Any:
        # numpy calls every record read-only, although a write goes to the array that holds it.
        is_writable = parameter.dimensions > 0 and not parameter.read_only
        expected = self._get_item(self._constants, next(self._dtype_indices))
        requirements = expected, _INT(parameter.dimensions), _INT(_CONTIGUOUS | _WRITABLE * is_writable)
        is_valid = self.builder.call(self._get_buffer, [self._constants, value, *requirements, self._buffer])
        self.require(is_valid, TypeError, "received an array with the wrong dtype, shape or writability")
        data = _load_field(self.builder, self._buffer, _DATA)
        lengths = _load_field(self.builder, self._buffer, _SHAPE)
        shape = [self.builder.load(self.builder.gep(lengths, [_INT(axis)])) for axis in range(parameter.dimensions)]
        self.call_python_api("PyBuffer_Release", _VOID, self._buffer)  # The arguments keep the bytes alive.
        if shape:
            return internals.create_array_view(self._context, self.builder, to_numba_type(parameter), data, shape)
        return self.builder.bitcast(data, self._context.get_value_type(to_numba_type(parameter)))

    def _get_item(self, values: Any, index: int) -> Any:
        return self.call_python_api("PyTuple_GetItem", _POINTER, values, _WORD(index))

    def _create_string(self, text: str) -> Any:
        return self._context.insert_const_string(self.builder.module, text)

    def _cast(self, value: Any, value_type: Any, target: Any) -> Any:
        return self._context.cast(self.builder, value, value_type, target)


def _generate_get_buffer(module: ir.Module) -> ir.Function:
    """Generate a function that gets a value's buffer, or returns false if its dtype, dimensions or flags differ."""
    signature = ir.FunctionType(ir.IntType(1), [_POINTER, _POINTER, _POINTER, _INT, _INT, _BUFFER.as_pointer()])
    function = ir.Function(module, signature, "view")
    function.attributes.add("noinline")  # A copy for every array would slow the compiler.
    constants, value, expected, dimensions, flags, buffer = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    call_python_api = functools.partial(call_external, builder)
    false = ir.IntType(1)(0)

    def return_false_if(condition: Any) -> None:
        with builder.if_then(condition):
            builder.ret(false)

    name = call_python_api("PyTuple_GetItem", _POINTER, constants, _WORD(CONSTANTS.index("dtype")))
    dtype = call_python_api("PyObject_GetAttr", _POINTER, value, name)
    return_false_if(builder.icmp_unsigned("==", dtype, _POINTER(None)))
    matches = call_python_api("PyObject_RichCompareBool", _INT, dtype, expected, _INT(_EQUAL))
    call_python_api("Py_DecRef", _VOID, dtype)
    return_false_if(builder.icmp_signed("!=", matches, _INT(1)))
    return_false_if(
        builder.icmp_signed("!=", call_python_api("PyObject_GetBuffer", _INT, value, buffer, flags), _INT(0))
    )
    with builder.if_then(builder.icmp_signed("!=", _load_field(builder, buffer, _DIMENSIONS), dimensions)):
        call_python_api("PyBuffer_Release", _VOID, buffer)
        builder.ret(false)
    builder.ret(builder.not_(false))
    return function


def _load_field(builder: Any, buffer: Any, index: int) -> Any:
    return builder.load(builder.gep(buffer, [_INT(0), _INT(index)]))
