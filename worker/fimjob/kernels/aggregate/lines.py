"""Turns a block into a segment whose items keep their values."""

from typing import NamedTuple

from fimjob.kernels.common.bits import at
from fimjob.kernels.common.ranks import RankWorkspace, rank_fids
from fimjob.kernels.compiler.jit import Const, Int32s, kernel


class SortedBaskets(NamedTuple):
    """Basket b has `fids[offsets[b]:offsets[b + 1]]`, in ascending order.

    `sources` are their positions in the block.
    """

    offsets: Int32s
    fids: Int32s
    sources: Int32s


@kernel
def sort_baskets(
    offsets: Const[Int32s],
    codes: Const[Int32s],
    fid_by_code: Int32s,
    basket: RankWorkspace,
    sources: Int32s,
    out: SortedBaskets,
) -> None:
    """Write every basket as FIDs. A code whose FID is negative is left out.

    `sources` is workspace of the same length as `basket.fids`.
    """
    start = out.offsets[0] = 0
    for basket_index in range(offsets.size - 1):
        size = 0
        for position in range(offsets[basket_index], offsets[basket_index + 1]):
            fid = fid_by_code[at(codes[at(position)])]
            basket.fids[at(size)] = fid
            sources[at(size)] = position
            size += int(fid >= 0)
        rank_fids(basket, size)
        for index in range(size):
            target, fid, source = at(start + basket.ranks[at(index)]), basket.fids[at(index)], sources[at(index)]
            out.fids[target] = fid
            out.sources[target] = source
        start += size
        out.offsets[basket_index + 1] = start
