"""Where the baskets are and how to read them."""

import codecs
import re
from datetime import UTC, date, datetime
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import force_setattr

from fimjob.errors import InvalidInput
from fimjob.spec.bins import Bins, parse_bins
from fimjob.spec.conditions import Condition, parse_condition, resolve_today
from fimjob.spec.joins import JoinClause, parse_join
from fimjob.spec.model import Item, Model

Layout = Literal["baskets", "long", "one-hot", "list", "attributes"]
Format = Literal["text", "parquet", "jsonl", "xlsx", "arff"]
Column = str | int

SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "pipe": "|"}
BASKET_CONDITION_OPTIONS = ("basket_where", "basket_where_not")
# Order lines carry two bits for each condition through the grouping.
_MAX_CONDITIONS = 30
# The options that only some layouts take.
_LAYOUTS_BY_OPTION = {
    "item_column": ("long", "list"),
    "item_pattern": ("baskets", "long", "one-hot", "list"),
    "item_separator": ("long", "list"),
    "attribute_columns": ("long", "list", "attributes"),
    "bins": ("long", "list", "attributes"),
    "present": ("one-hot",),
    "value_column": ("long",),
}


class Input(Model, frozen=True):
    """Where the baskets are and how to read them. A column goes by name, in any letter case, or by position from 1."""

    path: Annotated[
        str | list[str] | None,
        Meta(description="A file, directory, glob, s3:// or gs:// URL, or a list of them. A dash is standard input."),
    ] = None
    layout: Annotated[
        Layout | None,
        Meta(
            description="baskets: one a line. long: one item a row. one-hot: one column an item. list: a list column. "
            "attributes: each cell is the item column=value. Inferred where the data leaves no doubt."
        ),
    ] = None
    basket_columns: Annotated[
        tuple[Column, ...],
        Meta(description="The columns that together tell which basket a row belongs to, by name or position from 1."),
    ] = ()
    item_column: Annotated[
        tuple[Column, ...] | Column | None,
        Meta(
            description="The column that holds the item, or in the list layout the items. With several columns, or * "
            "in a name, all hold items of the row's basket."
        ),
    ] = None
    item_pattern: Annotated[
        str | None,
        Meta(description="A regular expression whose first group, at the start of an item's text, is the item."),
    ] = None
    ignore_columns: Annotated[
        tuple[Column, ...],
        Meta(
            description="Columns that are not items, in the baskets, one-hot and attributes layouts. A name may have *."
        ),
    ] = ()
    attribute_columns: Annotated[
        tuple[Column, ...],
        Meta(
            description="Columns whose values join the basket as column=value. In the attributes layout, "
            "only these columns are read. A name may have *."
        ),
    ] = ()
    bins: Annotated[
        tuple[str, ...],
        Meta(
            description="Cut an attribute column of numbers into ranges: age:5 gives five equally filled bins, "
            "age=18,35,65 these cut points, and age:none no bins. A column of over 20 numbers gets four by default."
        ),
    ] = ()
    missing: Annotated[tuple[Item, ...], Meta(description="Values that count as empty, such as ? or NA.")] = ()
    present: Annotated[
        Item | None, Meta(description="The value that marks an item as present in a one-hot table, such as sim or oui.")
    ] = None
    where: Annotated[
        tuple[str, ...],
        Meta(
            description="Conditions that a row must all meet, such as 'quantity > 0'. "
            "Operators: =, !=, <, <=, >, >=, and [not] in, startswith, contains. A date may be today or today-90d."
        ),
    ] = ()
    basket_where: Annotated[
        tuple[str, ...],
        Meta(description="Keep whole baskets in which some row's filled cell meets the condition, before `where`."),
    ] = ()
    baseline: Annotated[
        str | None,
        Meta(
            description="Compare the baskets in which some row meets this condition, such as 'date < 2026-03-01', "
            "with all others. Adds baseline_count, change, log_change_p and trend."
        ),
    ] = None
    basket_where_not: Annotated[
        tuple[str, ...],
        Meta(description="Keep whole baskets in which no row's filled cell meets the condition, before `where`."),
    ] = ()
    as_of: Annotated[
        date | None, Meta(description="The date that today stands for in conditions, such as 2024-12-31.")
    ] = None
    decimal_separator: Annotated[
        Literal[".", ","] | None,
        Meta(description="What marks decimals, where a column leaves 1,234 ambiguous. The other groups thousands."),
    ] = None
    date_format: Annotated[
        Annotated[str, Meta(pattern="%")] | None,
        Meta(description="How text spells the dates that conditions test, such as %d-%m-%Y."),
    ] = None
    max_basket_size: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description="Leave out baskets with more distinct items than this.")
    ] = None
    group_by: Annotated[
        tuple[Column, ...],
        Meta(description="Mine the baskets of each value of these columns by themselves, such as each store's."),
    ] = ()
    min_group_size: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description="Skip the groups that have fewer baskets than this.")
    ] = None
    value_column: Annotated[
        Column | None,
        Meta(description="Adds value: the sum of this column on the lines of a row's items, in the baskets with all."),
    ] = None
    distinct_column: Annotated[
        Column | None,
        Meta(description="Adds distinct: how many values of this column, such as customers, a row's baskets have."),
    ] = None
    customer_column: Annotated[
        Column | None,
        Meta(
            description="Baskets with one value here are not independent draws, and `significance` allows for that. "
            "Adds distinct, unless `distinct_column` names another column."
        ),
    ] = None
    time_column: Annotated[
        Column | None,
        Meta(description="The date or time that orders a customer's baskets, for `within` and `next_baskets`."),
    ] = None
    level: Annotated[
        Column | None,
        Meta(description="Mine this column of `labels` or of a long input, such as categories, in place of the items."),
    ] = None
    label_column: Annotated[
        tuple[Column, ...] | Column | None,
        Meta(
            description="The column of `labels` or of a long input with the items' names, or several that make them up."
        ),
    ] = None
    labels: Annotated[
        str | None,
        Meta(description="The item table: each item's code, with columns such as its name and its category."),
    ] = None
    labels_key: Annotated[
        Column | None,
        Meta(description="The column of codes in `labels`. By default the one named as `item_column`, else the first."),
    ] = None
    join: Annotated[
        tuple[str, ...],
        Meta(
            description="A table with one row per key, whose columns other options can then name: orders.csv, on the "
            "one column name that it shares; 'orders.csv on order_id'; or 'people.csv on household_id = id'."
        ),
    ] = ()
    item_type: Annotated[
        Literal["integer", "text"] | None,
        Meta(description="The items' type. By default, items from text are integers if all are plain integers."),
    ] = None
    format: Annotated[
        Format | None,
        Meta(
            description="The files' format, if neither name nor content shows it. text covers CSV, FIMI and SPMF; "
            "jsonl also a JSON array; xlsx also xls, xlsb and ods."
        ),
    ] = None
    separator: Annotated[
        str | None,
        Meta(description="What separates the cells of a line: one character, or tab or space. Inferred by default."),
    ] = None
    item_separator: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="What separates the items when `item_column` holds several in one text."),
    ] = None
    header: Annotated[
        bool | None, Meta(description="Whether a text file or sheet names its columns. Inferred by default.")
    ] = None
    header_rows: Annotated[
        Annotated[int, Meta(ge=1, le=100)] | None,
        Meta(
            description="How many rows the header has. The first gives the names; "
            "an empty name continues the one before it."
        ),
    ] = None
    multiline: Annotated[
        bool, Meta(description="Accept a quoted value that spans lines even if those lines look like rows.")
    ] = False
    skip_rows: Annotated[int, Meta(ge=0, description="Lines to skip at the top of each text file or sheet.")] = 0
    sheet: Annotated[
        tuple[str, ...] | str | None,
        Meta(description="The sheets to read as one input, if a workbook has several. A name may have *."),
    ] = None
    member: Annotated[str | None, Meta(description="The file to read, if a zip archive has several.")] = None
    encoding: Annotated[str, Meta(description="The encoding of text files, such as cp1252 or utf-16.")] = "utf-8"

    def __post_init__(self) -> None:
        today = self.today
        for option in ("where", *BASKET_CONDITION_OPTIONS):
            force_setattr(self, option, tuple(resolve_today(text, today, option) for text in getattr(self, option)))
        if self.distinct_column is None:
            force_setattr(self, "distinct_column", self.customer_column)
        if self.baseline is not None:
            force_setattr(self, "baseline", resolve_today(self.baseline, today, "baseline"))
        for option in ("label_column", "item_column", "sheet"):
            if len(values := _to_tuple(getattr(self, option))) < 2:
                force_setattr(self, option, next(iter(values), None))
        if self.item_pattern is not None:
            _validate_item_pattern(self.item_pattern)
        if len(self.conditions) + len(self.basket_conditions) > _MAX_CONDITIONS:
            raise InvalidInput(f"give at most {_MAX_CONDITIONS} conditions; 'in (a, b)' tests many values as one")
        if self.binnings and self.layout in ("long", "list") and not self.attribute_columns:
            raise InvalidInput("`bins` cuts attribute columns; name them in `attribute_columns`")
        try:
            b"0000".decode(self.encoding, "ignore")
        except LookupError, ValueError:
            raise InvalidInput(f"`encoding` {self.encoding!r} is unknown; try cp1252, latin-1 or utf-16") from None
        if self.delimiter is not None and not re.fullmatch(r'[^"\r\n\0\x80-\U0010ffff]', self.delimiter):
            raise InvalidInput(f"`separator` must be one ASCII character, or tab or space, not {self.separator!r}")
        if self.layout == "long" and not self.basket_columns and self.item_column is not None:
            raise InvalidInput("`layout=long` needs `basket_columns`, to tell which basket a row belongs to")
        for option, layouts in _LAYOUTS_BY_OPTION.items():
            if self.layout not in (None, *layouts) and getattr(self, option) not in (None, ()):
                raise InvalidInput(f"`{option}` does not go with `layout={self.layout}`, only {' or '.join(layouts)}")
        if self.header_rows and self.header is False:
            raise InvalidInput(f"`header_rows={self.header_rows}` contradicts `header=false`; set only one")
        if any(clause.path == "-" for clause in self.joins):
            raise InvalidInput("`join` needs the path of a table, not standard input")
        if self.min_group_size and not self.group_by:
            raise InvalidInput("`min_group_size` needs `group_by`")
        if self.labels_key is not None and self.labels is None:
            raise InvalidInput("`labels_key` needs a `labels` file")

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path or []

    @property
    def id_columns(self) -> dict[str, Column]:
        """The columns with one id per basket, by the option that names each. The first identifies the customer, and
        the last is counted by `distinct`."""
        columns = {} if self.customer_column is None else {"customer_column": self.customer_column}
        if self.distinct_column is not None and self.distinct_column != self.customer_column:
            columns["distinct_column"] = self.distinct_column
        return columns

    @property
    def label_columns(self) -> tuple[Column, ...]:
        return _to_tuple(self.label_column)

    @property
    def item_columns(self) -> tuple[Column, ...]:
        return _to_tuple(self.item_column)

    @property
    def single_item_column(self) -> Column | None:
        """`item_column` if it has one name, which is then also the default key of the item table."""
        return None if isinstance(self.item_column, tuple) else self.item_column

    @property
    def sheets(self) -> tuple[str, ...]:
        return _to_tuple(self.sheet)

    @property
    def today(self) -> date:
        """The date that `today` stands for in a condition."""
        return self.as_of or datetime.now(UTC).date()

    @property
    def delimiter(self) -> str | None:
        """`separator` as a character."""
        return {**SEPARATOR_NAMES, r"\t": "\t"}.get(self.separator or "", self.separator)

    @property
    def has_header(self) -> bool | None:
        """What `header` and `header_rows` state, or None if the header is to be inferred."""
        return True if self.header_rows else self.header

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @property
    def columns(self) -> list[Column]:
        """Every column of the input that an option names."""
        item_property_columns = () if self.labels else (self.level, *self.label_columns)
        condition_columns = [condition.column for condition in (*self.conditions, *self.basket_conditions)]
        bin_columns = [bins.column for bins in self.binnings]
        layout_columns = (
            *self.basket_columns,
            *self.item_columns,
            *item_property_columns,
            *self.ignore_columns,
            *self.attribute_columns,
        )
        detail_columns = (*self.group_by, self.value_column, self.distinct_column, self.time_column)
        return [
            column
            for column in (*layout_columns, *condition_columns, *bin_columns, *detail_columns)
            if column is not None
        ]

    @property
    def conditions(self) -> list[Condition]:
        return [parse_condition(text, "where", self.date_format) for text in self.where]

    @property
    def basket_conditions(self) -> list[Condition]:
        """The conditions that a basket meets if one of its rows does. That of `baseline` is last."""
        conditions = [
            parse_condition(text, option, self.date_format)
            for option in BASKET_CONDITION_OPTIONS
            for text in getattr(self, option)
        ]
        return conditions + ([parse_condition(self.baseline, "baseline", self.date_format)] if self.baseline else [])

    @property
    def joins(self) -> list[JoinClause]:
        return [parse_join(text) for text in self.join]

    @property
    def binnings(self) -> list[Bins]:
        return [parse_bins(text) for text in self.bins]


def _to_tuple[T](value: tuple[T, ...] | T | None) -> tuple[T, ...]:
    return value if isinstance(value, tuple) else () if value is None else (value,)


def _validate_item_pattern(pattern: str) -> None:
    try:
        group_count = re.compile(pattern).groups
    except (re.PatternError, OverflowError) as error:
        raise InvalidInput(f"`item_pattern` {pattern!r} is not a regular expression: {error}") from None
    if not group_count:
        raise InvalidInput(f"`item_pattern` {pattern!r} needs a group in parentheses around the item")
