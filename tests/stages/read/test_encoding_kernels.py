"""The readers' kernels, compared with pure Python."""

import json
import random
import re

import numpy as np
import pyarrow as pa
import pytest

from fimjob.io.input import values
from fimjob.io.input.files.lines import contains_irregular_quotes
from fimjob.io.input.formats.flat_json import parse_flat_columns
from fimjob.stages.read.batches import load_batch, store_batch
from fimjob.stages.read.columns import narrow_columns
from tests.stages.read.test_item_counts import open_small_run


def encode_by_first_appearance(column):
    numbers = {}
    return [numbers.setdefault(value, len(numbers)) for value in column], list(numbers)


@pytest.mark.parametrize("distinct", [1, 1024, 1025, 30_000])
def test_integer_codes_are_stable_while_the_hash_table_grows(distinct):
    keys = np.random.default_rng(0).integers(distinct, size=50_000) * -(1 << 40)
    codes, actual = values.enumerate_integers(keys)
    assert (codes.tolist(), actual.tolist()) == encode_by_first_appearance(keys.tolist())


# Strings of every length that differ in one byte at each index.
SIMILAR_TEXTS = [("a" * index + "b").ljust(size, "a")[:size] for size in range(70) for index in range(size + 1)] + [
    "\0",
    "é",
]


def test_texts_that_differ_in_any_byte_get_different_hashes_and_numbers():
    texts = random.Random(0).sample(SIMILAR_TEXTS * 2, 2 * len(SIMILAR_TEXTS))
    codes, actual = values.enumerate_values(pa.array(["cut off", *texts, "x"])[1:])
    assert (codes.tolist(), actual.to_pylist()) == encode_by_first_appearance([*texts, "x"])
    assert len(set(values.compute_hash_keys(pa.array(SIMILAR_TEXTS))[0])) == len(SIMILAR_TEXTS)


@pytest.mark.parametrize("has_collisions", [False, True])
def test_text_keys_are_found_by_their_text_and_not_their_hash(monkeypatch, has_collisions):
    if has_collisions:
        monkeypatch.setattr(values, "hash_texts", lambda ends, text, hashes: hashes.fill(7))
    assert values.find_key_rows(pa.array(["a", "7", "b"]), pa.array(["b", "c", "a"])).tolist() == [2, -1, 0]
    assert values.find_key_rows(pa.array(["a", "7", "b"]), pa.array([8, 7])).tolist() == [-1, 1]


def test_strings_with_colliding_hashes_get_distinct_codes(monkeypatch):
    monkeypatch.setattr(values, "hash_texts", lambda ends, text, hashes: hashes.fill(7))
    for text in filter(None, SIMILAR_TEXTS):
        if text != (reference := "a" * len(text)):
            assert values.enumerate_values(pa.array([reference, text, reference]))[0].tolist() == [0, 1, 0]


def test_quotes_are_plain_exactly_if_each_opens_a_cell_and_closes_on_its_line():
    cell = r'(?:"[^"\r\n]*")*(?:"[^"\r\n]*\Z|[^",\r\n]*)'
    reference = re.compile(rf"{cell}(?:[,\r\n]{cell})*")
    rng = random.Random(0)
    outcomes = set()
    for _ in range(1500):
        text = "".join(rng.choices(['"a, b",', "milk,", '"12"" pizza"\r\n', '""\n'], k=rng.randrange(40)))
        index = rng.randrange(len(text) + 1)
        text = text[:index] + rng.choice(['"', " ", "\n", "\r", ""]) + text[index:]
        outcomes.add(is_odd := contains_irregular_quotes(bytearray(text.encode()), ","))
        assert is_odd == (not reference.fullmatch(text)), text
    assert outcomes == {False, True}


@pytest.mark.parametrize("edge", [0, 255, 256, 65_535, 65_536, 2**32 - 1, 2**32, -1, -(2**31), -(2**31) - 1])
@pytest.mark.parametrize("other", [pa.array([-3, 1], pa.int8()), pa.array(["a", "b"]).dictionary_encode(), [1, None]])
def test_narrowed_columns_load_as_they_were(edge, other):
    columns = [pa.array([edge, 1]), pa.array(other)]
    narrow, types = narrow_columns(columns)
    assert (narrow[0].nbytes < columns[0].nbytes) == (-(2**31) <= edge < 2**32)
    with open_small_run() as run:
        assert load_batch(run, store_batch(run, *narrow, types=types)) == columns


def test_flat_json_parsing_equals_a_json_parser_or_falls_back():
    types = {0: pa.int64(), 2: pa.string()}
    rng = random.Random(0)
    parsed_count = 0
    for _ in range(2000):
        rows = [
            {"id": rng.choice([0, -7, 2**63 - 1]), "a longer key": other, "": rng.choice(["", "é, {}", "x" * 70])}
            for other in rng.choices([None, True, False, -0.25, 10, "s"], k=2)
        ]
        style = rng.choice([(",", ":"), (", ", ": ")])
        text = "".join(json.dumps(row, separators=style, ensure_ascii=False) + "\n" for row in rows)
        assert parse_flat_columns(bytearray(text.encode()), list(rows[0]), types)
        index = rng.randrange(len(text) - 1)
        text = text[:index] + rng.choice([*'"\\ \n\t0.-e,}', ""]) + text[index + rng.randrange(2) :]
        if columns := parse_flat_columns(bytearray(text.encode()), list(rows[0]), types):
            parsed_count = parsed_count + 1
            parsed = [json.loads(line) for line in text.split("\n") if line]
            assert [columns[0].to_pylist(), columns[2].to_pylist()] == [[r[key] for r in parsed] for key in ("id", "")]
    assert parsed_count > 100


@pytest.mark.parametrize("special_value", ["tea", "a\0", "é" * 200_000, None], ids=["short", "nul", "long", "none"])
def test_python_strings_are_read_with_any_content(read_input, special_value):
    baskets = [[f"no. {number % 7}", "", "crème"] for number in range(2000)] + [[special_value, "a"]]
    assert read_input(baskets).has_baskets(*(filter(None, basket) for basket in baskets))


@pytest.mark.parametrize("format_list", [str, json.dumps, lambda basket: json.dumps(basket, separators=",:")])
def test_printed_lists_are_read_identically_with_and_without_escapes(read_input, format_list):
    baskets = [["tea", "a, b"], ["it's", '12"'], [], [1, 2], ["é"], ["1", "tea"], ["a\\"]]
    table = pa.table({"items": [*map(format_list, baskets), None]})
    assert read_input(table, layout="list").has_baskets(*(map(str, basket) for basket in baskets))


@pytest.mark.parametrize("special_value", [[], [None], [[2**63 - 1]], [[1.0]]])
@pytest.mark.parametrize("format_list", [str, lambda basket: json.dumps(basket, separators=",:")])
def test_printed_lists_of_integers_stay_integers(read_input, format_list, special_value):
    baskets = [[1, -20, 0], [], [10**17, 1], *special_value]
    actual = read_input(
        pa.table({"items": [None if basket is None else format_list(basket) for basket in baskets]}), layout="list"
    )
    assert actual.has_baskets(*(basket for basket in baskets if basket is not None)) and actual.type == "int64"


def test_lists_of_texts_are_read_as_pandas_holds_those_of_parquet(read_input):
    baskets = [["tea", None, "é"], [], ["tea"]]
    frame = pa.table({"items": baskets}).to_pandas()
    assert isinstance(frame["items"][0], np.ndarray)
    assert read_input(frame).has_baskets(["tea", "é"], [], ["tea"])
