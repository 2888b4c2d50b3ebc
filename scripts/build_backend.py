"""The build backend: Hatchling, with the compiled kernels added to every wheel that is not editable.

The kernels are data files, not extension modules, so the wheel installs on any platform. It carries the kernels for
the processor that builds it, or else the contents of `FIMJOB_WHEEL_KERNELS`: an output directory of
`python -m fimjob.kernels.build`, which may hold the kernels of several platforms.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import build_editable, build_sdist, build_wheel, get_requires_for_build_editable
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.requirements import Requirement

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_editable"]

KERNELS_VARIABLE = "FIMJOB_WHEEL_KERNELS"
COMPILER_DEPENDENCIES = {"filelock", "msgspec", "numba", "numpy", "platformdirs", "psutil"}


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    """Hatchling cannot limit a hook's requirements to non-editable wheels, so the backend adds them."""
    requirements: list[str] = build.get_requires_for_build_wheel(config_settings)
    if not os.environ.get(KERNELS_VARIABLE):
        dependencies = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
        requirements += [text for text in dependencies if Requirement(text).name in COMPILER_DEPENDENCIES]
    return requirements


class KernelBuildHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        if not (directory := os.environ.get(KERNELS_VARIABLE)):
            self._output_directory = tempfile.TemporaryDirectory()  # Deleted when the build's process exits.
            directory = self._output_directory.name
            command = [sys.executable, "-B", "-m", "fimjob.kernels.build", "--host-only", directory]
            environment = os.environ | {"NUMBA_BOUNDSCHECK": "0"}
            subprocess.run(command, cwd=Path(self.root, "worker"), env=environment, check=True)
        build_data["force_include"][directory] = "fimjob/kernels/precompiled"
