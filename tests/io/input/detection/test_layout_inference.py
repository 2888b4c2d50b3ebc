"""A layout is inferred only if the data is unambiguous."""

import random
import re

import numpy as np
import pandas as pd
import pytest

from fimjob.errors import InvalidInput

PRODUCTS = ["whole milk", "tea", "jam", "rye bread", "eggs", "salt", "rice"]
_rng = random.Random(1)
LINES = [(order, item) for order in range(1, 30) for item in _rng.sample(PRODUCTS, _rng.randint(1, 4))]
SHUFFLED = _rng.sample(LINES, len(LINES))
BASKETS = [[item for other, item in LINES if other == order] for order in range(1, 30)]


def format_lines(template, rows=LINES):
    return "".join(template.format(order, item, PRODUCTS.index(item) + 1) + "\n" for order, item in rows)


AMBIGUOUS_FILES = {
    "header.csv": "order_id,product\n" + format_lines("{},{}"),
    "foreign.csv": "Beleg;Ware\n" + format_lines("B{};{}"),
    "three rows.csv": "1,tea\n1,jam\n2,tea\n",
    "text keys.csv": format_lines("o{},{}", SHUFFLED),
    "numbers.csv": format_lines("{0},{2}", SHUFFLED),
    "numbers.tsv": format_lines("{0}\t{2}"),
    "numbers.txt": format_lines("{0} {2}"),
    "quest.dat": format_lines("{0} {0} {2}"),
    "wide numbers.txt": format_lines("{0} {2} 1 20240101"),
    "wide words.txt": format_lines("{0} p{2} 1 2.50", SHUFFLED),
    "one-hot with no header.txt": "1 0 1\n0 1 1\n1 1 0\n",
    "printed sets.csv": "{tea,jam}\n{tea}\n{jam,rice,salt}\n",
    "words.txt": "order item\n" + format_lines("{0} p{2}"),
    "title.csv": "Sales\n\n" + format_lines("{},{},2024-01-01") + "Total\n",
    "optional column.csv": "".join(f"o{o},{item}{',promo' * (o % 2)}\n" for o, item in LINES),
    "optional columns.csv": "".join(f"o{o},{item},{'promo' * (o % 2)},{'web' * (o % 3 > 0)}\n" for o, item in LINES),
    "optional number.csv": "".join(f"{o},{PRODUCTS.index(item)},{'2' * (o % 2)}\n" for o, item in LINES),
    "ids.csv": "".join(f"T{n},{','.join(basket)}\n" for n, basket in enumerate(BASKETS)),
    "ids.txt": "".join(f"T{n} {' '.join(i.replace(' ', '_') for i in b)}\n" for n, b in enumerate(BASKETS)),
    "numbered ids.dat": "".join(f"{n} {' '.join(str(PRODUCTS.index(i)) for i in b)}\n" for n, b in enumerate(BASKETS)),
    "sizes.csv": "".join(f"{len(basket)},{','.join(basket)}\n" for basket in BASKETS),
    "numbered ids.csv": "".join(f"{n},{','.join(str(PRODUCTS.index(i)) for i in b)}\n" for n, b in enumerate(BASKETS)),
    "packed.csv": "".join(f'"{",".join(basket)}"\n' for basket in BASKETS),
    "packed with ids.csv": "id,items\n" + "".join(f'{n},"{",".join(b)}"\n' for n, b in enumerate(BASKETS)),
    "one-hot with ids.csv": "id,tea,jam\n7,1,0\n8,1,1\n9,0,1\n",
    "one-hot with no header.csv": "1,0,1\n0,1,1\n1,1,0\n",
    "one-hot with a late index.csv": "tea,jam,,rice\nTRUE,FALSE,0,TRUE\nFALSE,FALSE,1,TRUE\nTRUE,TRUE,2,FALSE\n",
    "survey with blanks.csv": "Q1,Q2,Q3\n" + "m,tea,car\nf,coffee,bus\nf,tea,\nm,coffee,car\n" * 10,
    "ranking.csv": "Q1,Q2,Q3\n" + "1,2,3\n2,3,1\n3,1,2\n" * 10,
    "few ids.csv": "T1,a,b\nT2,b,c,d\nT3,a,c\nT4,a,b,d\n",
    "quantities.csv": "tea,jam,rice\n2,0,1\n0,3,0\n",
    "two separators.csv": "milk, 1 l;tea\njam, red;milk, 1 l;tea\ntea\nrice;jam, red\n",
    "spaces.csv": "whole milk\nrye bread\ntea\n",
}


