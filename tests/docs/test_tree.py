"""Structural rules of the source tree."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[2]
SOURCES = [path for top in ("worker", "operator") for path in (ROOT / top).rglob("*.py") if "proto" not in path.parts]


def test_imports_form_no_cycle_even_through_lazy_ones():
    graph = grimp.build_graph("fimjob", "fimjob_operator", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "fimjob.api" in imports["fimjob"]  # a lazy import
    TopologicalSorter(imports).prepare()


def test_no_two_public_classes_share_a_name():
    modules = [ast.parse(path.read_bytes()) for path in SOURCES]
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert "Job" in names
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
