"""Makes imports quick and small: it defers or skips what a job does not use."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

# Arrow imports pandas, which takes 45 MiB, and its own clients of object stores. Numba imports SciPy for its version.
UNUSED_MODULES = ("pandas", "scipy", "pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._hdfs", "pyarrow._s3fs")


class _BlockingFinder:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in self._names:
            raise ModuleNotFoundError(f"fimjob's own process does not load {name}", name=name)


@contextmanager
def hide_modules(*names: str) -> Iterator[None]:
    """Within the block, make importing any of `names` fail as if it were not installed, unless it is already loaded."""
    finder = _BlockingFinder(names)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def enable_lazy_imports() -> None:
    """Make the top-level imports of fimjob and the standard library lazy, so that a job loads only the stages it runs.

    Other libraries' imports stay eager, because some rely on their side effects.
    """
    packages = sys.stdlib_module_names | {"fimjob"}
    if hasattr(sys, "set_lazy_imports"):  # CI's Python under Wine lacks it.
        sys.set_lazy_imports_filter(lambda importer, name, fromlist: (importer or "").partition(".")[0] in packages)
        sys.set_lazy_imports("all")


def import_arrow_compute() -> None:
    """Import `pyarrow.compute` without parsing its option classes' docstrings, which takes most of the time."""
    name = "pyarrow.vendored.docscrape"
    if name not in sys.modules:
        parser = SimpleNamespace(NumpyDocString=lambda docstring: {"Parameters": []})
        sys.modules[name] = parser  # type: ignore[assignment]
    importlib.import_module("pyarrow.compute")


@contextmanager
def freeze_new_objects() -> Iterator[None]:
    """Exclude the objects that the block creates, such as imported modules, from all later garbage collections."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
