"""Statistics that readers collect for the checks and decisions that depend on the entire input."""

from msgspec import Struct


class UnmatchedRows(Struct, frozen=True, order=True, array_like=True):
    """The rows of one batch whose value in the column `key`, such as `example`, is not in the table `source`."""

    source: str
    key: str
    row_count: int
    example: str


class InputStatistics(Struct):
    """Conditions are indexed in order: those of `where`, then the basket conditions."""

    filtered_rows: int = 0
    filtered_baskets: int = 0
    incomplete_rows: int = 0
    # Pairs of a condition's index and a kind of value in the text that it tested.
    value_kinds: set[tuple[int, str]] = set()
    # Pairs of a tracked column's position and a fill pattern, as defined in `conditions.filters`.
    fill_patterns: set[tuple[int, str]] = set()
    # The same for the columns that are applied to their whole basket if they are filled once.
    basket_fill_patterns: set[tuple[int, str]] = set()
    unmatched_rows: list[UnmatchedRows] = []
    # Pairs of a column in `hour()` and whether one of its cells has a time of day, for each such cell.
    time_patterns: set[tuple[str, bool]] = set()
    # A sample cell for each (option, column, format), as `number_parser` defines the formats.
    number_formats: dict[tuple[str, str, str], str] = {}
    # How a one-hot text file encodes absence. Empty rows are baskets only if it does so with empty cells.
    empty_rows: int = 0
    empty_cells: int = 0
    absent_cells: int = 0
    absent_values: set[str] = set()
    # For each attribute column, the first non-numeric values and formatted numbers (such as $5) in sort order.
    non_numeric_samples: set[tuple[str, str]] = set()
    formatted_number_samples: set[tuple[str, str]] = set()
    # Attribute columns with zero-padded numbers, such as postcodes. They are not binned by default.
    zero_padded_columns: set[str] = set()
    # For `value_column`: the line count, the types, and each batch's maximum scale and integer digits.
    value_line_count: int = 0
    value_types: set[str] = set()
    value_scales: set[int] = set()
    value_integer_digits: set[int] = set()
    # The kinds of value in `time_column`, as `times.py` defines them.
    time_kinds: set[str] = set()
    # Messages about empty times, which are errors unless the column is filled once per basket.
    time_errors: list[str] = []
    # Whether any item matched the item table and, until one does, a sample pair of an input item and a table key.
    has_join_match: bool = False
    join_mismatch_samples: set[tuple[str, str]] = set()
    # The order line columns that contain text, and the row count of each source whose baskets are keyed by row.
    text_columns: set[int] = set()
    rows_by_source: list[tuple[int, int]] = []
