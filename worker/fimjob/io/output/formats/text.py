"""How rows look as CSV, JSON Lines and FIMI text."""

import json
import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from fimjob.io.arrow import from_numpy, from_texts, to_numpy
from fimjob.io.output.columns import to_string_scalar
from fimjob.io.output.formats.lines import ColumnStyle, LineFormat, concat_texts
from fimjob.io.output.formats.syntax import ARROW, FORMULA, JSON_INFINITY
from fimjob.io.output.schema import ITEM_COLUMNS

_CONTROL = r"[\x00-\x1f\x7f-\x9f]"
_CONTROL_BUT_SPACE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
# An item that matches must be quoted, or a FIMI reader would take it for a separator, the count or the arrow.
_NEEDS_FIMI_QUOTES = rf'^$|^\(|^{ARROW}$|[\pZ"]|{_CONTROL}'


def create_line_format(suffix: str, schema: pa.Schema, *, escape_formulas: bool) -> LineFormat:
    """The format of a text file with this `suffix`, or of standard output if `suffix` is "pipe"."""
    if suffix in (".csv", "pipe"):
        return create_csv_format(schema, printable=suffix == "pipe", escape_formulas=escape_formulas)
    return create_json_format(schema) if suffix == ".jsonl" else create_fimi_format(schema)


def create_csv_format(schema: pa.Schema, *, printable: bool = False, escape_formulas: bool = True) -> LineFormat:
    """Create the CSV format for `schema`, in which a list is a JSON array.

    With `escape_formulas`, text that a spreadsheet would evaluate is prefixed with an apostrophe.
    With `printable`, plain text has its control characters escaped, as the text in a list always has.
    """

    def quote(text: pa.Array) -> pa.Array:
        if escape_formulas:
            text = pc.replace_substring_regex(text, f"^({FORMULA})", r"'\1", max_replacements=1)
        return concat_texts('"', _escape_csv_quotes(_escape(text, _CONTROL_BUT_SPACE) if printable else text), '"')

    styles = [
        ColumnStyle(field.name, _create_formatter(lambda text: _escape_csv_quotes(_to_json_string(text))), '"[', ']"')
        if pa.types.is_list(field.type)
        else ColumnStyle(field.name, _create_formatter(quote), null="")
        for field in schema
    ]
    # A group's column has the name that the user's data gave it.
    names = [name if name.isidentifier() else quote(from_texts([name]))[0].as_py() for name in schema.names]
    return LineFormat(styles, "", ",", "\n", header=f"{','.join(names)}\n")


def create_json_format(schema: pa.Schema) -> LineFormat:
    """Create the JSON Lines format: one object per row."""

    def format_values(values: pa.Array) -> pa.Array:
        if pa.types.is_floating(values.type):
            values = from_numpy(to_numpy(values).clip(-JSON_INFINITY, JSON_INFINITY), to_numpy(values.is_valid()))
        return _create_formatter(_to_json_string)(values)

    styles = []
    for field in schema:
        opening, closing = ("[", "]") if pa.types.is_list(field.type) else ("", "")
        styles.append(ColumnStyle(field.name, format_values, f"{json.dumps(field.name)}:{opening}", closing))
    return LineFormat(styles, "{", ",", "}\n")


def create_fimi_format(schema: pa.Schema) -> LineFormat:
    """Create the FIMI format: `1 5 9 (120)`, or `1 5 => 9 (120)` for a rule. An ambiguous item is a JSON string."""

    def quote(text: pa.Array) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(text, _NEEDS_FIMI_QUOTES), _to_json_string(text), text)

    items = [
        ColumnStyle(
            name, _create_formatter(quote), after=f" {ARROW}" if name == "antecedent" else "", item_separator=" "
        )
        for name in schema.names
        if name in ITEM_COLUMNS
    ]
    return LineFormat([*items, ColumnStyle("count", _create_formatter(quote), "(", ")")], "", " ", "\n")


def _create_formatter(quote: Callable[[pa.Array], pa.Array]) -> Callable[[pa.Array], pa.Array]:
    """Return a function that casts values to strings and applies `quote` to non-numeric ones."""

    def format_values(values: pa.Array) -> pa.Array:
        texts = values.cast(pa.string())
        if pa.types.is_floating(values.type):
            # A reader that infers types from the first rows would take a column that starts with 1 for integers.
            is_integral = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
            return concat_texts(texts, pc.if_else(is_integral, to_string_scalar(".0"), to_string_scalar("")))
        return texts if pa.types.is_integer(values.type) or pa.types.is_decimal(values.type) else quote(texts)

    return format_values


def _to_json_string(text: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"')
    return concat_texts('"', _escape(text, _CONTROL), '"')


def _escape(text: pa.Array, pattern: str) -> pa.Array:
    if pc.any(pc.match_substring_regex(text, pattern)).as_py():
        for character in re.findall(pattern, "".join(map(chr, range(0xA0)))):
            text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return text


def _escape_csv_quotes(text: pa.Array) -> pa.Array:
    return pc.replace_substring(text, '"', '""')
