"""The shape of the source: what may import what, and how large a folder may grow."""

import ast
import collections
import graphlib
import importlib.util
import tomllib

import pytest
from project import ROOT

LAYERS = ["dsl", "codegen", "runtime", "imports", "analysis", "cli"]
SOURCES = [path for layer in LAYERS for path in sorted((ROOT / layer).rglob("*.py"))]
FOLDERS = sorted({path.parent for path in SOURCES})


def dotted(path):
    return ".".join(["dynamold", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")


MODULES = {dotted(path): path for path in [*SOURCES, ROOT / "__init__.py"]}


def imported(path):
    """The modules that a file imports anywhere: at the top, in a function or under TYPE_CHECKING."""
    found, package = set(), dotted(path.with_stem("__init__"))
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            found |= {name if (name := f"{base}.{alias.name}") in MODULES else base for alias in node.names}
    return found & MODULES.keys()


IMPORTS = {name: imported(path) for name, path in MODULES.items()}


def test_no_files_import_each_other_even_in_a_ring():
    assert "dynamold.codegen.lowering.network" in IMPORTS["dynamold.codegen.kernel"]
    graphlib.TopologicalSorter(IMPORTS).prepare()  # a CycleError names the files


def test_imports_run_one_way():
    def rank(module):
        """The package itself offers everything but the command line."""
        return LAYERS.index(module.split(".")[1] if "." in module else "analysis")

    assert [(name, other) for name, others in IMPORTS.items() for other in others if rank(other) > rank(name)] == []


def test_only_the_runtime_reads_a_models_executor():
    readers = [
        f"{dotted(path)}:{node.lineno}"
        for path in SOURCES
        if not path.is_relative_to(ROOT / "runtime")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr == "_executor"
    ]
    assert readers == []


def test_every_warning_of_the_library_is_a_dynamold_warning():
    """The command line prints its own warnings, whatever their class."""
    calls = [
        (path.name, ast.unparse(node))
        for path in SOURCES
        if path.parent.name != "cli" and path.name != "callers.py"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "warnings.warn"
    ]
    assert [call for call in calls if "DynamoldWarning" not in call[1] and "AccuracyWarning" not in call[1]] == []


def test_no_folder_has_over_16_python_files():
    tops = [*LAYERS, "tests", "benchmarks", "experiments", "examples"]
    counts = collections.Counter(path.parent for top in tops for path in (ROOT / top).rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > 16} == {}


@pytest.mark.parametrize("folder", FOLDERS, ids=dotted)
def test_a_source_folder_says_what_it_is_for_and_is_installed(folder):
    assert ast.get_docstring(ast.parse((folder / "__init__.py").read_text(encoding="utf-8")))
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert dotted(folder) in settings["tool"]["setuptools"]["packages"]
