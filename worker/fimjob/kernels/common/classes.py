"""The constraints `different` and `same`: which items may occur in one row."""

from typing import NamedTuple

from fimjob.kernels.common.bits import at
from fimjob.kernels.compiler.jit import Int32s, inline


class FidClasses(NamedTuple):
    """Each FID's class for the two options, or -1 if it goes with any item. Without either option, both are empty."""

    different: Int32s
    same: Int32s


@inline
def has_classes(classes: FidClasses) -> bool:
    return classes.same.size > 0


@inline
def has_class_conflict(classes: FidClasses, fid: int, other_fid: int) -> bool:
    """Return whether no row may contain both items. A row is valid exactly if no two of its items conflict."""
    different = classes.different[at(fid)]
    same = classes.same[at(fid)]
    other_same = classes.same[at(other_fid)]
    if different >= 0 and different == classes.different[at(other_fid)]:
        return True
    return bool(same != other_same and min(same, other_same) >= 0)
