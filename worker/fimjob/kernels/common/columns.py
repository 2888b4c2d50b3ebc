"""Indexing, repetition and division of whole columns, without the converted copies that numpy would make first."""

from fimjob.kernels.common.bits import at
from fimjob.kernels.common.vectors import VECTOR_ITEMS, fill_vector
from fimjob.kernels.compiler.jit import Const, Floats, Int32s, Int64s, kernel


@kernel
def gather32(table: Const[Int32s], ids: Const[Int32s], out: Int32s) -> None:
    for index in range(len(ids)):
        out[index] = table[at(ids[index])]


@kernel
def gather64(table: Const[Int64s], ids: Const[Int32s], out: Int64s) -> None:
    for index in range(len(ids)):
        out[index] = table[at(ids[index])]


@kernel
def repeat_values(values: Const[Int32s], lengths: Const[Int32s], out: Int32s) -> None:
    """Write `lengths[i]` copies of each `values[i]`. `out` has one vector of padding."""
    size = 0
    for run in range(len(values)):
        fill_vector(out, size, values[at(run)])
        for offset in range(VECTOR_ITEMS, lengths[at(run)], VECTOR_ITEMS):
            fill_vector(out, size + offset, values[at(run)])
        size += lengths[at(run)]


@kernel
def compute_ratios(numerators: Const[Int64s], denominators: Const[Int64s], out: Floats) -> None:
    for index in range(len(numerators)):
        out[index] = numerators[index] / denominators[index]


@kernel
def compute_fractions(numerators: Const[Int64s], denominator: int, out: Floats) -> None:
    for index in range(len(numerators)):
        out[index] = numerators[index] / denominator
