"""A job's rows and summary, wherever they are kept."""

import functools
import html
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
lazy import pandas
lazy import polars
lazy import pyarrow as pa

from fimjob.extras import require_extra
from fimjob.io.output.display import format_html, format_table
from fimjob.messages import escape_control_characters, format_count
from fimjob.spec.option_names import format_errors_for, format_option_names
lazy from fimjob.io.output.columns import decode_batch, decode_schema
lazy from fimjob.io.output.mlxtend import to_mlxtend_frame
lazy from fimjob.io.output.stored.opening import open_result
lazy from fimjob.io.output.stored.result_data import ResultData, RowGroup, to_row_groups
lazy from fimjob.io.output.top import take_first_rows
lazy from fimjob.io.read_ahead import map_ahead
lazy from fimjob.recommender.single import Recommender
lazy from fimjob.recommender.tables import recommend
lazy from fimjob.report.figures import draw_figures
lazy from fimjob.report.view import View
lazy from fimjob.stages.recommend.ranking import get_ranking_warning

_PREVIEW_ROWS = 10
_PARALLEL_READ_THRESHOLD = 50_000


class Result:
    """The itemsets, pairs or rules of one job. Rows are read when they are asked for, as often as you like."""

    def __init__(self, data: ResultData) -> None:
        self.data = data
        self.path = data.path
        """Where the result is stored, or None if it lasts only as long as this object."""

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `_summary.json`: baskets, rows, minCount, plan, the job, stage times and more."""
        summary: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.data.summary))
        return summary if self.data.has_summary else {key: summary[key] for key in ("formatVersion", "kind", "rows")}

    @property
    def kind(self) -> str:
        """One of "itemsets", "pairs", "rules" and "evaluation"."""
        return self.data.summary.kind

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The columns and their types."""
        return decode_schema(self.data.schema)

    def __len__(self) -> int:
        return self.data.summary.rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Each row as a dict."""
        for batch in self.batches():
            for start in range(0, len(batch), 1024):
                yield from batch.slice(start, 1024).to_pylist()

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The rows as Arrow record batches, one in memory at a time."""
        for column in columns or ():
            if column not in self.data.schema.names:
                raise KeyError(f"no column {column!r} among {', '.join(self.data.schema.names)}")
        batches = (read(columns) for read in self.row_groups())
        return (batch if batch.schema == self.schema else decode_batch(batch) for batch in batches)

    def row_groups(self) -> Iterator[RowGroup]:
        """A function for each batch, which reads the columns that it is given, on any thread and at any time."""
        # A generator holds this object, and so its temporary directory, for as long as it is read.
        yield from self.data.row_groups()

    def head(self, n: int = _PREVIEW_ROWS) -> pa.Table:
        """The first `n` rows."""
        return take_first_rows(self.batches(), self.schema, max(0, n))

    def to_arrow(self) -> pa.Table:
        """All the rows as an Arrow table."""
        # Threads help only when many rows must be read or decoded.
        if (self.path or self.data.schema != self.schema) and len(self) > _PARALLEL_READ_THRESHOLD:
            batches = map_ahead(lambda read: decode_batch(read(None)), self.row_groups(), pa.cpu_count())
        else:
            batches = self.batches()
        return pa.Table.from_batches(batches, self.schema)

    def to_pandas(self) -> pandas.DataFrame:
        """All the rows as a pandas frame."""
        require_extra("pandas", "pandas", "to_pandas()")
        frame: pandas.DataFrame = self.to_arrow().to_pandas()
        return frame

    def to_polars(self) -> polars.DataFrame:
        """All the rows as a Polars frame."""
        require_extra("polars", "polars", "to_polars()")
        return polars.DataFrame(self.to_arrow())

    def to_mlxtend(self) -> pandas.DataFrame:
        """All the rows as the frame of mlxtend's `fpgrowth`, or for rules and pairs that of its `association_rules`."""
        require_extra("pandas", "pandas", "to_mlxtend()")
        return to_mlxtend_frame(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets DuckDB and other readers of Arrow streams take the result itself."""
        return pa.RecordBatchReader.from_batches(self.schema, self.batches()).__arrow_c_stream__(requested_schema)

    def recommend(self, basket: Any, n: int = 5, **options: Any) -> Any:
        """The best `n` consequents of these rules that are not in the basket yet, each with the rule behind it."""
        with format_errors_for("python"):
            self._warn_of_unknown_ranking(options.get("by"))
            return recommend(self.data, basket, n, **options)

    def recommender(
        self, by: str | None = None, *, fill_popular: bool = False, allow_repeats: bool | None = None
    ) -> Recommender:
        """An in-memory index of these rules, for single baskets quickly. `recommend` has the same options."""
        with format_errors_for("python"):
            self._warn_of_unknown_ranking(by)
            return Recommender.from_rules(self.data, by, fill_popular, allow_repeats)

    def plot(self) -> Any:
        """Plotly figures of the result by name, for a notebook."""
        view = View(self.data)
        return draw_figures(view, view.select_top().rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """A stored result is pickled as a reference. Any other takes its rows along, which end with this object."""
        if self.path is not None:
            return Result, (self.data,)
        return Result, (self.data._replace(row_groups=to_row_groups([read(None) for read in self.row_groups()])),)

    def __repr__(self) -> str:
        return f"{format_table(self.head(), 120)}\n{self._format_caption()}"

    def _repr_html_(self) -> str:
        return f"{format_html(self.head())}<p>{html.escape(self._format_caption())}</p>"

    def _warn_of_unknown_ranking(self, by: str | None) -> None:
        if warning := get_ranking_warning(self.data, by):
            warnings.warn(format_option_names(warning, "python"), stacklevel=3)

    def _format_caption(self) -> str:
        prefix = f"the first {_PREVIEW_ROWS} of " if len(self) > _PREVIEW_ROWS else ""
        noun = escape_control_characters(self.data.summary.row_noun)
        return prefix + format_count(len(self), noun)


def open(path: str | os.PathLike[str]) -> Result:
    """A stored result: a directory, or a file of any format that fimjob writes. Its rows are read when asked for."""
    return Result(open_result(os.fspath(path)))
