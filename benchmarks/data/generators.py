"""Seeded synthetic baskets, in blocks, so that a set of any size streams to disk."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from benchmarks.data.baskets import Baskets, from_lengths

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

BLOCK_BASKETS = 20_000


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True)(function))


def _iter_block_sizes(basket_count: int) -> Iterator[int]:
    return (min(BLOCK_BASKETS, basket_count - start) for start in range(0, basket_count, BLOCK_BASKETS))


def generate_long_baskets(basket_count: int, length: int = 10_000, items: int = 100_000) -> Iterator[Baskets]:
    """Very long baskets of equally likely items."""
    rng = np.random.default_rng(0)
    for _ in range(basket_count):
        yield Baskets(np.array([0, length]), rng.choice(items, length, replace=False).astype(np.int32))


def generate_random_answers(basket_count: int, question_count: int = 40, answer_count: int = 5) -> Iterator[Baskets]:
    """Generate a survey whose answers are independent and equally likely. Each answer to each question is an item."""
    rng = np.random.default_rng(0)
    for size in _iter_block_sizes(basket_count):
        items = rng.integers(answer_count, size=(size, question_count)) + answer_count * np.arange(question_count)
        yield from_lengths(np.full(size, question_count), items.ravel())


def generate_quest(
    basket_count: int, length: int = 50, items: int = 10_000, patterns: int = 1000, seed: int = 0
) -> Iterator[Baskets]:
    """Baskets filled with corrupted patterns, after Agrawal and Srikant (VLDB 1994, §2.4.3).

    The defaults are those of MapFIM's synthetic set. Patterns have four items on average.
    """
    rng = np.random.default_rng(seed)
    drawn: list[Ints] = []
    previous = np.empty(0, np.int64)
    for size in 1 + rng.poisson(3, patterns):
        inherited = rng.permutation(previous)[: round(size * min(1, rng.exponential(0.5)))]
        previous = np.union1d(inherited, rng.integers(items, size=size - len(inherited)))
        drawn.append(previous)
    pool = from_lengths(np.array([len(pattern) for pattern in drawn]), np.concatenate(drawn))
    weights = rng.exponential(size=patterns)
    weighted_patterns = np.repeat(np.arange(patterns), np.ceil(64 * weights).astype(np.int64))
    corruption = rng.normal(0.5, 0.1**0.5, patterns).clip(0, 0.95)
    for size in _iter_block_sizes(basket_count):
        lengths = 1 + rng.poisson(length - 1, size)
        yield from_lengths(lengths, _fill_from_patterns(rng, lengths, pool, weighted_patterns, corruption))


@compile_kernel
def _fill_from_patterns(
    rng: np.random.Generator, lengths: Ints, pool: Baskets, weighted_patterns: Ints, corruption: Floats
) -> Ints:
    """Fill each basket with drawn patterns. One that does not fit is added half of the time. Updates `lengths`."""
    items = np.empty(lengths.sum() + len(lengths) * np.diff(pool.offsets).max(), np.int64)
    end = 0
    for basket, target_length in enumerate(lengths):
        start = end
        while end - start < target_length:
            pattern = weighted_patterns[int(rng.random() * len(weighted_patterns))]
            first, last = pool.offsets[pattern], pool.offsets[pattern + 1]
            keep_count = last - first
            while keep_count and rng.random() < corruption[pattern]:
                keep_count -= 1
            if end > start and end + keep_count - start > target_length and rng.random() < 0.5:
                break
            for index in range(first, last):
                if keep_count == last - index or rng.random() * (last - index) < keep_count:
                    items[end] = pool.items[index]
                    end += 1
                    keep_count -= 1
        lengths[basket] = end - start
    return items[:end]


VOCABULARY = 14_000_029
TOPICS = 2000
MAX_DOCUMENT_LENGTH = 70_000


def generate_webdocs(basket_count: int, length: int = 177, seed: int = 0) -> Iterator[Baskets]:
    """Documents as sets of words, shaped like webdocs: log-normal lengths, Zipf words and topics.

    The first document grows with the set, to 70,000 words at webdocs' size.
    """
    rng = np.random.default_rng(seed)
    last_seen = np.full(VOCABULARY, -1, np.int32)
    for block, size in enumerate(_iter_block_sizes(basket_count)):
        lengths = np.ceil(rng.lognormal(np.log(length) - 0.5, 1.0, size)).astype(np.int64).clip(1, MAX_DOCUMENT_LENGTH)
        if block == 0:
            lengths[0] = min(MAX_DOCUMENT_LENGTH, 1 + basket_count // 24)
        words = _fill_with_words(rng, lengths, last_seen, block * BLOCK_BASKETS)
        yield from_lengths(lengths, words * 7_368_787 % VOCABULARY)  # so that a word's number hides its rank


@compile_kernel
def _fill_with_words(rng: np.random.Generator, lengths: Ints, last_seen: NDArray[np.int32], first: int) -> Ints:
    """Draw the ranks of each document's distinct words. Frequency falls as 1 / rank, then as rank ** -1.5."""
    knee = 2000.0
    head_fraction = 0.83
    words = np.empty(lengths.sum(), np.int64)
    end = 0
    for document, length in enumerate(lengths):
        topic = int(TOPICS * rng.random() ** 2)
        stop = end + length
        while end < stop:
            draw = rng.random()
            if draw < head_fraction:
                rank = int(4 * np.exp(np.log(knee / 4 + 1) * draw / head_fraction)) - 4
            else:
                rank = int(min(knee * ((1 - head_fraction) / (1 - draw)) ** 2, 2.0**62)) % VOCABULARY
            if 128 <= rank < 1 << 19 and rng.random() < 0.4:
                # Substitute a topic-specific word of similar rank, which preserves the overall distribution.
                octave = 1 << int(np.log2(rank))
                mixed = (topic * 4099 + rank % (12 + octave // 512)) * 2_654_435_761 % 4_294_967_291
                rank = octave + (mixed * (mixed >> 8) >> 12) % octave
            if last_seen[rank] != first + document:
                last_seen[rank] = first + document
                words[end] = rank
                # Even a long document lacks some common words, or every set of them would be frequent.
                end += rank >= knee or rng.random() < 0.55 + 0.42 / (1 + rank / 10)
    return words


def generate_clicks(basket_count: int, pages: int = 40_000, seed: int = 0) -> Iterator[Baskets]:
    """Sessions on a site: most have a few pages and some have hundreds. Half the clicks stay near the first page."""
    rng = np.random.default_rng(seed)
    for size in _iter_block_sizes(basket_count):
        lengths = np.ceil(rng.lognormal(1.1, 1.1, size)).astype(np.int64)
        entries, anywhere = (np.exp(rng.random(n) * np.log(pages)).astype(np.int64) for n in (size, lengths.sum()))
        near = entries.repeat(lengths) + rng.geometric(0.1, len(anywhere)) - 1
        yield from_lengths(lengths, np.where(rng.random(len(near)) < 0.5, near, anywhere) * 7919 % pages)


def generate_noisy_copies(source: Baskets, basket_count: int, noise: float = 0.01, seed: int = 0) -> Iterator[Baskets]:
    """Copies of the source's baskets in turn, with each item replaced by a random one at the rate `noise`."""
    rng = np.random.default_rng(seed)
    for start in range(0, basket_count, source.size):
        offsets = source.offsets[: basket_count - start + 1]
        items = source.items[: offsets[-1]].copy()
        changed = rng.integers(len(items), size=rng.binomial(len(items), noise))
        items[changed] = rng.choice(source.items, len(changed))
        yield from_lengths(np.diff(offsets), items)


def generate_half_baskets(basket_count: int, items: int, seed: int = 0) -> Iterator[Baskets]:
    """Baskets that each hold a random half of the items."""
    rng = np.random.default_rng(seed)
    for _ in range(basket_count):
        yield Baskets(np.array([0, items // 2]), rng.permutation(items)[: items // 2].astype(np.int32))
