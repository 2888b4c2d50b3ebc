"""Workbooks, Arrow files and `show -o` stay within their limits."""

import pytest

import fimjob


def write_single_basket(directory, item_count, name_length=2):
    (directory / "in.dat").write_text(" ".join(f"i{item}".ljust(name_length, "x") for item in range(item_count)) + "\n")
    return "itemsets", "in.dat", "--layout", "baskets", "--no-header", "--min-count", 1


@pytest.mark.parametrize(
    ("name", "item_count", "name_length"),
    [("x.xlsx", 20, 2), ("x.xlsx", 15, 2000), ("x.arrow", 15, 2000)],
    ids=["full sheet", "long cells", "arrow"],
)
def test_a_file_is_written_inside_the_minimum_memory_and_shown(run_measured, tmp_path, name, item_count, name_length):
    process = run_measured(*write_single_basket(tmp_path, item_count, name_length), "--memory", "200Mi", "-o", name)
    assert process.code == 0 and process.peak_mib <= 200, process
    process = run_measured("show", name, "-n", 1)
    assert f"{2**item_count - 1:,}" in process.stderr and process.peak_mib <= 384, process


@pytest.mark.parametrize(("item_count", "name_length", "name"), [(22, 2, "x.parquet"), (15, 2000, "x.csv")])
def test_show_sorts_more_rows_than_fit_in_memory(run_measured, tmp_path, item_count, name_length, name):
    assert run_measured(*write_single_basket(tmp_path, item_count, name_length), "-o", "all").code == 0
    process = run_measured("show", "all", "--sort-by", "items", "--reverse", "-o", name)
    assert process.code == 0 and process.peak_mib <= 384, process
    saved = fimjob.open(tmp_path / name)
    assert (len(saved), len(next(iter(saved))["items"])) == (2**item_count - 1, 1)
