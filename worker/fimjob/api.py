"""The Python interface. The job model documents the options, and a test holds these signatures to it."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any, Literal, TypedDict, Unpack

from fimjob.call import call
from fimjob.result import Result
from fimjob.spec.input import Column, Format, Layout
from fimjob.spec.loading.options import get_options
from fimjob.spec.mining import NullModel
from fimjob.spec.model import Item

Items = Item | Iterable[Item]
Path = str | os.PathLike[str]

_DATA_DOC = (
    "data: A path, directory, glob or URL, or a list of them; a pandas, Polars or Spark frame, or anything else that "
    "offers an Arrow stream; a NumPy or SciPy matrix; or any iterable of baskets."
)


class Options(TypedDict, total=False):
    """The options for input, output and resources, which every job takes."""

    layout: Layout | None
    basket_columns: Column | Iterable[Column] | None
    item_column: Column | Iterable[Column] | None
    item_pattern: str | None
    ignore_columns: Column | Iterable[Column] | None
    attribute_columns: Column | Iterable[Column] | None
    bins: str | Iterable[str] | None
    missing: Items | None
    present: Item | None
    where: str | Iterable[str] | None
    basket_where: str | Iterable[str] | None
    baseline: str | None
    basket_where_not: str | Iterable[str] | None
    as_of: date | str | None
    decimal_separator: Literal[".", ","] | None
    date_format: str | None
    max_basket_size: int | None
    group_by: Column | Iterable[Column] | None
    min_group_size: int | None
    value_column: Column | None
    distinct_column: Column | None
    customer_column: Column | None
    time_column: Column | None
    level: Column | None
    label_column: Column | Iterable[Column] | None
    labels: Path | Mapping[Any, Any] | Any
    labels_key: Column | None
    join: Path | Mapping[str, Any] | Iterable[Any] | Any
    item_type: Literal["integer", "text"] | None
    format: Format | None
    separator: str | None
    item_separator: str | None
    header: bool | None
    header_rows: int | None
    multiline: bool
    skip_rows: int
    sheet: str | Iterable[str] | None
    member: str | None
    encoding: str
    output: Path | None
    overwrite: bool
    escape_formulas: bool
    memory: str | int | None
    threads: int | None
    beta: float | None
    max_results: int
    work_dir: Path | None


def _add_option_docs[F: Callable[..., Result]](function: F) -> F:
    """Show every option in the function's help and signature, where notebooks look for them."""
    job_options = get_options(function.__name__)
    lines = [_DATA_DOC, *(f"{name}: {option.description}" for name, option in job_options.items())]
    function.__doc__ = f"{function.__doc__}\n\nArgs:\n" + "\n".join(f"    {line}" for line in lines)
    signature = inspect.signature(function)
    shared_parameters = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=job_options[name].field.default, annotation=hint
        )
        for name, hint in Options.__annotations__.items()
    ]
    vars(function)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values()][:-1] + shared_parameters
    )
    return function


@_add_option_docs
def itemsets(
    data: Any,
    *,
    min_support: float | str | None = None,
    min_count: int | None = None,
    min_distinct: int | None = None,
    top_k: int | None = None,
    sort_by: str | None = None,
    kind: Literal["frequent", "closed", "maximal", "generators"] = "frequent",
    min_length: int = 1,
    max_length: int | None = None,
    min_h_confidence: float | None = None,
    significance: float | None = None,
    include: Items | None = (),
    exclude: Items | None = (),
    different: Column | None = None,
    same: Column | None = None,
    **shared: Unpack[Options],
) -> Result:
    """Find the sets of items that occur together often. The columns are items, count and support."""
    return call("itemsets", **locals())


@_add_option_docs
def pairs(
    data: Any,
    *,
    min_support: float | str | None = None,
    min_count: int | None = None,
    min_distinct: int | None = None,
    top_k: int | None = None,
    sort_by: str | None = None,
    min_confidence: float | None = None,
    min_h_confidence: float | None = None,
    min_lift: float | None = None,
    max_lift: float | None = None,
    min_adjusted_lift: float | None = None,
    max_adjusted_lift: float | None = None,
    min_expected: float | None = None,
    significance: float | None = None,
    adjust_for: NullModel = "basket-size",
    include: Items | None = (),
    exclude: Items | None = (),
    different: Column | None = None,
    same: Column | None = None,
    measures: str | Iterable[str] = ("support", "confidence", "reverse_confidence", "lift"),
    **shared: Unpack[Options],
) -> Result:
    """Find the pairs of items that occur together often. The columns are item_a, item_b, count and the measures."""
    return call("pairs", **locals())


@_add_option_docs
def rules(
    data: Any,
    *,
    min_confidence: float | None = None,
    min_support: float | str | None = None,
    min_count: int | None = None,
    min_distinct: int | None = None,
    top_k: int | None = None,
    sort_by: str | None = None,
    min_lift: float | None = None,
    min_adjusted_lift: float | None = None,
    significance: float | None = None,
    adjust_for: NullModel = "basket-size",
    min_improvement: float | None = None,
    min_length: int = 2,
    max_length: int | None = None,
    max_consequent_length: int = 1,
    antecedent: Items | None = (),
    consequent: Items | None = (),
    include: Items | None = (),
    exclude: Items | None = (),
    different: Column | None = None,
    same: Column | None = None,
    prune_redundant: bool = False,
    top_per_consequent: int | None = None,
    top_per_antecedent: int | None = None,
    flat: bool = False,
    within: str | None = None,
    next_baskets: int | None = None,
    repeats: Literal["keep", "drop", "only"] = "keep",
    measures: str | Iterable[str] = ("support", "confidence", "lift"),
    **shared: Unpack[Options],
) -> Result:
    """Find association rules. The columns are antecedent, consequent, count and the measures."""
    return call("rules", **locals())


@_add_option_docs
def score(
    rows: Any,
    data: Any,
    *,
    different: Column | None = None,
    same: Column | None = None,
    min_distinct: int | None = None,
    top_k: int | None = None,
    sort_by: str | None = None,
    measures: str | Iterable[str] | None = None,
    adjust_for: NullModel = "basket-size",
    within: str | None = None,
    next_baskets: int | None = None,
    significance: float | None = None,
    list_baskets: bool = False,
    rows_sheet: str | None = None,
    **shared: Unpack[Options],
) -> Result:
    """Count given itemsets, pairs or rules. `rows` is a result, or a path or frame with a result's item columns.

    Every row comes back with the count and measures that it has in `data`. Its own columns follow, as mined_count etc.
    """
    return call("score", **locals())


@_add_option_docs
def recommend(
    rules: Any,
    data: Any,
    n: int = 5,
    *,
    by: str | None = None,
    fill_popular: bool = False,
    allow_repeats: bool | None = None,
    **shared: Unpack[Options],
) -> Result:
    """Give each basket of `data` its best consequents. `rules` is a result, its path, or a frame with its columns.

    The columns are the basket's key or number, rank, and those of the rule.
    """
    return call("recommend", **locals())


@_add_option_docs
def evaluate(
    rules: Any,
    data: Any,
    n: int = 10,
    *,
    by: str | None = None,
    fill_popular: bool = False,
    allow_repeats: bool | None = None,
    **shared: Unpack[Options],
) -> Result:
    """Hide each item of each basket of `data` in turn, and measure how often `recommend` finds it from the others.

    There is a row for the rules and one for the most popular items: method, cases, hit_rate, mrr and coverage.
    """
    return call("evaluate", **locals())
