"""Baskets as CSR arrays, and their conversions. Peers read files through this, never through the reader under test."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray
lazy import scipy.sparse


class Baskets(NamedTuple):
    """Basket b holds the distinct items `items[offsets[b]:offsets[b + 1]]`."""

    offsets: NDArray[np.int64]
    items: NDArray[np.int32]

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def basket_indices(self) -> NDArray[np.int64]:
        """The basket index of each element of `items`."""
        return np.repeat(np.arange(self.size), np.diff(self.offsets))

    def to_sparse(self) -> Any:
        return scipy.sparse.csr_matrix((np.ones(len(self.items), bool), self.items, self.offsets))

    def to_lists(self) -> list[list[int]]:
        # One Python object for each item, not for each occurrence, which would take five times the memory.
        objects = np.arange(self.items.max() + 1).astype(object)[self.items]
        bounds = self.offsets.tolist()
        return [objects[start:end].tolist() for start, end in itertools.pairwise(bounds)]


def from_lengths(lengths: NDArray[np.int64], items: NDArray[Any]) -> Baskets:
    """Split `items` into consecutive baskets of `lengths`, each sorted and deduplicated."""
    keys = np.sort(np.repeat(np.arange(len(lengths)) << 32, lengths) | items)
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return Baskets(np.searchsorted(keys, np.arange(len(lengths) + 1) << 32), keys.astype(np.int32))


def concatenate(blocks: Iterable[Baskets]) -> Baskets:
    parts = list(blocks)
    lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
    return Baskets(np.cumsum(lengths), np.concatenate([part.items for part in parts]))


def read(file: Path) -> Baskets:
    """Read saved arrays, FIMI text or basket CSV, whose items get numbers. No basket may repeat an item."""
    if file.suffix == ".npz":
        with np.load(file) as arrays:
            return Baskets(arrays["offsets"], arrays["items"])
    lines = pyarrow.csv.open_csv(
        file,
        pyarrow.csv.ReadOptions(column_names=["line"], block_size=1 << 24),
        pyarrow.csv.ParseOptions(delimiter="\x1f", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types={"line": pa.string()}),
    )
    if file.suffix == ".csv":
        names = pc.split_pattern(lines.read_all()["line"].combine_chunks(), ",")
        return Baskets(names.offsets.to_numpy().astype(np.int64), names.values.dictionary_encode().indices.to_numpy())
    blocks = (pc.ascii_split_whitespace(pc.ascii_trim_whitespace(batch["line"])) for batch in lines)
    return concatenate(Baskets(block.offsets.to_numpy(), block.values.cast(pa.int32()).to_numpy()) for block in blocks)
