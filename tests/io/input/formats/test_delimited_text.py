"""Delimited text: dialects, encodings, titles, headers and corrupt files."""

import bz2
import csv
import gzip
import io
import tracemalloc
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fimjob.errors import InvalidInput
from fimjob.io.input.detection.separator import SAMPLE_WIDTH
from fimjob.io.input.files.lines import MAX_LINE_BYTES, LineReader
from fimjob.io.input.files.listing import list_files
from fimjob.io.input.formats.delimited.table import TextTable
from fimjob.spec.input import Input

BASKETS = [["whole milk", "crème"], ["tea"], ["crème", "tea", "rye bread"], ["whole milk"]]
RAGGED = "".join(",".join(basket) + "\n" for basket in BASKETS)
ORDERS = "order,product,qty\n" + "".join(f"{n},{item},1\n" for n, basket in enumerate(BASKETS) for item in basket)
LONG_OPTIONS = {"basket_columns": ("ORDER",), "item_column": "Product"}


def quote_cells(text, separator=","):
    return "".join(separator.join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in text.splitlines())


DIALECT_VARIANTS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "spaces": lambda text: text.replace(",", " , ").replace("\n", "\xa0 \n"),
    "quotes": quote_cells,
    "spaces before quotes": lambda text: quote_cells(text, ", "),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n"),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "decomposed accents": lambda text: text.replace("è", unicodedata.normalize("NFD", "è"), 1),
    "Excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
}


@pytest.mark.parametrize("variant", DIALECT_VARIANTS)
def test_every_dialect_variant_gives_the_same_baskets(read_input, write_file, variant):
    assert read_input(write_file(DIALECT_VARIANTS[variant](RAGGED))).has_baskets(*BASKETS)
    assert read_input(write_file(DIALECT_VARIANTS[variant](ORDERS)), **LONG_OPTIONS).has_baskets(*BASKETS)


@pytest.mark.parametrize("options", [LONG_OPTIONS, {"basket_columns": (1,), "item_column": "2"}])
@pytest.mark.parametrize("title", ["Sales report\n\n", "Sales, March 2024\nMade by,Ann\n", "Report,,\n,,\n"])
def test_a_title_above_the_header_is_skipped(read_input, write_file, title, options):
    assert read_input(write_file(title + ORDERS), **options).has_baskets(*BASKETS)


def test_joined_exports_do_not_make_an_item_of_the_header(read_input, write_file):
    assert read_input(write_file(ORDERS + "\ufeff" + ORDERS), **LONG_OPTIONS).has_baskets(*BASKETS)


def test_skip_rows_skips_what_cannot_be_recognised(read_input, write_file):
    assert read_input(write_file("My shopping\n" + RAGGED), skip_rows=1).has_baskets(*BASKETS)


def test_fimi_takes_any_run_of_spaces_and_tabs(read_input, write_file):
    result = read_input(write_file("# made by hand\n1  2\t3 \r\n\n 2 2\n% the end\n", "x.dat"))
    assert result.has_baskets([1, 2, 3], [2])
    assert "2 baskets, 3 items, one basket a line, space-separated" in result.notes


def test_tags_are_not_treated_as_comments(read_input, write_file):
    assert read_input(write_file("#a #b\n#b c @d\n", "x.txt")).has_baskets(["#a", "#b"], ["#b", "c", "@d"])


def test_spmf_names_replace_the_numbers(read_input, write_file):
    text = "@CONVERTED_FROM_TEXT\n@ITEM=1=whole milk\n@ITEM=2=a=b\n@ITEM=3=tea\n@ITEM=4=tea\n1 2\n3 4 5\n"
    assert read_input(write_file(text, "x.txt")).has_baskets(["whole milk", "a=b"], ["tea (3)", "tea (4)", "5"])


@pytest.mark.parametrize("non_integer_item", ["007", "x", "+7", "-0", "7.0", str(2**63), str(-(2**63) - 1)])
def test_one_non_integer_item_makes_all_items_text(read_input, write_file, non_integer_item):
    result = read_input(write_file("7 8 9 10\n7\n" * 300 + f"7 {non_integer_item}\n", "x.dat"), tiny=True)
    assert result.has_baskets(*[["7", "8", "9", "10"], ["7"]] * 300, ["7", non_integer_item])


def test_both_ends_of_64_bits_are_integers(read_input, write_file):
    assert read_input(write_file(f"{-(2**63)} 7\n7 {2**63 - 1}\n", "x.dat")).has_baskets([-(2**63), 7], [7, 2**63 - 1])


