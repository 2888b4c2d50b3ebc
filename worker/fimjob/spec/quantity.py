"""Quantities of memory and CPU, in Kubernetes notation."""

import re
from decimal import Decimal

from fimjob.errors import InvalidInput

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_MEMORY = re.compile(rf"{_NUMBER}(?:(e\d{{1,2}})| ?([kmgtp])(i?)b?)?", re.IGNORECASE)
_CPU = re.compile(rf"{_NUMBER}(m?)")


def parse_memory(quantity: str | int) -> int:
    """The bytes in "512Mi", "1.5Gi", "2G" or a plain number."""
    match = _MEMORY.fullmatch(str(quantity).strip())
    # To Kubernetes, "512m" is half a byte.
    if not match or not float(match[1]) or match[0].endswith("m"):
        raise InvalidInput(f"`memory` must be an amount such as 512Mi or 4Gi, not {quantity!r}")
    number, exponent, unit, binary = match.groups()
    scale = (1024 if binary else 1000) ** ("kmgtp".index(unit.lower()) + 1) if unit else 1
    return int(Decimal(number + (exponent or "")) * scale)


def parse_cpu(quantity: str | float) -> float:
    """The cores in "500m" or a plain number."""
    match = _CPU.fullmatch(str(quantity).strip())
    if not match or not float(match[1]):
        raise InvalidInput(f"`cpu` must be a number of cores such as 2 or 500m, not {quantity!r}")
    return float(match[1]) / (1000 if match[2] else 1)
