"""Counts the items of baskets. Basket b holds `codes[offsets[b]:offsets[b + 1]]`, where -1 stands for no item."""

from fimjob.kernels.common.bits import at, prefetch
from fimjob.kernels.compiler.jit import Bools, Bytes, Const, Int32s, kernel

# With millions of codes, a count is rarely in the CPU cache.
_PREFETCH_DISTANCE = 256


@kernel
def count_codes(codes: Const[Int32s], counts: Int32s) -> None:
    """Increment the count of each code. No code is -1."""
    for position in range(len(codes)):
        if position + _PREFETCH_DISTANCE < len(codes):
            prefetch(counts, codes[at(position + _PREFETCH_DISTANCE)])
        counts[at(codes[at(position)])] += 1


@kernel
def count_in_bytes(codes: Const[Int32s], counts: Bytes, overflowed_codes: Int32s) -> int:
    """Count in 8-bit counters.

    List a code in `overflowed_codes` each time its counter wraps; return that list's size.
    """
    size = 0
    for position in range(len(codes)):
        prefetch(counts, codes[at(min(position + _PREFETCH_DISTANCE, len(codes) - 1))])
        code = codes[at(position)]
        counts[at(code)] += 1
        if not counts[at(code)]:
            overflowed_codes[at(size)] = code
            size += 1
    return size


@kernel
def has_ascending_codes(offsets: Const[Int32s], codes: Const[Int32s]) -> bool:
    """Return whether each basket's codes are non-negative and strictly ascending, which proves that it has no
    duplicate.

    A branch-free loop counts all descents, and those at basket boundaries are then subtracted.
    """
    descent_count = 0
    for position in range(1, len(codes)):
        descent_count += int(codes[at(position)] <= codes[at(position - 1)])
    for basket in range(1, len(offsets)):
        start = offsets[at(basket - 1)]
        if start < offsets[at(basket)]:
            if codes[at(start)] < 0:
                return False
            if start:
                descent_count -= int(codes[at(start)] <= codes[at(start - 1)])
    return descent_count == 0


@kernel
def deduplicate_baskets(
    offsets: Const[Int32s], codes: Const[Int32s], max_size: int, seen: Bools, new_offsets: Int32s, new_codes: Int32s
) -> int:
    """Copy the baskets without duplicates and -1, skipping those with over `max_size` items. Return the number copied.

    `seen` is false for each code, before and after.
    """
    basket_count = end = 0
    new_offsets[0] = 0
    for basket in range(1, len(offsets)):
        start = end
        for position in range(offsets[at(basket - 1)], offsets[at(basket)]):
            code = codes[at(position)]
            if code >= 0 and not seen[at(code)]:
                seen[at(code)] = True
                new_codes[at(end)] = code
                end += 1
        for position in range(start, end):
            seen[at(new_codes[at(position)])] = False
        if end - start > max_size:
            end = start
        else:
            basket_count += 1
            new_offsets[at(basket_count)] = end
    return basket_count
