"""Validates the arguments of `Result.recommend` and `Recommender.recommend`."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from fimjob.errors import InvalidInput
from fimjob.messages import format_list


def is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def require_basket(basket: object) -> None:
    if not is_collection(basket):
        raise InvalidInput(f"a basket is a list of items, such as ['milk'], not {basket!r:.60}")


def require_n(n: object) -> int:
    if not isinstance(n, Integral) or isinstance(n, bool) or int(n) < 1:
        raise InvalidInput(f"n must be a whole number that is at least 1, not {n!r}")
    return int(n)


def parse_group_values(group: Any, columns: list[str]) -> tuple[Any, ...]:
    """Return the value of `group` for each of the group `columns`. `group` is a scalar, a tuple or a dict."""
    if not columns:
        raise InvalidInput("these rules were not mined in groups, so `group` must not be set")
    if isinstance(group, dict):
        values = tuple(group[column] for column in columns if column in group)
    else:
        values = tuple(group) if isinstance(group, tuple | list) else () if group is None else (group,)
    if len(values) != len(columns):
        raise InvalidInput(f"these rules were mined in groups; set `group` to the basket's {format_list(columns)}")
    return values
