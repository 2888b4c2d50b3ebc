"""Attribute tables, attribute columns and bins."""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fimjob
from fimjob.errors import InvalidInput
from fimjob.spec.input import Input
from tests.survey import OPTIONS, RULES, compute_expected_rules, generate_survey, index_rules

ATTRIBUTES = {"layout": "attributes"}


def count_items(result):
    return Counter(item for basket in result.baskets.elements() for item in basket)


def test_rules_for_one_column_equal_those_from_pandas_and_the_oracle(run_command_line):
    frame = generate_survey()
    expected = compute_expected_rules(frame)
    assert len(expected) > 100 and {consequent for _, consequent in expected} == {"happy=yes", "happy=no"}
    assert index_rules(fimjob.rules(frame, **OPTIONS, **RULES)) == expected
    frame.to_csv("survey.csv", index=False)
    cli_result = run_command_line(
        "rules survey.csv --layout attributes --bin age=18,35,65 --bin hours:3 --missing ? --ignore-column id "
        "--min-count 12 --min-confidence 0.55 --consequent Happy=* -o rules"
    )
    assert "cut into equally filled bins, which --bin can change: 'income' at" in cli_result.output
    assert index_rules(fimjob.open("rules")) == expected


numbers = st.one_of(st.integers(-3, 3).map(float), st.floats(allow_nan=False, allow_infinity=False))


