import numpy as np
import pytest

from benchmarks.data import baskets, datasets, generators


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FIMJOB_BENCH", str(tmp_path))


@pytest.mark.parametrize(("generate", "length"), [(generators.generate_quest, 50), (generators.generate_webdocs, 177)])
@pytest.mark.slow
def test_generators_are_deterministic_and_match_the_published_basket_length(generate, length):
    first, repeated, other = (baskets.concatenate(generate(6000, seed=seed)) for seed in (1, 1, 2))
    assert first.size == 6000
    assert len(first.items) / first.size == pytest.approx(length, rel=0.1)
    assert np.array_equal(first.items, repeated.items)
    assert not np.array_equal(first.items[:1000], other.items[:1000])


def test_noisy_copies_differ_from_their_source_at_the_specified_rate():
    source = baskets.from_lengths(np.ones(1000, np.int64), np.arange(1000))
    copies = baskets.concatenate(generators.generate_noisy_copies(source, 10_500, noise=0.05))
    assert copies.size == 10_500
    assert np.mean(copies.items != np.arange(10_500) % 1000) == pytest.approx(0.05, rel=0.2)


def test_a_generated_file_holds_the_generated_baskets():
    expected = baskets.concatenate(generators.generate_quest(1000)).to_lists()
    lines = datasets.get_path("quest-1k.dat").read_text().splitlines()
    assert [list(map(int, line.split())) for line in lines] == expected
    assert datasets.load("quest-1k.dat").to_lists() == expected


def test_order_lines_are_unsorted_and_distinct():
    lines = datasets.generate_order_lines(5000)
    assert len(lines) == len(lines.group_by(["order_id", "product"]).aggregate([])) == 5000
    assert np.mean(np.diff(lines["order_id"].to_numpy()) < 0) > 0.4
