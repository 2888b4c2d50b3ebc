"""Parquet gives the same baskets for any page size, encoding and compression codec."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fimjob.io.input.formats.parquet.pages import count_rows, iter_pages

RANDOM = random.Random(1)
NAMES = ["a", "b" * 30, *(letter * 900 for letter in "cdef")]
BASKETS = [RANDOM.sample(NAMES, RANDOM.randint(1, 5)) for _ in range(400)]
WRITERS = {
    "small groups": {"row_group_size": 7},
    "plain": {"use_dictionary": False, "data_page_size": 4000, "write_batch_size": 8},
    "outgrown dictionary": {"dictionary_pagesize_limit": 1000, "write_batch_size": 4},
    "shared prefixes": {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "data_page_version": "2.0"},
}


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.slow
def test_long_texts_give_the_same_baskets_in_every_encoding(read_input, tmp_path, writer, tiny):
    lines = [{"order": str(order), "sku": sku} for order, basket in enumerate(BASKETS) for sku in basket]
    pq.write_table(pa.Table.from_pylist(lines), tmp_path / "long.parquet", **WRITERS[writer])
    pq.write_table(pa.table({"items": BASKETS}), tmp_path / "list.parquet", **WRITERS[writer])
    assert read_input(tmp_path / "long.parquet", tiny, basket_columns=("order",), item_column="sku").has_baskets(
        *BASKETS
    )
    assert read_input(tmp_path / "list.parquet", tiny).has_baskets(*BASKETS)


def test_row_groups_may_have_more_categories_together_than_their_codes_can_number(read_input, tmp_path):
    data_type = pa.dictionary(pa.int8(), pa.string())
    names = [[f"{group}-{number}" for number in range(100)] for group in range(3)]
    with pq.ParquetWriter(tmp_path / "x.parquet", pa.schema({"order": pa.int64(), "sku": data_type})) as writer:
        for group, group_names in enumerate(names):
            writer.write(pa.table({"order": [group] * 100, "sku": pa.array(group_names, data_type)}))
    assert read_input(tmp_path / "x.parquet", basket_columns=("order",), item_column="sku").has_baskets(*names)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
def test_page_headers_and_levels_give_the_row_count_and_max_list_length(tmp_path, codec, version):
    lists = [list(range(RANDOM.randint(1, 20))) for _ in range(3000)] + [[1] * 50_000]
    options = {"compression": codec, "data_page_version": version, "data_page_size": 2000}
    pq.write_table(pa.table({"items": lists}), path := tmp_path / "x.parquet", **options)
    chunk = pq.read_metadata(path).row_group(0).column(0)
    with path.open("rb") as stream:
        dictionary, *data = iter_pages(stream, chunk)
        rows, max_lengths = zip(*(count_rows(stream, page, chunk.compression, True) for page in data), strict=True)
    assert (dictionary.is_dictionary, dictionary.value_count) == (True, 20)
    assert len(data) > 3 and sum(page.value_count for page in data) == sum(map(len, lists))
    # The last packed bits of a page are padded with zeros.
    assert 3001 <= sum(rows) < 3001 + 8 * len(data) and 49_984 < max(max_lengths) < 50_000