@pytest.mark.parametrize("name", AMBIGUOUS_FILES)
def test_a_file_that_could_be_read_several_ways_is_rejected_with_options(read_input, write_file, name):
    with pytest.raises(InvalidInput, match=r"`(layout|item_column|separator)="):
        read_input(write_file(AMBIGUOUS_FILES[name], name))


@pytest.mark.parametrize("name", ["header.csv", "foreign.csv", "text keys.csv", "optional columns.csv"])
def test_no_column_is_guessed_for_order_lines(read_input, write_file, name):
    path = write_file(AMBIGUOUS_FILES[name], name)
    with pytest.raises(InvalidInput, match="`basket_columns=COLUMN` `item_column=COLUMN`") as error:
        read_input(path)
    assert "`layout=baskets`" not in str(error.value)
    assert read_input(path, basket_columns=(1,), item_column=2).has_baskets(*BASKETS)


@pytest.mark.parametrize("name", ["ids.csv", "sizes.csv", "packed.csv", "packed with ids.csv"])
def test_the_first_options_that_are_offered_work(read_input, write_file, name):
    path = write_file(AMBIGUOUS_FILES[name], name)
    with pytest.raises(InvalidInput) as error:
        read_input(path)
    suggested_options = re.findall(r"`(\w+)=([^`]*)`", str(error.value).splitlines()[1])
    assert read_input(
        path, **{key: (value,) if key.endswith("s") else value for key, value in suggested_options}
    ).has_baskets(*BASKETS)


@pytest.mark.parametrize(
    ("name", "text", "baskets"),
    [
        ("x.csv", "a,b,c\na,b,c\n", ["abc", "abc"]),
        ("x.csv", "a,b\nb,c\na,c\n", ["ab", "bc", "ac"]),
        ("x.csv", "a,b\n" * 7 + "c\n" * 18, ["ab"] * 7 + ["c"] * 18),
        ("x.csv", "a,b\n" * 20 + "c\n", ["ab"] * 20 + ["c"]),
        ("x.csv", "a,a,b\na,b\n", ["ab", "ab"]),
        ("x.csv", "x,y\nx\ny,x\n", ["xy", "x", "xy"]),
        ("x.csv", "1,2,3\n2,3\n4\n", [[1, 2, 3], [2, 3], [4]]),
        ("x.csv", "1 2 3\n2 3\n", [[1, 2, 3], [2, 3]]),
        ("x.csv", "item1,item2\nitem3\nitem1\n", [["item1", "item2"], ["item3"], ["item1"]]),
        ("x.csv", "0,1,2\na,b,\nb,,\n", ["ab", "b"]),
        ("x.csv", "Item(s),Item 1,Item 2\n2,a,b\n1,b,\n", ["ab", "b"]),
        ("x.csv", "Shop\n\n,a,b\n0,TRUE,false\n1,False,False\n,,\n", ["a", ""]),
        ("x.csv", "10,20\n1,0\n1,1\n", [[10], [10, 20]]),
        ("x.txt", "whole milk,tea\nrye bread\n", [["whole milk", "tea"], ["rye bread"]]),
        ("x.txt", "a b c\nb c\n", ["abc", "bc"]),
        ("x.txt", "a b\n1 2\n1 2 a\n", ["ab", "12", "12a"]),
        ("x.dat", "1 2\n1 3\n2 3\n1 2\n", [[1, 2], [1, 3], [2, 3], [1, 2]]),
        ("x.dat", "1 3 5 7\n1 4 5 8\n2 3 6 7\n" * 9, [[1, 3, 5, 7], [1, 4, 5, 8], [2, 3, 6, 7]] * 9),
        ("x.dat", "1 2 3 4 5\n2 3 4 5\n3 4 5\n4 5\n5\n", [range(first, 6) for first in range(1, 6)]),
        ("x.dat", "10 1 2 3\n11 1 2\n12 1\n13 1 3\n14 2\n", [[10, 1, 2, 3], [11, 1, 2], [12, 1], [13, 1, 3], [14, 2]]),
        ("x.csv", "a,b\nb\na,c\nTotal yogurt,b\n", ["ab", "b", "ac", ["Total yogurt", "b"]]),
        ("x.csv", "```csv\na,b\nb\n```\n", ["ab", "b"]),
        ("x.dat", "```\n1 2\n2\n```", [[1, 2], [2]]),
        ("x.dat", "0 1 2 3 4\n", [range(5)]),
        ("x.csv", "0,1,2,3\n0,1,2,3\n", [range(4)] * 2),
    ],
)
def test_an_unambiguous_file_needs_no_options(read_input, write_file, name, text, baskets):
    assert read_input(write_file(text, name)).has_baskets(*baskets)


