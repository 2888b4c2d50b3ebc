import gzip
import json

import pytest

from fimjob.errors import InvalidInput

LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "item"}
LINES = [{"order": n // 2, "note": '],{"\n' * (n % 40), "item": f"thé {n % 7}"} for n in range(4000)]


@pytest.mark.parametrize(
    ("name", "indent", "encoding"),
    [("x.json", None, "utf-8"), ("x.json.gz", 2, "utf-8-sig"), ("x.json", 1, "utf-16")],
)
def test_an_array_of_objects_equals_its_json_lines(read_input, write_file, name, indent, encoding):
    content = json.dumps(LINES, indent=indent, ensure_ascii=False).encode(encoding)
    path = write_file(gzip.compress(content) if name.endswith(".gz") else content, name)
    expected = read_input(write_file("\n".join(map(json.dumps, LINES)), "x.jsonl"), **LONG_OPTIONS)
    assert read_input(path, encoding=encoding, **LONG_OPTIONS).baskets == expected.baskets
    assert expected.baskets.total() == 2000


def test_nested_objects_that_resemble_elements_are_not_split_off(read_input, write_file):
    lines = [{"order": n // 2, "item": f"i{n % 2}", "parts": [{"order": 0}] * (n % 5)} for n in range(20_000)]
    actual = read_input(write_file(json.dumps(lines), "x.json"), **LONG_OPTIONS)
    assert actual.has_baskets(*[["i0", "i1"]] * 10_000)


@pytest.mark.parametrize("invalid", ['{"order": 1 "item": "a"}', '{"order": 1, "item": "a\nb"}', ""])
def test_an_invalid_element_among_many_is_rejected_with_its_number(read_input, write_file, invalid):
    elements = ['{"order": 1, "item": "a"}'] * 20_000
    elements[15_000] = invalid
    with pytest.raises(InvalidInput, match="not valid JSON, in element 15,001"):
        read_input(write_file(f"[{','.join(elements)}]", "x.json"), **LONG_OPTIONS)


def test_an_array_in_a_file_with_another_name_needs_format(read_input, write_file):
    path = write_file(json.dumps(LINES[:2], indent=2), "export")
    with pytest.raises(InvalidInput, match="is one JSON array; set `format=jsonl`"):
        read_input(path, **LONG_OPTIONS)
    assert read_input(path, format="jsonl", **LONG_OPTIONS).has_baskets(["thé 0", "thé 1"])


def test_an_array_of_arrays_is_distinguished_from_lines_of_arrays(read_input, write_file):
    assert read_input(write_file('[["a","b"],["a"]]', "x.json")).has_baskets("ab", "a")
    assert read_input(write_file('["a","b"]\n["a"]\n', "x.json")).has_baskets("ab", "a")


@pytest.mark.parametrize("text", ['[["a"],["b"', '[["a"],["b"]', '[["a"],["b"]] []', '[["a"],[b]]', '[["a"],]'])
def test_an_invalid_array_is_rejected_with_its_element(read_input, write_file, text):
    with pytest.raises(InvalidInput, match=r"x\.json is truncated or not valid JSON, in element 2"):
        read_input(write_file(text, "x.json"))
