"""The LLVM IR builder that an `operation` receives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fimjob.kernels.compiler import internals


class Array(NamedTuple):
    """A contiguous array in generated code. It carries the type of its elements, which LLVM's pointers do not."""

    data: Any
    size: Any
    element: Any


class RecordPointer(NamedTuple):
    """A record in generated code, and its size in bytes."""

    address: Any
    size: int


class Emitter:
    """llvmlite's IR builder, extended with array and vector operations."""

    word = ir.IntType(64)
    int32 = ir.IntType(32)
    void = ir.VoidType()
    integer = ir.IntType
    vector = ir.VectorType

    def __init__(self, context: Any, builder: Any, returns: Any) -> None:
        self._context = context
        self._builder = builder
        self._returns = returns

    def __getattr__(self, instruction: str) -> Any:
        return getattr(self._builder, instruction)

    def has_feature(self, feature: str) -> bool:
        """Whether the target processor has the LLVM `feature`."""
        return f"+{feature}" in internals.get_target_cpu()[1].split(",")

    def call_llvm(self, name: str, returns: Any, *args: Any) -> Any:
        """Call the LLVM intrinsic `name`."""
        return call_external(self._builder, name, returns, *args)

    def call_python(self, function: Callable[..., Any], *words: Any) -> Any:
        """Compile a plain function of unsigned words, and call it."""
        translated = internals.translate_function(function, (types.uint64,) * len(words))
        return internals.call_helper(self._context, self._builder, translated, words)

    def create_array(self, address: Any, length: Any) -> Any:
        """An array of the type that the operation returns, at an address that is typed_values as a number."""
        data = self.inttoptr(address, ir.PointerType(ir.IntType(8)))
        return internals.create_array_view(self._context, self._builder, self._returns, data, [length])

    def allocate_record(self, template: RecordPointer) -> Any:
        """A record of zeros on the stack."""
        words = internals.allocate_stack_variable(self._builder, ir.ArrayType(self.word, -(-template.size // 8))(None))
        return self.bitcast(words, template.address.type)

    def copy(self, source: RecordPointer, target: RecordPointer) -> None:
        internals.copy_bytes(self._builder, target.address, source.address, self.word(source.size), 1)

    def get_address(self, array: Array, index: Any, pointee: Any) -> Any:
        """The address of an element. The cast matters only while llvmlite still checks the types of pointers."""
        return self.bitcast(self.gep(array.data, [index], source_etype=array.element), ir.PointerType(pointee))

    def slice_from(self, array: Array, index: Any) -> Array:
        """`array[index:]`."""
        return Array(self.get_address(array, index, array.element), self.sub(array.size, index), array.element)

    def read(self, array: Array, index: Any, lanes: int) -> Any:
        return self.load(self._get_vector_address(array, index, lanes), align=1, typ=self.vector(array.element, lanes))

    def read_element(self, array: Array, index: Any) -> Any:
        return self.extract_element(self.read(array, index, 1), self.int32(0))

    def write(self, array: Array, index: Any, vector: Any) -> Any:
        self.store(vector, self._get_vector_address(array, index, vector.type.count), align=1)
        return self.word(0)

    def broadcast(self, value: Any, vector: Any) -> Any:
        first = self.insert_element(vector(None), self.trunc(value, vector.element), self.int32(0))
        return self.shuffle_vector(first, first, self.vector(self.int32, vector.count)(None))

    def sum_terms(self, vector: Any, term_count: Any, term: Callable[[Any], Any]) -> Any:
        """The sum of `term(0)`, `term(1)`…"""
        total = internals.allocate_stack_variable(self._builder, vector(None))
        with internals.for_range(self._builder, term_count) as loop:
            self.store(self.add(term(loop.index), self.load(total, typ=vector)), total)
        return self.load(total, typ=vector)

    def count_lane_bits(self, words: Any) -> Any:
        return self.call_llvm(f"llvm.ctpop.v{words.type.count}i64", words.type, words)

    def compare_greater_equal(self, vector: Any, min_value: Any) -> Any:
        return self.bitcast(self.icmp_unsigned(">=", vector, self.broadcast(min_value, vector.type)), self.word)

    def _get_vector_address(self, array: Array, index: Any, lanes: int) -> Any:
        if numba.config.BOUNDSCHECK:
            for lane_index in (index, self.add(index, self.word(lanes - 1))):
                internals.check_bounds(self._context, self._builder, lane_index, array.size)
        return self.get_address(array, index, self.vector(array.element, lanes))


def call_external(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    """Emit a call of a function that is defined elsewhere."""
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(internals.declare_function(builder.module, signature, name), args)


def create_operation_type(emit: Callable[..., Any], returns: Any) -> Any:
    """The Numba type of an operation. `emit` gets every number as a word."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        typed_values = zip(signature.args[0], internals.unpack_tuple(builder, args[0]), strict=True)
        values = [_convert_argument(context, builder, value_type, value) for value_type, value in typed_values]
        result = emit(Emitter(context, builder, signature.return_type), *values)
        return context.get_dummy_value() if returns is None else result

    def resolve_signature(_: Any, *argument_types: Any) -> Any:
        if returns is None:
            result = types.none
        else:
            result = numba.from_dtype(np.dtype(returns)) if isinstance(returns, type) else returns(*argument_types)
        return result(types.StarArgTuple.from_types(argument_types)), generate_code

    resolve_signature.__name__ = emit.__name__
    return internals.resolve_intrinsic_type(intrinsic(resolve_signature))


def _convert_argument(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    if isinstance(value_type, types.Array):
        return Array(
            *internals.unpack_array(context, builder, value_type, value), context.get_data_type(value_type.dtype)
        )
    if isinstance(value_type, types.Record):
        return RecordPointer(value, value_type.size)
    return value if isinstance(value_type, types.NumberClass) else context.cast(builder, value, value_type, types.int64)
