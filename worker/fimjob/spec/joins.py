"""The option `join`, parsed from text such as "people.csv on household_id = id"."""

import re
from typing import NamedTuple

from fimjob.errors import InvalidInput


class JoinClause(NamedTuple):
    """A table's `path` and its `table_key`, which equals the `input_key`. Without keys, they are to be inferred."""

    path: str
    input_key: str | None = None
    table_key: str | None = None


def parse_join(text: str) -> JoinClause:
    """Parse `path`, `path on column` or `path on column = column`. The last " on " ends the path."""
    match = re.fullmatch(r"(.*)\s(?:on|ON)\s(.*)", text)
    if not (path := match[1].strip() if match else text):
        raise InvalidInput(f"`join` takes the path of a table, as in 'orders.csv on order_id', not {text!r}")
    return parse_join_keys(path, match[2]) if match else JoinClause(path)


def parse_join_keys(path: str, text: str) -> JoinClause:
    """Parse `column` or `column = column`."""
    keys = [key.strip() for key in text.split("=")]
    if len(keys) > 2 or not all(keys):
        raise InvalidInput(f"the key of `join` is one column, or two as in 'household_id = id', not {text!r}")
    return JoinClause(path, keys[0], keys[-1])
