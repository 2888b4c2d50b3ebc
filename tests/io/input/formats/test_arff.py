"""ARFF files are read with Weka's semantics."""

import gzip
import io
import random

import pytest

import fimjob
from fimjob.errors import InvalidInput

WALKS = """@relation walks
@attribute sky {clear,grey}
@attribute windy {yes,no}
@attribute walk {yes,no}
@data
clear,no,yes
clear,no,yes
grey,yes,no
grey,yes,no
clear,yes,no
grey,no,yes
"""
HEADER = "@relation r\n@attribute a {x,y}\n@attribute n numeric\n@attribute s string\n@data\nx,1,s\n"


def test_the_header_is_no_basket_and_each_value_is_an_item_of_its_attribute(write_file):
    result = fimjob.itemsets(write_file(WALKS, "walks.arff"), min_count=3)
    counts = {frozenset(row["items"]): row["count"] for row in result.to_arrow().to_pylist()}
    assert (result.summary["baskets"], len(counts)) == (6, 8) and counts[frozenset(["windy=no", "walk=yes"])] == 3


def test_a_file_is_known_by_its_content_under_any_comments(read_input, write_file, monkeypatch):
    content = ("\ufeff" + "% it's a comment\r\n\r\n" * 500 + WALKS.upper()).encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(content))))
    assert read_input("-").baskets == read_input(write_file(WALKS.upper(), "x.arff")).baskets
    assert read_input(write_file(content, "x.txt")).baskets[frozenset(["SKY=CLEAR", "WINDY=NO", "WALK=YES"])] == 2


QUOTED_FORMS = {
    "plain": ["plain", "'plain'"],
    "a, b": ["'a, b'", '"a, b"'],
    "it's": [r"'it\'s'", '"it\'s"'],
    "50%": [r"'50\%'", "'50%'"],
    "?": ["'?'"],
    "{é}": ["'{é}'", r"'\173é}'"],
    "a\\b\tc": [r"'a\\b\tc'"],
}


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("sparse_fraction", [0, 0.5, 1])
def test_dense_and_sparse_rows_give_the_same_baskets(read_input, write_file, sparse_fraction, tiny):
    rng = random.Random(1)
    declared = ", ".join(forms[0] for forms in QUOTED_FORMS.values())
    lines = ["@RELATION 'a b'", f"@attribute 'the kind'\t{{{declared}}} % note", "@Attribute n INTEGER [0,2]"]
    lines += ["@attribute code{7,007}", '@attribute day date "yyyy-MM-dd"', "", "@DATA % rows follow"]
    baskets = []
    for _ in range(300):
        kind = rng.choice([*QUOTED_FORMS, None])
        number = rng.choice([0, 0, 1, -2.5, None])
        code = rng.choice(["7", "007"])
        day = rng.choice(["2024-01-31", None])
        row = {"the kind": kind, "n": number, "code": code, "day": day}
        baskets.append([f"{name}={value}" for name, value in row.items() if value is not None])
        cells = [
            kind and rng.choice(QUOTED_FORMS[kind]),
            None if number is None else rng.choice(["{}", "{:+.2e}"]).format(number),
            code,
            day,
        ]
        cells = ["?" if cell is None else cell for cell in cells]
        if rng.random() < sparse_fraction:
            explicit_indexes = [index for index, value in enumerate(row.values()) if value not in ("plain", 0, "7")]
            line = "{" + ", ".join(f"{index} {cells[index]}" for index in explicit_indexes) + "}"
        else:
            line = rng.choice([",", ", ", "\t"]).join(cells)
        lines.append(line + rng.choice(["", "", ", {1}", " % it's {odd}", "\n\n% x,y"]))
    assert read_input(write_file("\r\n".join(lines), "x.arff"), tiny).has_baskets(*baskets)


def test_an_empty_sparse_row_has_every_first_value_and_a_row_of_gaps_is_an_empty_basket(read_input, write_file):
    text = "@relation r\n@attribute a {x,y}\n@attribute n real\n@data\n{}\n?,?\n{0 ?}\n"
    assert read_input(write_file(text, "x.arff")).has_baskets(["a=x", "n=0"], [], ["n=0"])


def test_numeric_attributes_get_bins_and_nominal_numbers_do_not(read_input, write_file):
    header = f"@relation r\n@attribute n numeric\n@attribute code {{{','.join(map(str, range(40)))}}}\n@data\n"
    items = set().union(*read_input(write_file(header + "".join(f"{n},{n}\n" for n in range(40)), "x.arff")).baskets)
    assert sum(item.startswith("n=") for item in items) == 4 and {f"code={n}" for n in range(40)} < items


def test_other_layouts_and_conditions_can_name_attributes(read_input, write_file):
    path = write_file(HEADER + "{0 y, 1 1, 2 t}\n{1 2, 2 u}\ny,3,v\n", "x.arff")
    assert read_input(path, basket_columns=("n",), item_column="s", where=("n < 3",)).has_baskets("st", "u")
    assert read_input(path, ignore_columns=("n", "s"), where=("a = y",)).has_baskets(["a=y"], ["a=y"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x,1", "expected 3 values"),
        ("x,,s", "expected 3 values"),
        ("x,1,two words", "expected 3 values"),
        ("x,{,}", "expected 3 values"),
        ("{0 y, 2 s", "expected 3 values"),
        ("{0 y, 2}", "expected 3 values"),
        ("z,1,s", "does not declare this value of 'a'"),
        ("x,one,s", "'n' is not a number"),
        ("x,12345678901234567891,s", "too many digits"),
        ("x,1,'s", "quote is never closed"),
        ("x,1,s,{2}", "weight other than 1"),
        ("{2 s},{0.5}", "weight other than 1"),
        ("{2 s, 0 y}", "must ascend"),
        ("{2 s, 3 y}", "must ascend"),
        ("{0 y}", "must give the value of the string attribute 's'"),
    ],
)
def test_an_invalid_row_is_reported_with_its_line(read_input, write_file, line, cause):
    with pytest.raises(InvalidInput, match=f"x.arff, line 7: .*{cause}"):
        read_input(write_file(f"{HEADER}{line}\nx,1,s\n", "x.arff"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("@relation r\n@attribute bag relational\n", "line 2: the attribute 'bag' has the type 'relational'"),
        ("@relation r\n@attribute a {x,\ny}\n@data\n", "line 2: the attribute 'a'"),
        ("@relation r\n@attribute a {x}\nx\n", "line 3: expected @relation"),
        ("@relation r\n@attribute a {x}\n", "no line @data"),
    ],
)
def test_an_invalid_header_is_rejected(read_input, write_file, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_input(write_file(text, "x.arff"))
