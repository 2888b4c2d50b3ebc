"""CSV and clipboard exports contain all selected rows, and escape text that a spreadsheet would interpret."""

import csv
import shutil
import subprocess

import pyarrow as pa

import fimjob
from tests.browser.page_actions import copy_rows, download_file, download_rows, read_export, select_item

ESCAPED_NAMES = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", " =A1", "'=A1", "＝A1", "007", "3-4", "12E3", "2024-01-01"]
UNESCAPED_NAMES = ['say "hi"', '"quoted', "a,b;c", "café ☕", "7up"]


def test_the_file_and_the_clipboard_have_every_selected_row_exactly_and_in_the_tables_order(open_report, rules):
    page = open_report(rules)
    page.click("#sort-count")
    rows = download_rows(page)
    assert copy_rows(page) == rows
    assert [int(row["Baskets (count)"]) for row in rows] == sorted((row["count"] for row in rules), reverse=True)
    columns = ["Baskets with (antecedent)", "Also had: code", "How often (confidence)", "Conviction (conviction)"]
    assert sorted((a, int(b), float(c), float(d)) for a, b, c, d in (map(row.get, columns) for row in rows)) == sorted(
        (", ".join(row["antecedent_names"]), *row["consequent"], row["confidence"], row["conviction"]) for row in rules
    )
    select_item(page, "Gin")
    assert len(copy_rows(page)) == sum("Gin" in row["antecedent_names"] + row["consequent_names"] for row in rules)


def test_saving_right_after_typing_a_filter_saves_the_filtered_rows(open_report, rules, is_phone):
    page = open_report(rules, phone=is_phone)
    page.click("#more > summary")
    page.focus("[name='min.count']")
    page.keyboard.type("60")
    rows = read_export(download_file(page, "tap" if is_phone else "click"))
    expected_counts = sorted(row["count"] for row in rules if row["count"] >= 60)
    assert 0 < len(expected_counts) < len(rules)
    assert sorted(int(row["Baskets (count)"]) for row in rows) == expected_counts
    assert page.text_content("#selected").startswith(f"{len(rows)} of {len(rules)} rules")
    assert page.text_content("#table-scope").startswith(f"{len(rows)} rules")
    assert page.text_content("#exported") == f"Saved {len(rows)} rules."


def test_libreoffice_neither_runs_nor_converts_a_name(open_report, tmp_path):
    soffice = shutil.which("soffice")
    assert soffice, "this test needs LibreOffice's soffice on PATH"
    names = [*ESCAPED_NAMES, *UNESCAPED_NAMES]
    itemsets = fimjob.itemsets([[name] for name in names], min_count=1, output=tmp_path / "out")
    exported = shutil.copy(download_file(open_report(itemsets)), tmp_path / "export.csv")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    # The filter's options are a comma as the separator, a double quote as the quote, and UTF-8.
    csv_filter = "Text - txt - csv (StarCalc):44,34,76"
    conversion = [f"--infilter={csv_filter}", "--convert-to", f"csv:{csv_filter}", "--outdir", tmp_path / "calc"]
    subprocess.run([soffice, profile, "--headless", *conversion, exported], check=True, timeout=120)
    with open(tmp_path / "calc/export.csv", encoding="utf-8", newline="") as file:
        cells = {row["Products (items)"] for row in csv.DictReader(file)}
    assert cells == {*(f"'{name}" for name in ESCAPED_NAMES), *UNESCAPED_NAMES}


def test_a_spreadsheet_can_neither_run_a_name_nor_read_it_as_a_number(open_report, tmp_path):
    names = [*ESCAPED_NAMES, *UNESCAPED_NAMES, "two\tcells\n=2"]
    lines = {"=store": ["=x"] * len(names), "basket": [[name] for name in names]}
    itemsets = fimjob.itemsets(
        pa.table(lines), item_column="basket", group_by="=store", min_count=1, output=tmp_path / "out"
    )
    page = open_report(itemsets)
    for rows in (download_rows(page), copy_rows(page)):
        expected = {*(f"'{name}" for name in ESCAPED_NAMES), *UNESCAPED_NAMES, r"two\tcells\n=2"}
        assert {row["Products (items)"] for row in rows} == expected
        assert {row["'=store"] for row in rows} == {"'=x"}
