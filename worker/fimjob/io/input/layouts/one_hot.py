"""The one-hot layout: one basket a row, and one column for each item."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_texts, take, to_numpy
from fimjob.io.input.detection.shape import BOOLEAN_VALUES
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.number_parser import parse_floats
from fimjob.io.input.python.objects import encode_objects
from fimjob.io.input.raw_block import RawBlock, group_by_basket
from fimjob.io.input.values import TEXT, EncodedItems, decode_column, normalize_text, to_canonical
from fimjob.messages import format_list

_PRESENCE_BY_TOKEN = {**BOOLEAN_VALUES, "nan": False, "na": False, "null": False, "-": False}


def encode_column_names(names: Sequence[Any], has_typed_names: bool) -> EncodedItems:
    """Return each one-hot column's item. Names may be parsed as integers unless `has_typed_names`."""
    items = encode_objects([int(name) if isinstance(name, Integral) else str(name) for name in names], as_text=True)
    return items if has_typed_names else items.try_cast_to_integers()


def from_one_hot(
    columns: Sequence[pa.Array],
    names: Sequence[Any],
    items: EncodedItems,
    present: str | None,
    statistics: InputStatistics,
) -> RawBlock:
    """Return one basket per row. If set, `present` replaces the default true values."""
    if len({column.type for column in columns}) == 1 and not pa.types.is_dictionary(columns[0].type):
        cells = _compute_presence(pa.concat_arrays(list(columns)), names, present, statistics).reshape(len(columns), -1)
    else:
        named = zip(columns, names, strict=True)
        cells = np.stack([_compute_presence(column, [name], present, statistics) for column, name in named])
    return from_matrix(cells.T, items)


def from_matrix(cells: NDArray[Any], items: EncodedItems) -> RawBlock:
    """Return one basket per row, of the columns whose value is positive. `cells` is scanned in memory order."""
    present = cells if cells.dtype == bool else cells > 0
    if abs(present.strides[0]) >= abs(present.strides[1]):
        rows, columns = np.divmod(np.flatnonzero(present), present.shape[1])
    else:
        columns, rows = np.divmod(np.flatnonzero(present.T), len(present))
    return group_by_basket(rows.astype(np.int32), len(present), items._replace(codes=items.codes.take(columns)))


def validate_absent_values(present: object, absent: set[str]) -> None:
    """Allow at most one value other than `present`, because any further value would be ambiguous."""
    if len(absent) > 1:
        raise InvalidInput(
            f"beside {present!r}, the one-hot columns hold {format_list(sorted(absent))}; only one can mean absent. "
            "Name the others in `missing`, or leave their columns out with `ignore_columns`"
        )


def _compute_presence(
    cells: pa.Array, names: Sequence[Any], present: str | None, statistics: InputStatistics
) -> NDArray[np.bool_]:
    """Return whether each cell means present. `cells` is the concatenation of the columns `names`."""
    data_type = cells.type
    if present is None and (
        pa.types.is_boolean(data_type) or pa.types.is_integer(data_type) or pa.types.is_floating(data_type)
    ):
        return to_numpy(cells) > 0
    coded = (cells if data_type == pa.string() else to_canonical(decode_column(cells)).cast(TEXT)).dictionary_encode()
    codes = to_numpy(coded.indices, null=-1)
    tokens = pc.utf8_lower(normalize_text(coded.dictionary))
    is_non_empty = to_numpy(pc.binary_length(tokens)) > 0
    if present is None:
        is_present = _parse_presence(tokens, codes, names)
    else:
        is_present = to_numpy(pc.is_in(tokens, pc.utf8_lower(normalize_text(from_texts([present])))))
        statistics.absent_values.update(take(tokens, is_non_empty & ~is_present)[:9].to_pylist())
        validate_absent_values(present, statistics.absent_values)
    counts = np.bincount(codes + 1, minlength=len(tokens) + 1)
    statistics.absent_cells += int(counts[1:][is_non_empty & ~is_present].sum())
    statistics.empty_cells += int(counts[0] + counts[1:][~is_non_empty].sum())
    return np.append(is_present, False).take(codes)


def _parse_presence(tokens: pa.Array, codes: NDArray[Any], names: Sequence[Any]) -> NDArray[np.bool_]:
    """Return whether each token is a true value or a positive number."""
    token_indices = to_numpy(pc.index_in(tokens, from_texts(list(_PRESENCE_BY_TOKEN))), null=-1)
    # Only the sign matters, which is the same for either meaning of a separator.
    numbers = parse_floats(pc.replace_substring_regex(tokens, "[.,]", ""))
    if len(invalid_codes := np.flatnonzero((token_indices < 0) & np.isnan(numbers))):
        columns = np.isin(codes.reshape(len(names), -1), invalid_codes).any(axis=1)
        name = names[int(columns.argmax())]
        values = take(tokens, invalid_codes[:3]).to_pylist()
        hints = [f"if {value!r} means present, set `present={value}`" for value in values if len(values) < 3]
        hints += [f"if it is no item, set `ignore_columns={name}`"] if columns.sum() == 1 else []
        raise InvalidInput(
            f"the one-hot column {name!r} holds {values[0]!r}, which is neither true, false nor a number; "
            + ("; ".join(hints) or "set `present` to the value that means present, or `layout=attributes`")
        )
    is_present: NDArray[np.bool_] = np.array([*_PRESENCE_BY_TOKEN.values(), False]).take(token_indices) | (numbers > 0)
    return is_present
