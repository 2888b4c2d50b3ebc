"""Operations on one word or record that Numba lacks, as LLVM instructions. Only kernels can call them."""

from typing import Any

import numpy as np

from fimjob.kernels.compiler.jit import operation
lazy from fimjob.kernels.compiler.emitter import Emitter

ONE = np.uint64(1)


@operation(np.uint64)
def at(emitter: Emitter, index: Any) -> Any:
    """Cast a non-negative index to unsigned, which removes Numba's wraparound check for negative indices."""
    return index


@operation(np.int64)
def popcount(emitter: Emitter, word: Any) -> Any:
    return emitter.ctpop(word)


@operation(np.int64)
def trailing_zeros(emitter: Emitter, word: Any) -> Any:
    return emitter.cttz(word, emitter.integer(1)(0))


@operation(np.int64)
def leading_zeros(emitter: Emitter, word: Any) -> Any:
    return emitter.ctlz(word, emitter.integer(1)(0))


@operation(np.uint64)
def extract_bits(emitter: Emitter, word: Any, mask: Any) -> Any:
    """Return the bits of `word` that `mask` selects, packed at the low end."""
    if emitter.has_feature("bmi2"):
        return emitter.call_llvm("llvm.x86.bmi.pext.64", emitter.word, word, mask)
    return emitter.call_python(_extract_by_loop, word, mask)


def _extract_by_loop(word: np.uint64, mask: np.uint64) -> np.uint64:
    packed = np.uint64(0)
    word &= mask
    while word:
        packed |= ONE << np.uint64(popcount(mask & ~word & (word - ONE)))
        word &= word - ONE
    return packed


@operation(None)
def prefetch(emitter: Emitter, array: Any, index: Any) -> None:
    read, keep, data = map(emitter.int32, (0, 3, 1))
    emitter.call_llvm(
        "llvm.prefetch.p0", emitter.void, emitter.get_address(array, index, emitter.integer(8)), read, keep, data
    )


@operation(lambda address, length, scalar: scalar.instance_type[::1])
def view_array(emitter: Emitter, address: Any, length: Any, scalar: Any) -> Any:
    """Return an array view of `length` elements of type `scalar` at `address`.

    The caller must keep that memory alive.
    """
    return emitter.create_array(address, length)


@operation(lambda record: record)
def create_local_record(emitter: Emitter, record: Any) -> Any:
    """Return a zeroed record of the same type as `record`.

    LLVM keeps it in registers, so a kernel must not return it.
    """
    return emitter.allocate_record(record)


@operation(None)
def copy_record(emitter: Emitter, source: Any, target: Any) -> None:
    """Copy a record in a way that lets a local one stay in registers."""
    emitter.copy(source, target)
