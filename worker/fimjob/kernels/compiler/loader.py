"""Links a kernel's object code into this process, using only llvmlite."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from fimjob.errors import FimjobError
lazy from fimjob.kernels.compiler.signature import collect_dtypes, parse_parameters

EntryPoint = Callable[[tuple[Any, ...]], Any]

# The objects that every entry point receives. The expected dtypes of its arguments follow them.
CONSTANTS = ("dtype", TypeError, IndexError)


def create_target_machine(cpu: str = "", features: str = "") -> Any:
    """LLVM's description of a processor, for code that is linked in memory."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(cpu, features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True)


def get_entry_name(function: Callable[..., Any]) -> str:
    """The only symbol that a kernel's object file exports. `entry.py` generates that function."""
    return f"{function.__module__}.{function.__name__}"


def require_executable_memory() -> None:
    """Raise if this process may not map executable memory. LLVM ignores that failure, and a call would segfault."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise FimjobError(
            "this process may not map executable memory, which fimjob's kernels need; "
            "set MemoryDenyWriteExecute=no in its systemd unit, or allow execmem in its SELinux policy"
        ) from error


def link_kernel(object_code: bytes, function: Callable[..., Any]) -> EntryPoint:
    """The entry point of `function` in `object_code`. This is not thread-safe."""
    _get_linker().add_object_file(llvm.ObjectFileRef.from_data(object_code))
    address = _get_linker().get_function_address(get_entry_name(function))
    entry_point = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)(address)
    return functools.partial(entry_point, (*CONSTANTS, *collect_dtypes(parse_parameters(function))))


@functools.cache
def _get_linker() -> Any:
    """The execution engine that owns all loaded code, for the lifetime of the process."""
    require_executable_memory()
    linker = llvm.create_mcjit_compiler(empty_module := llvm.parse_assembly(""), create_target_machine())
    linker.remove_module(empty_module)  # Compiling even an empty module takes milliseconds.
    return linker