def test_item_type_pins_the_type(read_input, write_file):
    assert read_input(write_file("007 7 8\n8\n", "x.dat"), item_type="integer").has_baskets([7, 8], [8])
    assert read_input(write_file("7 8\n8\n", "x.dat"), item_type="text").has_baskets(["7", "8"], ["8"])
    with pytest.raises(InvalidInput, match="tea"):
        read_input(write_file("7 tea\n8\n", "x.dat"), item_type="integer")


def test_an_inch_mark_is_no_quote(read_input, write_file):
    assert read_input(write_file('12" pizza,tea\ntea\n9" pie,tea,jam\n')).has_baskets(
        ['12" pizza', "tea"], ["tea"], ['9" pie', "tea", "jam"]
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_the_option(read_input, write_file, encoding):
    path = write_file(ORDERS.encode(encoding))
    with pytest.raises(InvalidInput, match=rf"input.csv, line \d.*set `encoding`.*{encoding}"):
        read_input(path, **LONG_OPTIONS)
    assert read_input(path, encoding=encoding, **LONG_OPTIONS).has_baskets(*BASKETS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ORDERS + "7,te", "line 9: expected 3 values but found 2"),
        (ORDERS + "1,tea,1\n" * 500 + "7,tea,1,1\n" + "1,tea,1\n" * 500, "line 509: expected 3 values but found 4"),
        (ORDERS + '7,"te', "line 9: a quote is never closed"),
        (gzip.compress(ORDERS.encode() * 9)[:-20], "truncated or corrupt at or before byte"),
    ],
    ids=["cut", "extra value", "open quote", "gzip"],
)
def test_a_corrupt_file_is_reported_with_the_location(read_input, write_file, content, message):
    with pytest.raises(InvalidInput, match=f"input.csv.*{message}"):
        read_input(write_file(content), tiny=True, **LONG_OPTIONS)


