"""Recommends for one basket at a time from an in-memory index, with a latency suitable for a web service."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_texts
from fimjob.io.input.formatting import format_scalar
from fimjob.io.input.python.objects import encode_objects
from fimjob.io.input.values import normalize_text
from fimjob.io.output.schema import ResultSchema
from fimjob.io.output.stored.result_data import ResultData
from fimjob.kernels.compiler.jit import Bools, Int32s
from fimjob.kernels.recommend.match import match_basket
from fimjob.recommender.request import parse_group_values, require_basket, require_n
from fimjob.stages.recommend.index import RuleIndex
from fimjob.stages.recommend.input_rules import normalize_rules
from fimjob.stages.recommend.popular import build_popular_rules, require_popular_items
from fimjob.stages.recommend.ranking import iter_rules_with_costs, resolve_allow_repeats

# The capacity of each LRU cache: rules as Python objects, item ids and group indices.
_CACHE_SIZE = 1 << 17
_BUILTIN_BASKET_TYPES = {list, tuple, set, frozenset}


class Recommender:
    """An index of rules, from `Result.recommender`. Threads may share it, and it can be pickled."""

    def __init__(self, index: RuleIndex, allows_repeats: bool) -> None:
        self._index = index
        self._allows_repeats = allows_repeats
        self._tree = index.tree
        self._max_n = max(1, index.consequent_count)
        self._columns = dict(zip(index.rules.schema.names[:-1], index.rules.columns, strict=False))
        self._list_columns = [name for name, column in self._columns.items() if pa.types.is_list(column.type)]
        self._group_columns = ResultSchema(index.rules.schema.names).group_columns
        groups = zip(*(column.to_pylist() for column in index.groups), strict=True)
        self._group_indices = {tuple(map(str, group)): position for position, group in enumerate(groups)}
        self._ids = {str(item): position for position, item in enumerate(index.items.to_pylist())}
        self._get_id = functools.lru_cache(_CACHE_SIZE)(self._find_id)
        self._get_group_index = functools.lru_cache(_CACHE_SIZE, typed=True)(self._find_group)
        self._get_row = functools.lru_cache(_CACHE_SIZE)(self._read_row)
        # Each call pops a pair of buffers and then returns it, so that no two threads share one.
        self._buffers: list[tuple[Int32s, Bools]] = []
        # The first request should not wait for the kernel to load.
        match_basket(self._tree, np.zeros(1, np.int32), 0, 0, np.zeros(0, bool), 0, allows_repeats)

    @classmethod
    def from_rules(
        cls, rules: ResultData, by: str | None, fill_popular: bool, allow_repeats: bool | None
    ) -> Recommender:
        rules = normalize_rules(rules)
        if fill_popular:
            require_popular_items(rules)
        popular_rules = build_popular_rules(rules)
        batch = pa.concat_batches(list(iter_rules_with_costs(rules, by)) or [popular_rules[:0]])
        index = RuleIndex.from_rules(batch, popular_rules if fill_popular else None)
        return cls(index, resolve_allow_repeats(rules, allow_repeats))

    def recommend(self, basket: Iterable[Any], n: int = 5, *, group: Any = None) -> list[dict[str, Any]]:
        """Return the rules of the basket's top `n` consequents, best first, each as a dict of its columns.

        Rules that were mined in groups need the basket's `group`: a value, or a tuple or dict of several.
        """
        if type(basket) not in _BUILTIN_BASKET_TYPES:
            require_basket(basket)
        if type(n) is not int or n < 1:
            n = require_n(n)
        try:
            ids = list(map(self._get_id, basket))
            group_index = (
                self._get_group_index(*parse_group_values(group, self._group_columns))
                if self._group_columns or group is not None
                else 0
            )
        except TypeError as error:
            raise InvalidInput(f"an item or a group must be a single value, not a collection ({error})") from None
        size = len(ids)
        n = min(n, self._max_n)
        try:
            slots, in_basket = self._buffers.pop()
        except IndexError:
            slots = np.zeros(0, np.int32)
            in_basket = np.zeros(len(self._ids), bool)
        if len(slots) < size + n:
            slots = np.zeros(2 * (size + n), np.int32)
        slots[:size] = ids
        rank_count = match_basket(self._tree, slots, size, group_index, in_basket, n, self._allows_repeats)
        rows = [self._get_row(rank).copy() for rank in slots[size : size + rank_count].tolist()]
        self._buffers.append((slots, in_basket))
        # The caller may mutate the rows, so copy the cached lists too.
        for name in self._list_columns:
            for row in rows:
                row[name] = row[name].copy()
        if self._group_columns:
            for row in rows:
                if not row["antecedent"]:  # A fallback rule is shared by all groups.
                    row.update(zip(self._group_columns, parse_group_values(group, self._group_columns), strict=True))
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_recommender, (self._allows_repeats, *self._index.to_arrays())

    def _read_row(self, rank: int) -> dict[str, Any]:
        return {name: column[rank].as_py() for name, column in self._columns.items()}

    def _find_id(self, item: Any) -> int:
        """Return the id of `item`, or -1. Unknown text is looked up again after `normalize_text`."""
        text = _format_item(item)
        if text not in self._ids and not (text.isascii() and text.isprintable() and text == text.strip()):
            text = normalize_text(from_texts([text]))[0].as_py()
        return self._ids.get(text, -1)

    def _find_group(self, *values: Any) -> int:
        """Return the index of the group with `values`, or -1. Booleans are formatted as in an input column."""
        texts = (
            format_scalar(value) if isinstance(value, bool | np.bool_) else _format_item(value) for value in values
        )
        return self._group_indices.get(tuple(texts), -1)


def _format_item(value: Any) -> str:
    """Format `value` as the basket reader does. A missing value becomes the empty string."""
    if type(value) in (str, int):
        return str(value)
    coded = encode_objects([value], as_text=True)
    return str(coded.take_values(coded.codes)[0].as_py()) if coded.codes[0] >= 0 else ""


def _restore_recommender(allows_repeats: bool, *arrays: Any) -> Recommender:
    # Unpickled arrays may be read-only, which the kernel does not accept.
    return Recommender(RuleIndex.from_arrays(*map(np.array, arrays)), allows_repeats)
