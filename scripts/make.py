"""`make demo` and `make test` for a machine that has no make, as on Windows.

python scripts/make.py demo
python scripts/make.py test [PYTEST ARGUMENTS]
"""

import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def run_python(*arguments: str) -> None:
    """Run the environment's Python. If it fails, so does this script."""
    if code := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(code)


def install(*requirements: str) -> None:
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    run_python(
        "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--constraint", "constraints.txt", *requirements
    )


def main() -> None:
    match sys.argv[1:]:
        case ["demo"]:
            install("--editable", ".")
            run_python("-m", "fimjob", "run", "examples/orders.yaml", "--output", "build/demo", "--overwrite")
            run_python("-m", "fimjob", "show", "build/demo", "--top", "10")
        case ["test", *arguments]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
            install("--editable", f".[{','.join(project['optional-dependencies'])}]", "--group", "test")
            in_parallel = ["--numprocesses=logical", "--maxprocesses=4", "--dist=worksteal"]
            run_python("-m", "pytest", *in_parallel, "-m", "not slow", *arguments)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