@pytest.mark.parametrize(("name", "separator"), [("x.dat", " "), ("x.csv", ",")])
@pytest.mark.parametrize("length", [2, 3, 5])
def test_sorted_integer_baskets_of_one_length_need_no_options(read_input, write_file, name, separator, length):
    rng = random.Random(length)
    baskets = [sorted(rng.sample(range(30), length)) for _ in range(60)]
    assert read_input(
        write_file("".join(separator.join(map(str, basket)) + "\n" for basket in baskets), name)
    ).has_baskets(*baskets)


@pytest.mark.parametrize(
    "text",
    [
        "order,product,address\n" + format_lines('{0},{1},"{0} High St, Leeds"'),
        "".join(f"T{n}: {', '.join(basket)}\n" for n, basket in enumerate(BASKETS)),
    ],
)
def test_no_column_is_named_that_may_hold_something_else(read_input, write_file, text):
    with pytest.raises(InvalidInput, match="cannot infer `layout`") as error:
        read_input(write_file(text))
    assert not re.search(r"(item_column|ignore_columns)=(?!COLUMN)", str(error.value))


def test_lists_beside_a_key_are_not_treated_as_single_items(read_input, write_file):
    path = write_file('id,items\n1,"a,b"\n2,"b,c"\n3,a\n')
    options = {"basket_columns": ("id",), "item_column": "items"}
    with pytest.raises(InvalidInput, match="set `item_separator`"):
        read_input(path, **options)
    assert read_input(path, item_separator=",", **options).has_baskets("ab", "bc", "a")


def test_a_second_header_row_is_not_mined(read_input, write_file):
    with pytest.raises(InvalidInput, match="may be a further header row"):
        read_input(write_file("Q1,Q2\nHow was it?,Again?\n" + "good,yes\npoor,no\n" * 9), layout="attributes")


def test_a_first_line_that_may_be_a_header_is_not_dropped_silently(read_input, write_file):
    path = write_file("apple pear plum\n1 2 3\n1 2\n", "x.txt")
    with pytest.raises(InvalidInput, match="`header=true` or `header=false`"):
        read_input(path, layout="baskets")
    assert read_input(path, header=False).has_baskets(["apple", "pear", "plum"], "123", "12")


def test_a_title_above_baskets_is_not_mined(read_input, write_file):
    text = "".join(",".join(basket) + "\n" for basket in BASKETS)
    assert read_input(write_file("# Exported on Monday\n" + text)).has_baskets(*BASKETS)
    for title in (
        "my shop\n\n",
        "what was bought today\n",
        "Groceries\n",
        "sales report,2024\n",
        "items\n",
        "Umsatz\n",
    ):
        with pytest.raises(InvalidInput, match="`skip_rows=1`"):
            read_input(write_file(title + text))
    with pytest.raises(InvalidInput, match="`skip_rows=3`"):
        read_input(write_file("Shop\n\nSales in May\n" + text), skip_rows=1)
    assert read_input(write_file("Sales in May\n" + text), skip_rows=1).has_baskets(*BASKETS)
    assert read_input(write_file("brown sugar\n" + text), header=False).has_baskets(["brown sugar"], *BASKETS)
    # The first line is not an outlier if other baskets also consist of unique items.
    assert read_input(write_file("brown sugar\nfigs\n" + text)).has_baskets(["brown sugar"], ["figs"], *BASKETS)


