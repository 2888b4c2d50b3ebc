import random
import weakref

import numpy as np
import pytest

from fimjob.batching import coalesce_batches


@pytest.mark.parametrize("seed", range(5))
def test_batches_keep_their_order_and_only_a_single_batch_exceeds_max_bytes(seed):
    rng = random.Random(seed)
    batches = [rng.randbytes(rng.choice([0, 1, 10, 60, 150])) for _ in range(200)]
    merged = list(coalesce_batches(batches, 100, len, list))
    assert [batch for group in merged for batch in group] == batches
    assert all(sum(map(len, group)) <= 100 or len(group) == 1 for group in merged)


def test_small_batches_fill_the_buffer():
    assert list(coalesce_batches([b"ab"] * 7, 6, len, b"".join)) == [b"ababab", b"ababab", b"ab"]


def test_a_large_batch_is_freed_before_the_next_one_is_allocated():
    references = []

    def allocate_batch(_):
        assert all(reference() is None for reference in references)
        references.append(weakref.ref(batch := np.zeros(60, np.uint8)))
        return batch

    assert list(map(len, coalesce_batches(map(allocate_batch, range(3)), 100, len, list))) == [1, 1, 1]
