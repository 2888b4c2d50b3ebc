"""Every use of Numba's private interfaces.

A new release may change these, which is why pyproject.toml caps Numba's version. Check this module, and run the tests,
before raising the cap.
"""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

# Numba's helpers for emitting LLVM instructions.
check_bounds = cgutils.do_boundscheck
copy_bytes = cgutils.raw_memcpy
declare_function = cgutils.get_or_insert_function
for_range = cgutils.for_range
allocate_stack_variable = cgutils.alloca_once_value
unpack_tuple = cgutils.unpack_tuple

# Kernels have no closures, array expressions or inlined overloads, so these passes would only take time.
_UNUSED_PASSES = {"inline_closure_likes", "nopython_rewrites", "inline_overloads"}


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [step for step in manager.passes if step[0].name() not in _UNUSED_PASSES]
        manager.finalize()
        return [manager]


class _UnoptimizedLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Only collects instructions. Numba would optimise and assemble each helper, and again within each caller."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def get_target_context() -> Any:
    """Numba's code generation context for the processor that `NUMBA_CPU_NAME` names."""
    return cpu_target.target_context


def get_target_cpu() -> tuple[str, str]:
    """The name and the features of the target processor, in LLVM's format: "+avx2,+bmi2"."""
    _, name, features = get_target_context().codegen().magic_tuple()
    return name, features


def resolve_intrinsic_type(intrinsic: Any) -> Any:
    """The Numba type of a new intrinsic."""
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(intrinsic)


def translate_function(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """The function as unoptimised LLVM IR. Without Numba's runtime it cannot allocate, and counts no references."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt = False
    flags.error_model = "numpy"
    with global_compiler_lock:
        library = _UnoptimizedLibrary(get_target_context().codegen(), function.__qualname__)
        contexts = cpu_target.typing_context, get_target_context()
        return compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, library, _Pipeline)


def clone_module(translated: Any) -> Any:
    """A new LLVM module with a translated function and all that it calls."""
    with global_compiler_lock:
        return translated.library._get_module_for_linking().clone()


def call_helper(context: Any, builder: Any, translated: Any, args: Any) -> Any:
    """Emit a call of a translated function within another. An error propagates to the caller."""
    context.add_linking_libs([translated.library])
    return context.call_internal(builder, translated.fndesc, translated.signature, args)


def call_kernel(builder: Any, translated: Any, args: Any) -> tuple[Any, Any]:
    """Emit a call of a translated function from outside. Returns its error flag and its result."""
    status, result = get_target_context().call_internal_no_propagate(
        builder, translated.fndesc, translated.signature, args
    )
    return status.is_error, result


def create_array_view(context: Any, builder: Any, value_type: Any, address: Any, shape: list[Any]) -> Any:
    """An array over memory that it does not own. Numba's public `carray` does not work without its runtime."""
    array = context.make_array(value_type)(context, builder)
    strides = [shape[0].type(context.get_abi_sizeof(context.get_data_type(value_type.dtype)))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(address, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


def unpack_array(context: Any, builder: Any, value_type: Any, array: Any) -> tuple[Any, Any]:
    """The address of an array's first element, and the number of elements."""
    fields = context.make_array(value_type)(context, builder, array)
    return fields.data, fields.nitems
