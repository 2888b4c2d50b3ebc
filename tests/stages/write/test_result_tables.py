import pyarrow as pa
import pytest

import fimjob

pytestmark = pytest.mark.filterwarnings("ignore:.*no ")

ORDERS = pa.table(
    {
        "order": [1, 1, 1, 2, 2, 2, 3, 3],
        "sku": pa.array([10, 20, 30, 10, 20, 30, 10, 20], pa.int16()),
        "name": ["tea", "tea", None, "tea", "tea", None, "chai", "tea"],
    }
)
LONG_OPTIONS = {"basket_columns": ["order"], "item_column": "sku"}
NAMES = {10: "tea", 20: "tea", 30: None}
JOBS = [
    ("itemsets", {}, {"items": "item_names"}),
    ("pairs", {}, {"item_a": "item_a_name", "item_b": "item_b_name"}),
    ("rules", {"min_confidence": 0.5}, {"antecedent": "antecedent_names", "consequent": "consequent_names"}),
]


@pytest.mark.parametrize(("job", "options", "columns"), JOBS)
def test_names_accompany_their_items_even_when_shared_or_missing(job, options, columns, tmp_path):
    result = getattr(fimjob, job)(
        ORDERS, min_count=1, label_column="name", output=tmp_path / "out", **LONG_OPTIONS, **options
    )
    leading = [name for pair in columns.items() for name in pair]
    assert result.schema.names[: len(leading) + 1] == [*leading, "count"]
    assert len(result.to_pandas()) >= 3
    for row in result:
        for items, names in columns.items():
            assert row[names] == (NAMES[row[items]] if job == "pairs" else [NAMES[item] for item in row[items]])


@pytest.mark.parametrize(("job", "options", "columns"), JOBS)
@pytest.mark.parametrize("data_type", [pa.int16(), pa.uint32(), pa.int64(), pa.string()], ids=str)
def test_items_keep_their_type_and_an_empty_result_its_columns(job, options, columns, data_type):
    orders = ORDERS.set_column(1, "sku", ORDERS["sku"].cast(data_type))
    full, empty = (
        getattr(fimjob, job)(orders, min_count=count, **LONG_OPTIONS, **options).to_arrow() for count in (1, 9)
    )
    assert len(full) and not len(empty)
    assert full.schema == empty.schema
    assert {full[name].type for name in columns} == {data_type if job == "pairs" else pa.list_(data_type)}


def test_no_measures_leaves_the_counts_alone():
    assert list(fimjob.pairs([[1, 2], [2]], min_count=1, measures=[])) == [{"item_a": 1, "item_b": 2, "count": 1}]
