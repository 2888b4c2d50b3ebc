"""The option `bins`, which says how a column of numbers is cut into ranges."""

import math
import re
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from fimjob.errors import InvalidInput

MAX_BINS = 1000


class Bins(NamedTuple):
    """Either `bin_count` equal-frequency bins, or explicit `cut_points`. With neither, each value is its own item."""

    column: str
    bin_count: int = 0
    cut_points: tuple[float, ...] = ()


def parse_bins(text: str) -> Bins:
    """Parse `age:5`, `age=18,35,65` or `age:none`."""
    match = re.fullmatch(r"\s*(.+?)\s*([:=])\s*([^:=]*?)\s*", text)
    column, sign, value = match.groups() if match else ("", "", "")
    if sign == ":" and value.lower() == "none":
        return Bins(column)
    with suppress(ValueError):
        if sign == ":" and 2 <= int(value) <= MAX_BINS:
            return Bins(column, bin_count=int(value))
        cuts = tuple(float(cut) for cut in value.split(","))
        if sign == "=" and all(a < b for a, b in pairwise((-math.inf, *cuts, math.inf))):
            return Bins(column, cut_points=cuts)
    raise InvalidInput(
        f"`bins` takes a column with a number of bins from 2 to {MAX_BINS} (age:5), with rising cut points "
        f"(age=18,35,65) or with no bins (age:none), not {text!r}"
    )
