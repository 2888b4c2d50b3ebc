import numpy as np
import pytest

from fimjob.io.narrowing import narrow_integers, widen_integers


@pytest.mark.parametrize(
    ("values", "size"),
    [([], 1), ([-128, 127], 1), ([128], 2), ([-129], 2), ([2**15], 4), ([-(2**31)], 4), ([2**31], 8), ([2**62, -1], 8)],
)
def test_narrowed_integers_use_the_smallest_type_and_round_trip(values, size):
    narrow = narrow_integers(np.array(values, np.int64))
    assert (narrow.itemsize, widen_integers(narrow, np.int64).tolist()) == (size, values)