def test_a_line_past_the_limit_is_rejected(read_input, write_file):
    with pytest.raises(InvalidInput, match="line 2: the line is longer than the limit of 8 MiB"):
        read_input(write_file(b"1 2\n" + b"1 " * (MAX_LINE_BYTES // 2 + 1) + b"\n", "x.dat"))


def test_a_basket_of_seventy_thousand_items_is_read(read_input, write_file):
    items = [f"w{number}" for number in range(70_000)]
    assert read_input(write_file(" ".join(items) + "\nw1\n", "x.txt")).has_baskets(items, ["w1"])


@pytest.mark.parametrize("separator", [" ", ","])
def test_a_long_first_line_is_read_whole_but_only_its_start_becomes_strings(read_input, write_file, separator):
    items = range(10, 400_000)
    path = write_file(separator.join(map(str, items)) + f"\n11{separator}12\n", "x.txt")
    tracemalloc.start()
    try:
        TextTable(LineReader(list_files([str(path)])[0], None, None), Input(), None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * path.stat().st_size
    assert read_input(path).has_baskets(items, [11, 12])


def test_a_header_wider_than_the_sample_names_every_column(read_input, write_file):
    names = [f"c{number}" for number in range(SAMPLE_WIDTH + 2)]
    rows = [",".join("1" if name in basket else "0" for name in names) for basket in (names[:2], names[-2:])]
    assert read_input(write_file("\n".join([",".join(names), *rows]))).has_baskets(names[:2], names[-2:])


cells = st.text('ab1 ,"\n', min_size=1, max_size=6).map(lambda cell: cell.strip() or "a")
numbers = st.one_of(st.integers(0, 9), st.integers(0, 10**9), st.integers(-(2**63), 2**63 - 1))


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.lists(st.lists(cells, min_size=1, max_size=9), min_size=30, max_size=50))
def test_whatever_a_csv_writer_quotes_is_read_back_across_ranges(read_input, tmp_path_factory, baskets):
    text = io.StringIO()
    path = tmp_path_factory.mktemp("csv") / "x.csv"
    csv.writer(text).writerows(baskets)
    path.write_bytes(text.getvalue().encode())
    options = {"layout": "baskets", "separator": ",", "header": False, "multiline": True, "item_type": "text"}
    assert read_input(path, True, **options).has_baskets(*baskets)


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.lists(st.lists(numbers, min_size=1, max_size=90), min_size=1, max_size=20))
def test_integers_of_any_length_are_read_back(read_input, tmp_path_factory, baskets):
    path = tmp_path_factory.mktemp("fimi") / "x.dat"
    path.write_text("\n".join(" ".join(map(str, basket)) for basket in baskets))
    assert read_input(path, True, layout="baskets").has_baskets(*baskets)


@pytest.mark.parametrize("level", [1, 5, 9])
def test_bzip2_is_read_at_any_level(read_input, write_file, level):
    assert read_input(write_file(bz2.compress(RAGGED.encode(), level), "x.csv.bz2")).has_baskets(*BASKETS)


def test_a_valid_replacement_character_does_not_move_a_decoding_error(read_input, write_file):
    with pytest.raises(InvalidInput, match="line 3: byte 0xe8"):
        read_input(write_file("tea,\ufffd\ntea\n".encode() + b"cr\xe8me\n"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.csv", f"# exported on Monday\n\ufeff{ORDERS}"),
        ("x.csv", f"\ufeff{quote_cells(ORDERS)}" * 2),
        ("x.jsonl", "".join(f'\ufeff{{"order":{n},"product":"{i}"}}\n' for n, b in enumerate(BASKETS) for i in b)),
    ],
    ids=["below a comment", "before quotes", "JSON Lines"],
)
def test_a_byte_order_mark_is_removed_wherever_concatenation_puts_it(read_input, write_file, name, text):
    assert read_input(write_file(text, name), **LONG_OPTIONS).has_baskets(*BASKETS)


def test_a_first_basket_that_starts_like_a_comment_is_not_dropped(read_input, write_file):
    first = ["# 10 envelope", "tea"]
    path = write_file("# Exported on Monday\n# 10 envelope,tea\n" + RAGGED)
    with pytest.raises(InvalidInput, match=r"`skip_rows=2` if it is, or `header=false`"):
        read_input(path)
    assert read_input(path, header=False).has_baskets(first, *BASKETS)
    assert read_input(path, skip_rows=2).has_baskets(*BASKETS)
    assert read_input(write_file(f"# 10 envelope,tea\n{RAGGED}tea,# 10 envelope\n")).has_baskets(first, first, *BASKETS)


SURVEY = "id,Fruit,,Drink\n,Apple,Pear,Response\n,,,\n1,Apple,Pear,tea\n2,,Pear,tea\n"
SURVEY_BASKETS = [["Fruit=Apple", "Fruit=Pear", "Drink=tea"], ["Fruit=Pear", "Drink=tea"]]


@pytest.mark.parametrize("title", ["", "Survey 2024,,,\n"])
@pytest.mark.parametrize("ignored", ["id", 1])
def test_header_rows_counts_blank_rows_and_not_a_title(read_input, write_file, title, ignored):
    result = read_input(write_file(title + SURVEY), layout="attributes", header_rows=3, ignore_columns=(ignored,))
    assert result.has_baskets(*SURVEY_BASKETS)


def test_header_rows_applies_to_each_file_and_to_repeated_headers(read_input, write_file):
    write_file(SURVEY, "surveys/a.csv")
    directory = write_file(SURVEY * 2, "surveys/b.csv").parent
    assert read_input(directory, layout="attributes", header_rows=3, ignore_columns=("id",)).has_baskets(
        *SURVEY_BASKETS * 3
    )


def test_a_spanning_name_selects_all_its_columns(read_input, write_file):
    options = {"layout": "attributes", "header_rows": 2}
    assert read_input(write_file(SURVEY), ignore_columns=("id", "fruit"), **options).has_baskets(
        ["Drink=tea"], ["Drink=tea"]
    )
    assert read_input(write_file(SURVEY), attribute_columns=("Fruit",), **options).has_baskets(
        *(b[:-1] for b in SURVEY_BASKETS)
    )


def test_header_rows_contradicts_no_header():
    with pytest.raises(InvalidInput, match="`header_rows=2` contradicts `header=false`"):
        Input(header=False, header_rows=2)


def test_brackets_inside_an_item_are_not_those_of_a_list(read_input, write_file):
    path = write_file('items\n"[tea [1 kg], [[jam]]]"\n"[NEW] tea, jam [red]"\n')
    assert read_input(path, item_column="items", item_separator=",").has_baskets(
        ["tea [1 kg]", "jam"], ["[NEW] tea", "jam [red]"]
    )


def test_a_first_row_that_alone_has_no_id_may_belong_to_the_header(read_input, write_file):
    path = write_file("id,Q1,Q2\n,Apple,Pear\n1,Apple,\n2,,Pear\n3,Apple,Pear\n")
    options = {"layout": "attributes", "ignore_columns": ("id",)}
    with pytest.raises(InvalidInput, match="set `header_rows`"):
        read_input(path, **options)
    assert read_input(path, header_rows=2, **options).has_baskets(["Q1=Apple"], ["Q2=Pear"], ["Q1=Apple", "Q2=Pear"])
