"""A quick digest of FIMI text whose items are numbers. It ignores the order of rows, and of the items in a row."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.data.generators import compile_kernel
from fimjob.io.read_ahead import map_ahead


def digest_fimi(path: Path) -> tuple[int, str]:
    """Return the row count and the sum of the row hashes. A rule is `1 5 => 9 (3)` or `9 <- 1 5 (3)`."""
    rows = total = 0
    with path.open("rb") as file:
        texts = iter(lambda: file.read(4 << 20) + file.readline(), b"")
        for lines, hashes in map_ahead(lambda text: _hash_lines(np.frombuffer(text, np.uint8)), texts, 2):
            rows = rows + lines
            total = total + int(hashes)
    return rows, f"{total % 2**64:016x}"


@compile_kernel
def _hash_word(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return value ^ (value >> np.uint64(29))


@compile_kernel
def _hash_lines(text: NDArray[np.uint8]) -> tuple[int, np.uint64]:
    zero = np.uint64(0)
    lines = 0
    reverse = False
    total = number = left = side = zero
    for byte in text:
        # Digits and spaces alternate unpredictably, so they are told apart by arithmetic and not by branches.
        # Each digit counts one more than its value, so that only the lack of a number is zero.
        digit = np.uint64(byte) - np.uint64(ord("0"))
        side += _hash_word(number) * np.uint64(byte == ord(" "))
        last = number
        number = (number * np.uint64(11) + digit + np.uint64(1)) * np.uint64(digit < np.uint64(10))
        if byte == ord(")"):
            antecedent, consequent = (side, left) if reverse else (left, side)
            total += _hash_word(_hash_word(_hash_word(antecedent) + consequent) + last)
            left = zero
            side = zero
            reverse = False
            lines = lines + 1
        elif byte == ord(">") or byte == ord("<"):
            left = side
            side = zero
            reverse = byte == ord("<")
    return lines, total
