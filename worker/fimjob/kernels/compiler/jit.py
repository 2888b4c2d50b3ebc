"""The decorators that turn annotated Python functions into compiled kernels.

A kernel's annotations are its signature, so each kernel is compiled once, whatever it is called with. Kernels run
without the GIL and without Numba's allocator: the caller owns every array, which keeps them inside the budget.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from fimjob.kernels import cache
from fimjob.kernels.compiler import loader
from fimjob.kernels.compiler.signature import READ_ONLY, TWO_DIMENSIONS
from fimjob.system.cpu import get_host_level
lazy from fimjob.kernels.compiler.emitter import create_operation_type
lazy from fimjob.kernels.compiler.translate import create_helper_type

R = TypeVar("R")

# Every array is contiguous.
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
UInt16s = NDArray[np.uint16]
UInt32s = NDArray[np.uint32]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Words = NDArray[np.uint64]
Floats = NDArray[np.float64]
Int64Matrix = Annotated[NDArray[np.int64], TWO_DIMENSIONS]

# `Const[Int32s]` also accepts a read-only array, such as a view of an Arrow buffer.
Const = Annotated[R, READ_ONLY]


class KernelRecord:
    """Named numbers that a kernel can change in index. A subclass declares them as `int`, `float` or `bool` fields.

    The subclass annotates one record, and `Annotated[NDArray[Any], Subclass]` an array of `Subclass.dtype`. A field
    must not share its name with an attribute of numpy's scalars, such as `size` or `item`, if Python is to read it.
    """

    dtype: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        cls.dtype = np.dtype((np.record, np.dtype(list(cls.__annotations__.items()), align=True)))

    @classmethod
    def zeros(cls) -> Self:
        """A new record. It is a numpy scalar with the class's fields, which is what Numba can pass by reference."""
        return cast(Self, np.zeros(1, cls.dtype)[0])


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that Python calls. It must be a module-level function in a subpackage of `kernels`."""
    return Kernel(function)


def inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A helper that only kernels call, inlined by LLVM."""
    return KernelHelper(lambda: create_helper_type(function))


def operation(returns: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A helper that is written as LLVM instructions. It is given an `Emitter`, and then the kernel's arguments.

    `returns` is a type of number, None, or a function from the arguments' Numba types to that of the result.
    """
    return lambda emit: KernelHelper(lambda: create_operation_type(emit, returns))


class KernelHelper:
    """A function that only kernels call. Its Numba type is created when the first caller is compiled."""

    def __init__(self, create_type: Callable[[], Any]) -> None:
        self._create_type = create_type

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return self._create_type()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("an `inline` or `operation` function can be called only from a kernel")


class Kernel:
    """A function whose machine code is linked into the process on its first call."""

    _link_lock = threading.Lock()

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self._subpackage = function.__module__.split(".")[2]
        self._entry_point: loader.EntryPoint | None = None
        # Hash the source that is being imported: an upgrade may replace it before the first call.
        cache.get_archive_name(self._subpackage, get_host_level())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = inspect.signature(self.function).bind(*args, **kwargs).args
        return (self._entry_point or self.load_entry_point())(args)

    def load_entry_point(self) -> loader.EntryPoint:
        """The compiled function, which takes the tuple of arguments. Outside a job, it may have to be compiled."""
        with self._link_lock:
            if self._entry_point is None:
                object_code = cache.load_archive(self._subpackage)[loader.get_entry_name(self.function)]
                self._entry_point = loader.link_kernel(object_code, self.function)
            return self._entry_point