@pytest.mark.parametrize("footer", ["Total", "Grand total,72,,", "(29 rows)", "Summe: 72"])
@pytest.mark.parametrize("copies", [1, 200])
def test_a_footer_under_baskets_is_not_mined(read_input, write_file, footer, copies):
    path = write_file("".join(",".join(basket) + "\n" for basket in BASKETS) * copies + footer + "\n\n")
    with pytest.raises(InvalidInput, match=r"may be a footer.*`layout=baskets`"):
        read_input(path)
    assert read_input(path, layout="baskets").has_baskets(*BASKETS * copies, filter(None, footer.split(",")))


def test_order_lines_as_tuples_are_rejected(read_input):
    rows = [(f"o{order}", item) for order, item in LINES]
    with pytest.raises(InvalidInput, match="look like order lines"):
        read_input(rows)
    assert read_input(rows, layout="baskets").has_baskets(*rows)
    assert read_input(pairs := [("tea", "jam"), ("tea", "rice")] * 20).has_baskets(*pairs)


def test_an_index_that_pandas_stored_last_is_not_treated_as_a_quantity(read_input, tmp_path):
    orders = pd.DataFrame(LINES, columns=["nr", "product"])
    pd.crosstab(orders["nr"], orders["product"]).set_axis(pd.Index([*range(1, 29), 99], name="nr")).to_parquet(
        path := tmp_path / "x.parquet"
    )
    with pytest.raises(InvalidInput, match="`ignore_columns=nr`"):
        read_input(path, layout="one-hot")
    assert read_input(path, layout="one-hot", ignore_columns=("nr",)).has_baskets(*BASKETS)


@pytest.mark.parametrize("text", ['[["a","b"],["a"]]', '[{"order":1,"item":"a"}]'])
def test_one_json_array_is_distinguished_from_json_lines(read_input, write_file, text):
    with pytest.raises(InvalidInput, match="is one JSON array"):
        read_input(write_file(text, "x.jsonl"))


def test_commas_that_appear_late_stop_a_file_from_being_split_on_spaces(read_input, write_file):
    with pytest.raises(InvalidInput, match="`separator=comma`"):
        read_input(write_file("whole milk\nvery dark rye bread\n" * 9000 + "whole milk,tea\n", "x.txt"))


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame(LINES, columns=["order", "product"]),
        pd.DataFrame(LINES),
        pd.DataFrame({"beleg": ["a", "a", "b"], "ware": ["tea", "jam", "tea"]}),
        np.array([[1, 2], [1, 3], [2, 3]]),
    ],
)
def test_order_lines_in_a_frame_are_rejected(read_input, data):
    with pytest.raises(InvalidInput, match="`basket_columns="):
        read_input(data)


def test_a_column_of_ids_is_not_treated_as_a_quantity(read_input, write_file):
    path = write_file(AMBIGUOUS_FILES["one-hot with ids.csv"])
    with pytest.raises(InvalidInput, match="`ignore_columns=id`"):
        read_input(path, layout="one-hot")
    assert read_input(path, ignore_columns=("ID",)).has_baskets(["tea"], ["tea", "jam"], ["jam"])


def test_a_misspelled_column_gets_the_list_of_columns(read_input, write_file):
    with pytest.raises(InvalidInput, match=r"no column 'prodct'.*did you mean.*'order_id', 'product'"):
        read_input(write_file(AMBIGUOUS_FILES["header.csv"]), basket_columns=("order_id",), item_column="prodct")
