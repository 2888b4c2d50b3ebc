"""Compiles a kernel to an object file: Numba translates it and its helpers, and LLVM optimises them together, once."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from fimjob.kernels.compiler import internals
from fimjob.kernels.compiler.entry import generate_entry_module
from fimjob.kernels.compiler.loader import create_target_machine, get_entry_name
from fimjob.kernels.compiler.signature import parse_parameters
from fimjob.kernels.compiler.translate import to_numba_type


def compile_kernel(function: Callable[..., Any]) -> bytes:
    """An object file that needs only Python and the C library."""
    parameters = parse_parameters(function)
    translated = internals.translate_function(function, tuple(map(to_numba_type, parameters)))
    module = llvm.parse_assembly(str(generate_entry_module(get_entry_name(function), translated, parameters)))
    module.link_in(internals.clone_module(translated))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != get_entry_name(function):
            symbol.linkage = "internal"
    machine = create_target_machine(*internals.get_target_cpu())
    _optimize_module(module, machine)
    if runtime_symbols := [symbol.name for symbol in module.functions if symbol.name.startswith(("numba", "NRT"))]:
        raise TypeError(f"the kernel {function.__name__} needs Numba at run time, for {runtime_symbols[0]}")
    return bytes(machine.emit_object(module))


def _optimize_module(module: Any, machine: Any) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = True
    tuning.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
