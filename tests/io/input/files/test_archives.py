"""Zip archives, and zstd with a long window."""

import gzip
import io
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fimjob.errors import InvalidInput
from fimjob.io.input.files.zstd import ZstdFrame, iter_frames, zstd


def make_zip(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def make_workbook():
    book = openpyxl.Workbook()
    book.active.append([1, 2])
    book.active.append([2])
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def make_parquet():
    pq.write_table(pa.table({"items": [[1, 2], [2]]}), stream := io.BytesIO())
    return stream.getvalue()


def make_long_window_frame(content, window_log):
    """Compress `content` as `zstd --long` does a stream of unknown size."""
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: window_log})
    return compressor.compress(content) + compressor.flush()


MEMBERS = {
    "b.csv": b"1,2\n2\n",
    "deep/b.dat.gz": gzip.compress(b"1 2\n2\n"),
    "b.dat.zst": make_long_window_frame(b"1 2\n2\n", 27),
    "b.jsonl": b"[1, 2]\n[2]\n",
    "b.parquet": make_parquet(),
    "b.xlsx": make_workbook(),
}


@pytest.mark.parametrize("name", MEMBERS)
def test_a_zip_with_one_data_file_reads_as_that_file(read_input, write_file, monkeypatch, name):
    content = make_zip({"deep/": "", name: MEMBERS[name], "README.md": "Baskets", f"__MACOSX/._{name}": "junk"})
    assert read_input(write_file(content, "x.zip")).has_baskets([1, 2], [2])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_input("-").has_baskets([1, 2], [2])


def test_a_zip_with_several_lists_them_and_reads_the_selected_one(read_input, write_file, monkeypatch):
    path = write_file(content := make_zip({"data/2024.csv": "1,2\n2\n", "data/shops.csv": "7,8\n"}), "x.zip")
    with pytest.raises(InvalidInput, match=r"'data/2024.csv', 'data/shops.csv'; choose one, as in `member=data/2024"):
        read_input(path)
    with pytest.raises(InvalidInput, match=r"has no member '2025.csv'. It holds 'data/2024.csv'"):
        read_input(path, member="2025.csv")
    assert read_input(path, member="data/2024.csv").has_baskets([1, 2], [2])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_input("-", member="2024.csv").has_baskets([1, 2], [2])


def test_a_directory_of_zips_is_read_whole(read_input, write_file, tmp_path):
    for number in range(20):
        write_file(make_zip({f"{number}.dat": f"{number} 99\n99\n"}), f"{number}.zip")
    assert read_input(tmp_path).has_baskets(*([number, 99] for number in range(20)), *[[99]] * 20)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (make_zip({"b.csv": "1,2\n"})[:-9], "truncated or corrupt"),
        (b"PK", "truncated or corrupt"),
        (make_zip({"b.csv": "1,2\n"}, zipfile.ZIP_STORED).replace(b"1,2", b"1,3"), "Bad CRC"),
        (make_zip({}), "holds no data file"),
        (make_zip({"b.csv": "1,2\n"}, zipfile.ZIP_BZIP2), "method other than deflate"),
        (make_zip({"mimetype": "spreadsheet", "content.xml": "<a/>"}), "office document"),
        (make_zip({"b.csv": b"1,2\n\xff\n"}), r"b\.csv in .*x\.zip, line 2"),
    ],
    ids=range(7),
)
def test_a_zip_that_cannot_be_read_reports_the_cause(read_input, write_file, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_input(write_file(content, "x.zip"))


@pytest.mark.parametrize("window_log", [20, 27, 31])
def test_any_frame_of_a_zstd_file_may_have_a_long_window(read_input, write_file, window_log):
    skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab"
    content = skippable + zstd.compress(b"1 2\n") + make_long_window_frame(b"2 3\n", window_log) + zstd.compress(b"3\n")
    assert read_input(write_file(content, "x.dat.zst")).has_baskets([1, 2], [2, 3], [3])
    with pytest.raises(InvalidInput, match=r"cannot read|truncated"):
        read_input(write_file(content[:-2], "x.dat.zst"))


def test_a_frame_uses_no_more_of_its_window_than_it_has_content():
    checked = zstd.compress(bytes(1000), options={zstd.CompressionParameter.checksum_flag: 1})
    actual_frames = list(iter_frames(io.BytesIO(checked + make_long_window_frame(bytes(300_000), 31))))
    assert actual_frames == [ZstdFrame(1000, 1000), ZstdFrame(1 << 31, 3 << 17)]


def test_a_long_window_under_another_name_is_not_called_corrupt(read_input, write_file):
    with pytest.raises(InvalidInput, match=r"long zstd window; its name must end in \.zst"):
        read_input(write_file(make_long_window_frame(b"1 2\n", 31), "x.dat"))


def test_zstd_text_may_have_another_encoding(read_input, write_file):
    assert read_input(
        write_file(zstd.compress("é,a\na\n".encode("utf-16")), "x.csv.zst"), encoding="utf-16"
    ).has_baskets("éa", "a")
