"""SIMD operations, which LLVM maps to the registers of any CPU. Only kernels can call them.

Each takes arrays, then offsets and other integers. It reads and writes a full vector, so arrays need padding at their
end; NUMBA_BOUNDSCHECK=1 checks that.
"""

from typing import Any

import numpy as np

from fimjob.kernels.compiler.jit import operation
lazy from fimjob.kernels.compiler.emitter import Emitter

VECTOR_WORDS = 8  # 64-bit words per vector
VECTOR_ITEMS = 16  # items per vector
VECTOR_BYTES = 32  # bytes of text per vector
TILE_SIZE = 32  # bitsets that are intersected with one other at once


def _emit_intersection(emitter: Emitter, bits: Any, target: Any, left: Any, right: Any, width: Any) -> Any:
    vector = emitter.vector(emitter.word, VECTOR_WORDS)

    def emit_term(index: Any) -> Any:
        offset = emitter.mul(index, emitter.word(VECTOR_WORDS))
        common_bits = emitter.and_(
            emitter.read(bits, emitter.add(left, offset), VECTOR_WORDS),
            emitter.read(bits, emitter.add(right, offset), VECTOR_WORDS),
        )
        if target is not None:
            emitter.write(bits, emitter.add(target, offset), common_bits)
        return emitter.count_lane_bits(common_bits)

    return emitter.call_llvm(
        f"llvm.vector.reduce.add.v{VECTOR_WORDS}i64",
        emitter.word,
        emitter.sum_terms(vector, emitter.udiv(width, emitter.word(VECTOR_WORDS)), emit_term),
    )


@operation(np.int64)
def and_vectors(emitter: Emitter, bits: Any, target: Any, left: Any, right: Any, width: Any) -> Any:
    """Store the AND of two bitsets whose `width` is a multiple of the vector size, and return its population count."""
    return _emit_intersection(emitter, bits, target, left, right, width)


@operation(np.int64)
def count_vectors(emitter: Emitter, bits: Any, left: Any, right: Any, width: Any) -> Any:
    """Return the population count of the AND of two bitsets whose `width` is a multiple of the vector size."""
    return _emit_intersection(emitter, bits, None, left, right, width)


@operation(np.int64)
def count_tile(
    emitter: Emitter, bits: Any, counters: Any, row: Any, tile: Any, width: Any, target: Any, lanes: Any
) -> Any:
    """Add to `lanes` counters the bits that one bitset shares with each bitset of a tile (see `BitBlock`)."""
    vector = emitter.vector(emitter.word, TILE_SIZE)

    def emit_term(index: Any) -> Any:
        offset = emitter.mul(index, emitter.word(TILE_SIZE))
        word = emitter.broadcast(emitter.read_element(bits, emitter.add(row, offset)), vector)
        return emitter.count_lane_bits(emitter.and_(word, emitter.read(bits, emitter.add(tile, offset), TILE_SIZE)))

    before = emitter.read(counters, target, TILE_SIZE)
    after = emitter.add(before, emitter.trunc(emitter.sum_terms(vector, width, emit_term), before.type))
    lane_mask = emitter.icmp_signed("<", before.type(list(range(TILE_SIZE))), emitter.broadcast(lanes, before.type))
    return emitter.write(counters, target, emitter.select(lane_mask, after, before))


@operation(np.uint64)
def mask_greater_equal(emitter: Emitter, values: Any, start: Any, threshold: Any) -> Any:
    """Return a bit for each of the 64 values from `start` on, set if the value is at least `threshold`."""
    return emitter.compare_greater_equal(emitter.read(values, start, 64), threshold)


def count_set_bits(emitter: Emitter, bits: Any, positions: Any, start: Any, count: Any) -> Any:
    """Emit a byte for each bit that counts the words `bits[start + positions[i]]`, i < `count`, that have it set."""
    vector = emitter.vector(emitter.integer(8), 64)

    def emit_term(index: Any) -> Any:
        position = emitter.sext(emitter.read_element(positions, index), emitter.word)
        word = emitter.read(bits, emitter.add(start, position), 1)
        return emitter.zext(emitter.bitcast(word, emitter.vector(emitter.integer(1), 64)), vector)

    return emitter.sum_terms(vector, count, emit_term)


@operation(np.int64)
def rank_items(emitter: Emitter, items: Any, ranks: Any, start: Any, size: Any) -> Any:
    """For a vector of the items from `start` on, store how many of the first `size` items are smaller."""
    vector = emitter.read(items, start, VECTOR_ITEMS)

    def emit_term(index: Any) -> Any:
        other = emitter.broadcast(emitter.read_element(items, index), vector.type)
        return emitter.zext(emitter.icmp_signed("<", other, vector), vector.type)

    return emitter.write(ranks, start, emitter.sum_terms(vector.type, size, emit_term))


@operation(np.int64)
def fill_vector(emitter: Emitter, target: Any, position: Any, value: Any) -> Any:
    """Write a vector of copies of `value`."""
    return emitter.write(target, position, emitter.broadcast(value, emitter.vector(target.element, VECTOR_ITEMS)))


@operation(np.int64)
def find_item(emitter: Emitter, items: Any, start: Any, item: Any) -> Any:
    """Return the first index of `item` in the vector of items from `start` on, which must contain it."""
    vector = emitter.read(items, start, VECTOR_ITEMS)
    lanes = emitter.icmp_signed("==", vector, emitter.broadcast(item, vector.type))
    mask = emitter.zext(emitter.bitcast(lanes, emitter.integer(VECTOR_ITEMS)), emitter.word)
    return emitter.cttz(mask, emitter.integer(1)(0))


@operation(np.int64)
def copy_without(emitter: Emitter, source: Any, target: Any, start: Any, position: Any, item: Any) -> Any:
    """Copy a vector of ascending items, with those after `item` moved down to replace it."""
    current = emitter.read(source, start, VECTOR_ITEMS)
    after = emitter.read(source, emitter.add(start, emitter.word(1)), VECTOR_ITEMS)
    return emitter.write(
        target,
        position,
        emitter.select(emitter.icmp_signed("<", current, emitter.broadcast(item, current.type)), current, after),
    )


@operation(np.int64)
def insert_item(emitter: Emitter, items: Any, start: Any, position: Any, item: Any) -> Any:
    """Copy a vector of ascending items to `position`, with `item` inserted and the larger ones shifted up."""
    current = emitter.read(items, start, VECTOR_ITEMS)
    # A second load, one lane lower, would stall until a recent store of this vector reached the cache.
    previous = emitter.broadcast(emitter.read_element(items, emitter.sub(start, emitter.word(1))), current.type)
    before = emitter.shuffle_vector(current, previous, current.type([VECTOR_ITEMS, *range(VECTOR_ITEMS - 1)]))
    shifted = emitter.call_llvm(
        f"llvm.smax.v{VECTOR_ITEMS}i32", current.type, before, emitter.broadcast(item, current.type)
    )
    return emitter.write(
        items, position, emitter.call_llvm(f"llvm.smin.v{VECTOR_ITEMS}i32", current.type, current, shifted)
    )


@operation(np.int64)
def copy_items(emitter: Emitter, source: Any, target: Any, start: Any, position: Any) -> Any:
    """Copy a vector of items."""
    return emitter.write(target, position, emitter.read(source, start, VECTOR_ITEMS))


@operation(np.int64)
def copy_bytes(emitter: Emitter, source: Any, target: Any, start: Any, position: Any) -> Any:
    """Copy a vector of text."""
    return emitter.write(target, position, emitter.read(source, start, VECTOR_BYTES))
