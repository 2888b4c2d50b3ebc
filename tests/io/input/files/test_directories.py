"""File selection in input directories."""

import gzip
import hashlib

import pytest

import fimjob
from fimjob.errors import InvalidInput
from fimjob.io.input.files.listing import compute_fingerprint, list_input
from fimjob.spec.loading.options import build_job
from tests import markers

BASKETS = "1 2\n2 3\n"
DIGEST = hashlib.sha256(BASKETS.encode()).hexdigest()


@pytest.mark.parametrize("data", ["part-0.txt", "part-0", "part-0.dat"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README", "Our orders\n"),
        ("readme.txt", "Our orders\n"),
        ("docs/LIESMICH.md", "Our orders\n"),
        ("schema.pdf", "%PDF-1.7\n"),
        ("part-0.md5", DIGEST[:32]),
        ("SHA256SUMS", DIGEST + "  ./{}\n"),
        ("sommes.txt", "SHA256 ({}) = " + DIGEST),
    ],
)
def test_documents_and_checksums_are_skipped_with_a_note(read_input, write_file, tmp_path, data, name, text):
    paths = [str(write_file(BASKETS, data)), str(write_file(text.format(data), name))]
    # `paths` is the shell's expansion of the glob.
    for path in (str(tmp_path), f"{tmp_path}/*", paths):
        result = read_input(None, path=path)
        assert result.has_baskets([1, 2], [2, 3])
        assert f"Skipped 1 file of documents or checksums: {(tmp_path / name).as_posix()}" in result.notes


def test_data_that_only_looks_like_checksums_or_a_document_is_read(read_input, write_file, tmp_path):
    write_file(f"{DIGEST}  tea\n", "in/a.txt")
    write_file(f"{DIGEST}  jam\n", "in/b.txt")
    assert read_input(tmp_path / "in", separator="space", layout="baskets").has_baskets(
        [DIGEST, "tea"], [DIGEST, "jam"]
    )
    assert read_input(write_file(BASKETS, "pasted.md")).has_baskets([1, 2], [2, 3])


@pytest.mark.parametrize(
    "other_name", ["notes.txt", "LICENSE", "manifest.json", "old.csv.bak", "all.zip", "prices.xlsx"]
)
def test_a_file_of_another_format_fails_the_job(read_input, write_file, tmp_path, other_name):
    write_file("1,2\n2\n", "a.csv")
    write_file("5,6\n", other_name)
    with pytest.raises(InvalidInput, match=f"2 kinds.*{other_name}"):
        read_input(tmp_path)
    assert read_input(tmp_path / "*.csv").has_baskets([1, 2], [2])


def test_compression_suffixes_numeric_suffixes_and_empty_files_do_not_count_as_formats(
    read_input, write_file, tmp_path
):
    write_file("1,2\n2\n", "a.CSV")
    write_file(gzip.compress(b"3,4\n"), "b.csv.gz")
    write_file("5,6\n", "c.csv.2024-01-31")
    write_file("", "DONE")
    assert read_input(tmp_path).has_baskets([1, 2], [2], [3, 4], [5, 6])


@pytest.mark.parametrize(
    "output",
    [
        "in/sets.csv",
        "in/sets.parquet",
        "in/sets",
        "in/deep/sets.txt",
        pytest.param("link/sets.csv", marks=markers.symlinks),
    ],
)
@pytest.mark.parametrize("path", ["in", "in/**/*"])
def test_a_job_never_reads_its_own_output_or_work(write_file, tmp_path, monkeypatch, path, output):
    write_file("1,2\n2,3\n2\n", "in/a.csv")
    if "link" in output:
        (tmp_path / "link").symlink_to("in", target_is_directory=True)
    monkeypatch.chdir(tmp_path)
    options = {"min_count": 1, "output": output, "overwrite": True, "work_dir": "in/work"}
    before = compute_fingerprint(job := build_job("itemsets", path, options))
    for _ in range(2):
        result = fimjob.itemsets(path, **options)
        assert (len(result), result.summary["baskets"]) == (5, 3)
        assert compute_fingerprint(job) == before


def test_an_output_that_is_named_as_the_input_stays_listed(write_file):
    path = write_file(BASKETS, "a.txt").as_posix()
    assert [
        input_file.path for input_file in list_input(build_job("pairs", path, {"min_count": 1, "output": path})).files
    ] == [path]


def test_a_url_with_an_empty_name_is_rejected(read_input):
    with pytest.raises(InvalidInput, match="must not hold //"):
        read_input("s3://b/x//y")


LONG_OPTIONS = {"basket_columns": ("order",), "item_column": "item"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_small_files_give_the_same_baskets_whether_or_not_their_headers_are_identical(read_input, write_file, encoding):
    texts = ["order,item\n1,thé\n1,jam\n9,rice\n", "order,item\n2,tea", 'order,item\n3,"a\nb"\n', "item;order\nfig;2\n"]
    for index, text in enumerate([*texts, "order,item\n", "order,item\n4,tea\n"]):
        directory = write_file(text.encode(encoding), f"sales/{index}.csv").parent
    assert read_input(directory, encoding=encoding, **LONG_OPTIONS).has_baskets(
        ["thé", "jam"], ["rice"], ["tea", "fig"], ["a\nb"], ["tea"]
    )


def test_small_files_keep_their_partition_keys(read_input, write_file):
    for name, item in [("shop=a/0", "tea"), ("shop=a/1", "jam"), ("shop=b/0", "fig")]:
        directory = write_file(f"order,item\n1,{item}\n", f"sales/{name}.csv").parents[1]
    assert read_input(directory, basket_columns=("shop", "order"), item_column="item").has_baskets(
        ["tea", "jam"], ["fig"]
    )


@pytest.mark.parametrize(
    ("row", "message"), [("3,tea,1", "expected 2 values but found 3"), ('3,"tea', "a quote is never closed")]
)
def test_an_error_in_one_of_many_small_files_names_that_file_and_its_line(read_input, write_file, row, message):
    for index, rows in enumerate(["1,tea\n" * 9, f"2,jam\n{row}\n", '4,pie 9"\n']):
        directory = write_file(f"order,item\n{rows}", f"sales/{index}.csv").parent
    with pytest.raises(InvalidInput, match=f"1.csv, line 3: {message}"):
        read_input(directory, **LONG_OPTIONS)
