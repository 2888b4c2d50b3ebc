"""The instruction set levels that kernels are compiled for, and the best one that this processor supports."""

import functools
from collections.abc import Set
from typing import NamedTuple

lazy import llvmlite.binding as llvm


class CpuLevel(NamedTuple):
    """A compilation target. `cpu` and `extra_features` configure LLVM; a processor needs all `required_features`."""

    name: str
    cpu: str
    extra_features: str
    required_features: frozenset[str] = frozenset()

    @property
    def has_vector_popcount(self) -> bool:
        return "avx512vpopcntdq" in self.required_features


_V2 = frozenset({"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}

# Fastest first. AVX-512 is faster only with its vector popcount. BMI2 is explicit because `extract_bits` tests for it.
X86_LEVELS = (
    CpuLevel("x86-64-v4-popcount", "x86-64-v4", "+bmi2,+avx512vpopcntdq", _V4 | {"avx512vpopcntdq"}),
    CpuLevel("x86-64-v3", "x86-64-v3", "+bmi2", _V3),
    CpuLevel("x86-64-v2", "x86-64-v2", "+popcnt", _V2),
)
_X86_BASELINE = CpuLevel("x86-64", "x86-64", "+sse2")


def select_x86_level(features: Set[str]) -> CpuLevel:
    """The fastest level that an x86-64 processor with these LLVM `features` supports."""
    return next((level for level in X86_LEVELS if level.required_features <= features), _X86_BASELINE)


@functools.cache
def get_host_level() -> CpuLevel:
    """The level for this processor. Architectures other than x86-64 have only their baseline."""
    architecture = llvm.get_process_triple().partition("-")[0]
    if architecture != "x86_64":
        return CpuLevel(architecture, "generic", "")
    return select_x86_level({name for name, is_supported in llvm.get_host_cpu_features().items() if is_supported})


def get_release_levels() -> tuple[CpuLevel, ...]:
    """The levels that a release carries for this architecture."""
    return X86_LEVELS if get_host_level() in (*X86_LEVELS, _X86_BASELINE) else (get_host_level(),)
