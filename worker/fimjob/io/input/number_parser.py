"""The one parser for numbers in text, shared by conditions, `value_column`, bins, one-hot cells and input rows.

A cell is parsed by itself, with a currency sign, grouped thousands, a decimal comma and an accounting sign. Only
`1,234` and `1.234` have two meanings. A `NumberParser` reads them with one decimal separator for the entire column and
records what the cells show, so that `validate_number_formats` can reject a column that contradicts it anywhere.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_indices, from_numpy, from_texts, take, to_numpy
from fimjob.io.input.column_ref import ColumnRef, ColumnSource
from fimjob.io.input.input_statistics import InputStatistics

_PLAIN_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?|inf)$"
_AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACES = r" \x{a0}\x{2009}\x{202f}"
_CURRENCY = r"(?:[A-Z]{1,3}\$|\p{Sc})"
_DISPLAYED_NUMBER = f"[{_SPACES}]*".join(
    [
        rf"^(?P<outer_left>[-+−(]?)[{_SPACES}]*(?P<left_currency>{_CURRENCY}?)",
        r"(?P<left>[-+−(]?)",
        rf"(?P<digits>(?:\d[\d.,'’{_SPACES}]*)?\d|[.,]\d+)",
        r"(?P<right>[-−)]?)",
        rf"(?P<right_currency>{_CURRENCY}?)",
        r"(?P<outer_right>[-−)]?)$",
    ]
)
_NUMBER_LIKE = (
    r"^[-+−(]?(\p{Sc} ?-?\d[\d.,' ]*|\d[\d.,' ]*[\p{Sc}%]|\d{1,3}([.,' \x{202f}]\d{3})+([.,]\d+)?)\)?$"
    r"|^−\d[\d.,]*$|^\(\d[\d.,]*\)$|^\d[\d.,]*-$"
)
# The signs that may surround the digits, which are written as #.
_POSITIVE_SIGNS = ("#", "+#")
_NEGATIVE_SIGNS = ("-#", "−#", "#-", "#−", "(#)")
_OTHER_SEPARATOR = {".": ",", ",": "."}
# The keys of `InputStatistics.number_formats`, and their prefixes. A separator that a cell shows is its own key.
_ASSUMED = "assumed "
_SAMPLED = "sampled"
_UNRESOLVED = "unresolved"
_CURRENCY_KEY = "currency "

type _Mask = NDArray[np.bool_]


class _ParsedNumbers(NamedTuple):
    """`numbers` as `normalize_numbers` returns them, and masks of the cells that show each separator or neither."""

    numbers: pa.Array
    masks_by_separator: dict[str, _Mask]
    is_ambiguous: _Mask
    cell_by_currency: dict[str, str]


class NumberFormat(NamedTuple):
    """How one input's ambiguous numbers are read: as a sample of their column shows, or else by `decimal_separator`.

    If neither decides, `1.234` is a plain number unless the input `is_localized`, and any other stays ambiguous.
    """

    decimal_separator: str | None = None
    sampled_separators: Mapping[str, str] = {}
    is_localized: bool = False


class NumberParsers(NamedTuple):
    """Creates the parsers of one task, which record the formats that they see in `statistics`."""

    number_format: NumberFormat
    statistics: InputStatistics

    def create(self, option: str, column: object) -> NumberParser:
        return NumberParser(self.number_format, self.statistics, option, str(column))

    def create_for_column(self, option: str, ref: ColumnRef) -> NumberParser | None:
        """Return None for a computed column, whose text is always plain."""
        return None if ref.source is ColumnSource.COMPUTED else self.create(option, ref.name)

    def merge_currencies(self, expression: ColumnRef) -> None:
        """Record the currencies that the operands of `expression` have shown as those of the expression itself."""
        names = {str(leaf.name) for leaf in expression.iter_leaves()}
        formats = self.statistics.number_formats
        for (option, column, key), cell in list(formats.items()):
            if not option and column in names and key.startswith(_CURRENCY_KEY):
                formats.setdefault(("", str(expression.name), key), cell)


class NumberParser:
    """Parses the `column` that `option` names. `option` is empty for an operand of an expression."""

    def __init__(self, number_format: NumberFormat, statistics: InputStatistics, option: str, column: str) -> None:
        self._is_localized = number_format.is_localized
        self._formats = statistics.number_formats
        self._key = option, column
        self._sampled_separator = number_format.sampled_separators.get(column)
        self.decimal_separator = self._sampled_separator or number_format.decimal_separator

    def normalize_numbers(self, texts: pa.Array) -> pa.Array:
        separator = self.decimal_separator or "."
        parsed = _parse_numbers(texts, separator)
        masks = parsed.masks_by_separator | {_ASSUMED + separator: parsed.is_ambiguous}
        if self._sampled_separator and parsed.is_ambiguous.any():
            masks[_SAMPLED] = parsed.is_ambiguous
        if not self.decimal_separator and parsed.is_ambiguous.any():
            masks[_UNRESOLVED] = parsed.is_ambiguous & (self._is_localized | ~_match_regex(texts, _PLAIN_NUMBER))
        cells = {key: texts[int(mask.argmax())].as_py() for key, mask in masks.items() if mask.any()}
        for key, cell in (cells | parsed.cell_by_currency).items():
            self._formats.setdefault((*self._key, key), cell)
        return parsed.numbers

    def record_currencies(self, literals: Sequence[str]) -> None:
        """Count the currencies of the values that the column is compared with among its own."""
        for key, literal in _parse_numbers(from_texts(literals), ".").cell_by_currency.items():
            self._formats.setdefault((*self._key, key), literal)


def normalize_numbers(texts: pa.Array, decimal_separator: str | None = None) -> pa.Array:
    """Rewrite each number in the syntax that `Decimal` and Arrow's cast to float accept. Other text becomes null.

    Without `decimal_separator`, `1.234` is a plain number and any other ambiguous number becomes null.
    """
    numbers, _, is_ambiguous, _ = _parse_numbers(texts, decimal_separator or ".")
    if decimal_separator or not is_ambiguous.any():
        return numbers
    return numbers.take(from_numpy(np.arange(len(texts)), ~is_ambiguous | _match_regex(texts, _PLAIN_NUMBER)))


def parse_floats(column: pa.Array, parser: NumberParser | None = None) -> NDArray[np.float64]:
    """Convert a text or numeric column to float64, with NaN for null and for non-numeric text."""
    if column.type == pa.string():
        column = parser.normalize_numbers(column) if parser else normalize_numbers(column)
    return to_numpy(column.cast(pa.float64(), safe=False), null=np.nan)


def find_decimal_separators(names: Sequence[object], rows: Iterable[Sequence[str]]) -> dict[str, str]:
    """Return the decimal separator of each column whose cells in `rows` show exactly one."""
    cells = [
        (str(name), cell) for row in rows for name, cell in zip(names, row, strict=False) if "," in cell or "." in cell
    ]
    masks = _parse_numbers(from_texts([cell for _, cell in cells]), ".").masks_by_separator if cells else {}
    columns = {separator: {cells[row][0] for row in np.flatnonzero(mask)} for separator, mask in masks.items()}
    return {
        name: separator
        for separator in columns
        for name in sorted(columns[separator] - columns[_OTHER_SEPARATOR[separator]])
    }


def validate_number_formats(statistics: InputStatistics, is_used: Callable[[str, str], bool]) -> None:
    """Reject two currencies or an ambiguous number in each (option, column) that `is_used` as numbers."""
    cells_by_column = defaultdict[tuple[str, str], dict[str, str]](dict)
    for (option, column, key), cell in sorted(statistics.number_formats.items()):
        if is_used(option, column):
            cells_by_column[option, column][key] = cell
    for (option, column), cells in cells_by_column.items():
        prefix = f"`{option}`: {column!r} holds" if option else f"the operand {column!r} holds"
        currency_cells = [cell for key, cell in cells.items() if key.startswith(_CURRENCY_KEY)]
        if len(currency_cells) > 1:
            raise InvalidInput(
                f"{prefix} or is compared with two currencies, in {currency_cells[0]!r} and "
                f"{currency_cells[1]!r}; convert them to one, or keep the rows of one with `where` on another column"
            )
        for assumed, other in _OTHER_SEPARATOR.items():
            if (cell := cells.get(_ASSUMED + assumed, "")) and other in cells:
                is_mixed = assumed in cells or _SAMPLED in cells
                hint = "save the column in one format" if is_mixed else f"set `decimal_separator={other}`"
                raise InvalidInput(
                    f"{prefix} {cell!r}, which was read with the decimal separator {assumed!r}, and {cells[other]!r}, "
                    f"which has {other!r}; {hint}"
                )
        if (cell := cells.get(_UNRESOLVED, "")) and "." not in cells:
            raise InvalidInput(
                f"{prefix} {cell!r}, whose separator may mark decimals or thousands; set `decimal_separator=.` if "
                "the input writes one half as 0.5, or `decimal_separator=,` if as 0,5"
            )


def is_formatted_number(texts: pa.Array) -> _Mask:
    """Mask of the texts that resemble a number, but that `normalize_numbers` rejects, such as `20%` or `$1,23,4`."""
    resembles_number = _match_regex(texts, _NUMBER_LIKE)
    return (
        resembles_number & to_numpy(normalize_numbers(texts).is_null()) if resembles_number.any() else resembles_number
    )


def format_number_hint(invalid_texts: Sequence[str]) -> str:
    """Describe how to fix cells that are not numbers.

    Text with a digit may be a real value, which `missing` would silently drop, so that option is not suggested.
    """
    if any(map(str.isdigit, "".join(invalid_texts))):
        return "save it as a number such as 1234.5, -$1,234.50 or 1.234,50 €, without any other unit"
    return f"if it denotes a missing value, set {' '.join(f'`missing={text}`' for text in invalid_texts)}"


def _parse_numbers(texts: pa.Array, decimal_separator: str) -> _ParsedNumbers:
    """Parse `texts`, with `decimal_separator` for the ambiguous ones. Plain numbers skip the slower full syntax."""
    is_plain = _match_regex(texts, _PLAIN_NUMBER) & ~_match_regex(texts, _AMBIGUOUS_NUMBER)
    numbers = pc.utf8_ltrim(texts, "+")
    indices = np.where(is_plain, np.arange(len(texts)), -1)
    masks = {".": is_plain & to_numpy(pc.match_substring(texts, ".")), ",": np.zeros(len(texts), bool)}
    is_ambiguous = np.zeros(len(texts), bool)
    cell_by_currency = {}
    rows = np.flatnonzero(~is_plain & to_numpy(texts.is_valid()))
    if len(rows) and len(rows := rows[_match_regex(take(texts, rows), _DISPLAYED_NUMBER)]):
        outer_left, left_currency, left, digits, right, right_currency, outer_right = pc.extract_regex(
            take(texts, rows), _DISPLAYED_NUMBER
        ).flatten()
        signs = _concatenate_texts(outer_left, left, from_texts(["#"])[0], right, outer_right)
        is_negative = to_numpy(pc.is_in(signs, from_texts(_NEGATIVE_SIGNS)))
        is_valid = is_negative | to_numpy(pc.is_in(signs, from_texts(_POSITIVE_SIGNS)))
        is_valid &= (to_numpy(pc.binary_length(left_currency)) == 0) | (to_numpy(pc.binary_length(right_currency)) == 0)
        fits = {separator: is_valid & _match_regex(digits, _build_digits_pattern(separator)) for separator in masks}
        for separator, other in _OTHER_SEPARATOR.items():
            masks[separator][rows] = fits[separator] & ~fits[other]
        is_valid = fits["."] | fits[","]
        is_ambiguous[rows] = is_valid & _match_regex(digits, _AMBIGUOUS_NUMBER)
        has_comma = fits[","] & (~fits["."] | (decimal_separator == ","))
        magnitudes = pc.if_else(
            from_numpy(has_comma),
            pc.replace_substring(pc.replace_substring_regex(digits, r"[^\d,]", ""), ",", "."),
            pc.replace_substring_regex(digits, r"[^\d.]", ""),
        )
        signed = _concatenate_texts(take(from_texts(["", "-"]), is_negative.astype(np.int32)), magnitudes)
        numbers = pa.concat_arrays([numbers, signed])
        indices[rows[is_valid]] = len(texts) + np.flatnonzero(is_valid)
        currencies = take(_concatenate_texts(left_currency, right_currency), is_valid)
        for currency in filter(None, currencies.unique().to_pylist()):
            row = rows[is_valid][to_numpy(pc.is_in(currencies, from_texts([currency]))).argmax()]
            cell_by_currency[_CURRENCY_KEY + currency] = texts[int(row)].as_py()
    return _ParsedNumbers(numbers.take(from_indices(indices)), masks, is_ambiguous, cell_by_currency)


def _build_digits_pattern(decimal_separator: str) -> str:
    """Match digits with one kind of group separator, in threes or, as in India, in twos before the last three."""
    group_separators = (f"[{_OTHER_SEPARATOR[decimal_separator]}]", "['’]", f"[{_SPACES}]")
    integers = [r"\d*", *(rf"[1-9]\d{{0,2}}({separator}\d{{3}})+" for separator in group_separators)]
    if decimal_separator == ".":
        integers.append(r"[1-9]\d?(,\d\d)+,\d{3}")
    return rf"^({'|'.join(integers)})([{decimal_separator}]\d+)?$"


def _concatenate_texts(*columns: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*columns, from_texts([""])[0])


def _match_regex(texts: pa.Array, pattern: str) -> _Mask:
    return to_numpy(pc.match_substring_regex(texts, pattern))
