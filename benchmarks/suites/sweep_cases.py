"""The cases of the sweep: every reader, writer, job and option, on data that nothing was tuned on."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.data import formats, generators
from benchmarks.data.baskets import Baskets, concatenate
from benchmarks.data.formats import BasketTables, FileSource, ObjectSource
from fimjob.spec.mining import MEASURES


class Shape(NamedTuple):
    """A kind of data, with a support that gives some hundred thousand itemsets. Its name says if items are text."""

    name: str
    generate: Callable[[int], Iterator[Baskets]]
    support: float

    @functools.lru_cache(maxsize=1)  # noqa: B019  (there are only the few shapes below)
    def build_tables(self, basket_count: int) -> BasketTables:
        return BasketTables(concatenate(self.generate(basket_count)), text="text" in self.name)


SPARSE = Shape(
    "sparse", lambda basket_count: generators.generate_quest(basket_count, 10, 20_000, 3000, seed=11), 0.0003
)
SPARSE_TEXT = SPARSE._replace(name="sparse text")
DENSE = Shape("dense", lambda basket_count: generators.generate_quest(basket_count // 2, 25, 120, 40, seed=12), 0.04)
LONG = Shape("long", lambda basket_count: generators.generate_webdocs(basket_count // 20, 150, seed=13), 0.09)


class Case(NamedTuple):
    """Cases of one group are compared. `output` is a file suffix, "" for a directory, or a `to_` method.

    An option may be a `FileSource` of the same shape. `rule_options` mine the rules to score or recommend by.
    """

    group: str
    name: str
    shape: Shape
    source: FileSource | ObjectSource
    command: str
    options: dict[str, Any]
    output: str = ""
    rule_options: dict[str, Any] | None = None


def iter_cases(basket_count: int) -> Iterator[Case]:
    """Cases with the same shape come together, so that each is generated once."""
    yield from _iter_reader_cases(
        SPARSE, [*formats.FIMI_FILES, *formats.FILES, *formats.OBJECTS, *formats.SPARSE_OBJECTS]
    )
    yield from _iter_writer_cases(SPARSE)
    yield from _iter_reader_cases(SPARSE_TEXT, [*formats.FILES, *formats.OBJECTS])
    yield from _iter_cleaning_cases(SPARSE_TEXT)
    yield from _iter_attribute_cases(SPARSE_TEXT)
    yield from _iter_item_table_cases(SPARSE_TEXT)
    yield from _iter_group_and_value_cases(SPARSE_TEXT)
    yield from _iter_shop_cases(SPARSE_TEXT)
    yield from _iter_input_row_cases(SPARSE_TEXT)
    yield from _iter_writer_cases(SPARSE_TEXT)
    yield from _iter_mining_cases(SPARSE_TEXT, basket_count)
    yield from _iter_reader_cases(DENSE, [*formats.ONE_HOT_FILES, *formats.ONE_HOT_OBJECTS])
    yield from _iter_measure_cases(DENSE)
    yield from _iter_mining_cases(DENSE, basket_count)
    yield from _iter_mining_cases(LONG, basket_count)


# Reading dominates the time, but a misread basket still changes the rows.
_MINIMAL_MINING = {"min_support": 0.002, "max_length": 2}


def _iter_reader_cases(shape: Shape, sources: list[FileSource | ObjectSource]) -> Iterator[Case]:
    return (Case(f"read {shape.name}", source.name, shape, source, "itemsets", _MINIMAL_MINING) for source in sources)


def _iter_cleaning_cases(shape: Shape) -> Iterator[Case]:
    cleanings: dict[str, dict[str, Any]] = {
        "where": {"where": ["quantity > 0"]},
        "basket_where": {"basket_where": ["quantity > 45"]},
        "missing": {"missing": ["?"]},
        "max_basket_size": {"max_basket_size": 15},
        "label_column": {"item_column": "sku", "label_column": "product"},
        "two keys": {"basket_columns": ["shop", "order_id"]},
    }
    for name, options in cleanings.items():
        yield Case("clean", name, shape, formats.LONG_PARQUET, "itemsets", _MINIMAL_MINING | options)
    yield Case("clean", "xlsx, 200,000 lines at most", shape, formats.XLSX, "itemsets", _MINIMAL_MINING)


def _iter_attribute_cases(shape: Shape) -> Iterator[Case]:
    for source in formats.SURVEYS:
        for name, bins in {"": {}, ", bins": {"bins": ["age=18,35,65", "income:10"]}}.items():
            yield Case("attributes", source.name + name, shape, source, "itemsets", _MINIMAL_MINING | bins)
    attribute_options: dict[str, Any] = {"attribute_columns": ["channel", "age"], "bins": ["age:5"]}
    yield Case(
        "attributes beside items", "order lines", shape, formats.SALES, "itemsets", _MINIMAL_MINING | attribute_options
    )


def _iter_item_table_cases(shape: Shape) -> Iterator[Case]:
    uses: dict[str, Any] = dict.fromkeys(["level", "different", "same"], "category")
    uses |= {"label_column": "name", "where": ["category != 'category 7'"]}
    for name, value in uses.items():
        options = _MINIMAL_MINING | {"item_column": "sku", "labels": formats.PRODUCTS, name: value}
        yield Case("item table", name, shape, formats.SALES, "itemsets", options)


def _iter_group_and_value_cases(shape: Shape) -> Iterator[Case]:
    choices: dict[str, dict[str, Any]] = {
        "plain": {},
        "8 groups": {"group_by": ["shop"]},
        "365 groups": {"group_by": ["day"]},
        "value": {"value_column": "amount"},
        "distinct": {"distinct_column": "customer"},
        "groups, value and distinct": {"group_by": ["shop"], "value_column": "amount", "distinct_column": "customer"},
    }
    for command, command_options in {"itemsets": {}, "pairs": {}, "rules": {"min_confidence": 0.5}}.items():
        for name, choice in choices.items():
            options = {"min_support": 0.002, "min_count": 3} | command_options | choice
            yield Case(f"groups and values, {command}", name, shape, formats.SALES, command, options)


def _iter_shop_cases(shape: Shape) -> Iterator[Case]:
    by_customer = {"customer_column": "customer"}
    choices: dict[str, dict[str, Any]] = {
        "join": {"join": formats.CUSTOMERS, "where": ["region != 'region 7'"]},
        "expression": {"value_column": "quantity * amount"},
        "two item columns": {"item_column": ["product", "channel"]},
        "item_pattern": {"item_pattern": r".* no\. (\d+)"},
        "basket_where_not": {"basket_where_not": ["quantity > 45"]},
        "significance": {"significance": 0.05},
        "significance by customer": by_customer | {"significance": 0.05},
        "baseline": {"baseline": "day < 180"},
        "next_baskets": by_customer | {"time_column": "day", "next_baskets": 1, "max_length": 2},
    }
    for name, choice in choices.items():
        options = {"min_support": 0.002, "min_count": 3, "min_confidence": 0.5} | choice
        yield Case("shop questions", name, shape, formats.SALES, "rules", options)


def _iter_input_row_cases(shape: Shape) -> Iterator[Case]:
    rules = {"min_support": 3 * shape.support, "min_confidence": 0.5, "max_length": 3}
    jobs: list[tuple[str, str, dict[str, Any]]] = [
        ("score", "plain", {}),
        ("score", "value", {"value_column": "amount"}),
        ("score", "8 groups", {"group_by": ["shop"]}),
        ("recommend", "plain", {}),
        ("recommend", "by lift", {"by": "lift"}),
        ("recommend", "filled", {"fill_popular": True}),
        ("evaluate", "plain", {}),
    ]
    for command, name, options in jobs:
        yield Case("given rows", f"{command} {name}", shape, formats.SALES, command, options, rule_options=rules)


def _iter_writer_cases(shape: Shape) -> Iterator[Case]:
    jobs: dict[str, dict[str, Any]] = {
        "itemsets": {"min_support": shape.support},
        "pairs": {"min_count": 1},
        "rules": {"min_support": shape.support, "min_confidence": 0.5},
    }
    for command, options in jobs.items():
        fimi = [".txt"] if command == "itemsets" and shape is SPARSE else []
        for output in ["", ".parquet", ".csv", ".jsonl", ".arrow", *fimi, "to_arrow", "to_pandas", "to_polars"]:
            group = f"write {shape.name} {command}"
            yield Case(group, output or "directory", shape, formats.LIST_PARQUET, command, options, output)
        for output in [".csv", ".xlsx"]:  # a sheet is for few rows
            best = options | {"min_support": shape.support, "top_k": 20_000}
            yield Case(f"write {shape.name} best {command}", output, shape, formats.LIST_PARQUET, command, best, output)


def _iter_measure_cases(shape: Shape) -> Iterator[Case]:
    for name, measures in {"none": [], **{name: [name] for name in MEASURES}, "all": list(MEASURES)}.items():
        options = {"min_support": shape.support, "min_confidence": 0.5, "measures": measures}
        yield Case("measures", name, shape, formats.LIST_PARQUET, "rules", options)


def _iter_mining_cases(shape: Shape, basket_count: int) -> Iterator[Case]:
    tables = shape.build_tables(basket_count)
    by_count = np.argsort(-np.bincount(tables.baskets.items))
    common, rarer = (tables.values[int(np.argmax(tables.baskets.items == by_count[rank]))].as_py() for rank in (0, 20))
    top: dict[str, Any] = {"min_support": None, "top_k": 1000}
    selections: list[dict[str, Any]] = [{}, {"exclude": [common]}]
    variants: dict[str, list[dict[str, Any]]] = {
        "itemsets": [
            *({"kind": kind} for kind in ("closed", "maximal", "generators")),
            *({"min_length": 4}, {"max_length": 3}, {"min_h_confidence": 0.3}, {"include": [rarer]}),
            *(top, top | {"kind": "closed"}, {"beta": 0.05}, {"memory": "384Mi"}),
        ],
        "pairs": [
            {"min_confidence": 0.8},
            {"min_h_confidence": 0.5},
            {"min_lift": 2},
            {"include": [rarer]},
            top,
            top | {"sort_by": "leverage"},
            {"significance": 0.01},
            {"min_support": None, "max_lift": 0.9, "min_expected": 10},
            {"measures": list(MEASURES)},
            {"memory": "384Mi"},
        ],
        "rules": [
            *({"min_lift": 2}, {"max_length": 3}, {"max_consequent_length": 2}, {"prune_redundant": True}),
            *({"antecedent": [common, rarer]}, {"consequent": [rarer]}, {"top_per_antecedent": 1}),
            *({"sort_by": "confidence"}, {"top_k": 1000}, {"memory": "384Mi"}),
            *({"significance": 0.01}, {"min_improvement": 0.05}, {"include": [rarer]}, {"top_per_consequent": 1}),
            top | {"min_confidence": None, "sort_by": "leverage"},
        ],
    }
    thresholds: dict[str, dict[str, Any]] = {
        "itemsets": {"min_support": shape.support},
        "pairs": {"min_support": 5 / tables.baskets.size},
        "rules": {"min_support": shape.support, "min_confidence": 0.7},
    }
    for command, choices in variants.items():
        for choice in [*selections, *choices]:
            name_parts = (value if name == "kind" else name for name, value in choice.items() if value is not None)
            options = {name: value for name, value in (thresholds[command] | choice).items() if value is not None}
            group = f"{shape.name} {command}"
            yield Case(group, " ".join(name_parts) or "plain", shape, formats.LIST_PARQUET, command, options)