@settings(max_examples=25, database=None)
@given(st.lists(numbers, min_size=1, max_size=300), st.integers(2, 7), st.booleans())
def test_bins_are_cut_at_exact_quantiles_however_the_rows_are_divided(read_input, values, bins, tiny):
    ordered = sorted(values)
    distinct = sorted(set(values))
    quantiles = [ordered[-(-(len(values) - 1) * bin_index // bins)] for bin_index in range(1, bins)]
    cuts = sorted({max(quantile, distinct[:2][-1]) for quantile in quantiles})
    stream = pa.table({"x": values}).to_reader(max_chunksize=37)  # which can be read only once
    counts = count_items(read_input(stream, tiny, bins=(f"x:{bins}",)))
    ends = {tuple(map(float, item[3:-1].split(","))): count for item, count in counts.items()}
    edges = [-np.inf, *cuts, np.inf]
    assert ends == Counter(tuple(edges[index : index + 2]) for index in np.searchsorted(cuts, values, "right"))


@pytest.mark.parametrize(("distinct", "items"), [(20, 20), (21, 4)])
def test_more_than_twenty_numbers_get_four_bins(read_input, write_file, distinct, items):
    path = write_file("n,code\n" + "".join(f"{n % distinct},0{n % distinct}0\n" for n in range(420)))
    counts = count_items(read_input(path, tiny=True, **ATTRIBUTES))
    assert Counter(item.partition("=")[0] for item in counts) == {"n": items, "code": distinct}
    assert len(count_items(read_input(path, bins=("code:2",), attribute_columns=("code",)))) == 2
    assert len(count_items(read_input(path, bins=("n:none",), attribute_columns=("n",)))) == distinct


def test_a_lowest_value_that_fills_most_rows_gets_a_bin_of_its_own(read_input):
    counts = count_items(read_input(pa.table({"gain": [0] * 900 + list(range(5, 105))}), **ATTRIBUTES))
    assert counts == {"gain=[-inf,5)": 900, "gain=[5,inf)": 100}


def test_a_string_among_many_numbers_fails_the_job_until_it_is_called_missing(read_input, write_file):
    path = write_file("age;sex\n" + "".join(f"{n},5;f\n" for n in range(300)) + "NA;m\n")
    with pytest.raises(InvalidInput, match=r"cannot cut 'age'.*`missing=NA`.*`bins=age:none`"):
        read_input(path, tiny=True, **ATTRIBUTES)
    counts = count_items(read_input(path, tiny=True, missing=("NA",), **ATTRIBUTES))
    assert counts["age=[-inf,75.5)"] == 75 and counts["sex=m"] == 1 and len(counts) == 6


@pytest.mark.parametrize(
    ("template", "error"), [("{:,.2f}", None), ("${}", None), ("{:,}", "decimal_separator"), ("{} %", "other unit")]
)
def test_numbers_as_a_spreadsheet_shows_them_are_not_treated_as_strings(read_input, write_file, template, error):
    path = write_file("income;sex\n" + "".join(f"{template.format(990 + n)};f\n" for n in range(30)))
    with pytest.raises(InvalidInput, match=error) if error else nullcontext():
        assert "'income' at 998, 1005, 1012" in read_input(path, separator=";", **ATTRIBUTES).notes


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ("attributes", "a,b,c\n" + "p,q,1\nq,q,2\n" * 3 + "Summe,,9\n"),
        ("one-hot", ",a,b\n" + "".join(f"{n},1,0\n{n}0,1,1\n" for n in range(1, 4)) + "Summe,6,3\n"),
        ("one-hot", ",a,b\n" + "".join(f"{n},2,0\n{n}0,1,3\n" for n in range(1, 4)) + "Summe,9,9\n"),
    ],
)
def test_a_line_of_totals_is_not_mined(read_input, write_file, layout, text):
    with pytest.raises(InvalidInput, match=r"may be a footer.*`header=true`"):
        read_input(write_file(text), layout=layout)
    assert read_input(write_file(text), layout=layout, header=True).baskets.total() == 7


def test_a_row_of_missing_values_is_a_basket_and_a_blank_row_is_none(read_input, write_file):
    path = write_file("id,a,b\n1,x,y\n2,?,?\n3,,\n,,\n\n4,x,-999.0\n")
    result = read_input(path, ignore_columns=("id",), missing=("?", -999), **ATTRIBUTES)
    assert result.has_baskets(["a=x", "b=y"], [], [], ["a=x"])


def test_files_may_differ_in_the_order_and_case_of_columns_but_not_in_the_columns(read_input, write_file, tmp_path):
    write_file("size,Colour\n1,red\n2,red\n1,red\n", "shop=a/run=1/1.csv")
    write_file("colour,size\nblue,2.0\n", "shop=b/run=1/2.csv")
    red = [["size=1", "Colour=red", "shop=a"]] * 2 + [["size=2", "Colour=red", "shop=a"]]
    assert read_input(tmp_path, **ATTRIBUTES).has_baskets(*red, ["size=2", "Colour=blue", "shop=b"])
    write_file("size,colour,x\n1,a,2\n", "shop=b/run=1/3.csv")
    with pytest.raises(InvalidInput, match="differs from the other files in the columns 'x'"):
        read_input(tmp_path, **ATTRIBUTES)


def test_a_first_row_that_may_be_a_header_is_not_guessed(read_input, write_file):
    with pytest.raises(InvalidInput, match="`header=true` or `header=false`"):
        read_input(write_file("name,town\nann,rome\nbob,oslo\n"), **ATTRIBUTES)


@pytest.mark.parametrize("tiny", [False, True])
def test_attribute_columns_join_the_baskets_of_order_lines_and_lists(read_input, tiny):
    rows = [(order, item, order % 50 if item < 2 else None) for order in range(200) for item in range(1 + order % 3)]
    lines = pd.DataFrame(rows, columns=["order", "item", "age"]).sample(frac=1, random_state=1)
    baskets = [[*map(str, range(1 + n % 3)), "age=[-inf,18)" if n % 50 < 18 else "age=[18,inf)"] for n in range(200)]
    options = {"item_column": "item", "attribute_columns": ("age",), "bins": ("age=18",)}
    assert read_input(lines, tiny, basket_columns=("order",), **options).has_baskets(*baskets)
    assert read_input(lines.groupby("order").agg({"item": list, "age": "max"}), tiny, **options).has_baskets(*baskets)


def test_a_whole_column_can_be_excluded_but_not_included():
    frame = pd.DataFrame({"a": ["x", "y"], "ab": ["x", "x"]})
    assert [row["items"] for row in fimjob.itemsets(frame, min_count=1, exclude="a=*", **ATTRIBUTES)] == [["ab=x"]]
    with pytest.raises(InvalidInput, match="every item of a column"):
        fimjob.itemsets(frame, min_count=1, include="a=*", **ATTRIBUTES)
    with pytest.warns(UserWarning, match=r"'abc=\*' is not in the data; did you mean 'ab=\*'"):
        fimjob.itemsets(frame, min_count=1, exclude="abc=*", **ATTRIBUTES)


def test_ranges_that_pandas_cut_and_flags_with_gaps_are_values(read_input):
    frame = pd.DataFrame({"age": pd.cut([5, 30, np.nan], [0, 18, 65]), "ok": [True, np.nan, False]})
    assert read_input(frame, **ATTRIBUTES).has_baskets(["age=(0,18]", "ok=true"], ["age=(18,65]"], ["ok=false"])


@pytest.mark.parametrize("text", ["age", "age:1", "age:x", "age=", "age=3,2", "age=nan", ":4"])
def test_invalid_bins_are_rejected(text):
    with pytest.raises(InvalidInput, match="`bins` takes"):
        Input(bins=(text,))
