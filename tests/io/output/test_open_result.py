"""Opening results that another job, release or tool wrote."""

import math
from pathlib import Path

import pytest

import fimjob
from fimjob.errors import InvalidInput

pytestmark = pytest.mark.usefixtures("in_empty_directory")

FORMAT_1_DIRECTORY = Path(__file__).parent / "format-1"


def test_infinity_round_trips_from_json_lines():
    Path("out.jsonl").write_text('{"item_a":1,"item_b":2,"count":3,"conviction":1e+308}\n')
    assert [row["conviction"] for row in fimjob.open("out.jsonl")] == [math.inf]


@pytest.mark.parametrize("name", ["folder", "file.parquet"])
def test_a_result_stored_by_the_first_release_still_opens(name):
    result = fimjob.open(FORMAT_1_DIRECTORY / name)
    assert (result.kind, len(result), result.summary["baskets"]) == ("rules", 1, 4)
    assert list(result) == [
        {"antecedent": ["jam"], "consequent": ["bread"], "count": 2, "support": 0.5, "confidence": 1.0, "lift": 4 / 3}
    ]


def test_open_rejects_missing_or_incomplete_results(shop_file):
    [part] = fimjob.itemsets(shop_file, min_count=2, output="out").summary["parts"]
    Path("orders.csv").write_text("order,item\n1,a\n")

    def get_open_error(path="out"):
        with pytest.raises(InvalidInput) as error:
            fimjob.open(path)
        return str(error.value)

    assert "no result at" in get_open_error("absent.csv")
    assert "not a result" in get_open_error("orders.csv")
    Path("out", part).write_bytes(b"PAR1")
    assert part in get_open_error()
    Path("out", part).unlink()
    assert "is incomplete" in get_open_error()
    Path("out/_summary.json").write_text('{"formatVersion": 2, "parts": {"new": "shape"}}')
    assert "upgrade fimjob" in get_open_error()
    Path("out/_summary.json").unlink()
    assert "no finished result" in get_open_error()


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize("item", ["7", 7])
def test_json_lists_distinguish_numeric_strings_from_integers(tmp_path, name, item):
    fimjob.itemsets([[item]], min_count=1, output=tmp_path / name)
    assert [row["items"] for row in fimjob.open(tmp_path / name)] == [[item]]


@pytest.mark.parametrize("items", [["a", "b", "c"], [1, 2, 3]])
def test_a_result_that_another_tool_filtered_and_saved_opens_with_the_same_types(items):
    result = fimjob.itemsets([items, items[:2]], min_count=1)
    expected = [row for row in result if row["count"] == 2]
    result.to_pandas().query("count == 2").to_parquet("pandas.parquet", index=True)
    result.to_polars().filter(count=2).write_parquet("polars.parquet")
    for saved in map(fimjob.open, ["pandas.parquet", "polars.parquet"]):
        assert (saved.to_arrow().schema, list(saved)) == (result.schema, expected)


def test_a_csv_result_opens_as_a_spreadsheet_saves_it():
    Path("out.csv").write_bytes(b"\xef\xbb\xbfitem_a,item_b,count\r\ntea,jam,3\r\n\r\n")
    assert list(fimjob.open("out.csv")) == [{"item_a": "tea", "item_b": "jam", "count": 3}]


@pytest.mark.parametrize(
    ("name", "content"),
    [("out.csv", "item_a,item_b,count\n1,2,many\n"), ("out.jsonl", '{"items":[1],"count":1}\n{"items":[2]}\n')],
)
def test_a_corrupt_text_result_is_rejected(name, content):
    Path(name).write_text(content)
    with pytest.raises(InvalidInput, match="not a result"):
        fimjob.open(name).to_arrow()


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_long_items_with_line_breaks_round_trip_from_several_batches(name):
    items = [f'{number}":1e999,\n"x' * 20_000 for number in range(5)]
    expected = list(fimjob.pairs([items], min_count=1))
    fimjob.pairs([items], min_count=1, output=name)
    assert len(list(fimjob.open(name).batches())) > 1
    assert list(fimjob.open(name)) == expected
