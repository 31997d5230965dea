"""Static checks of the benchmark scripts, which are too slow to run in the test suite."""

import ast
from importlib import import_module
from importlib.util import find_spec

import pytest

from tests.support import ROOT


@pytest.fixture(scope="module")
def script_trees():
    paths = sorted((ROOT / "benchmarks").rglob("*.py"))
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_bytes()) for path in paths}


def is_importable(module_name, name):
    try:
        return hasattr(import_module(module_name), name) or find_spec(f"{module_name}.{name}")
    except ModuleNotFoundError:
        return False


def test_imported_names_resolve(script_trees):
    imports = [
        (f"{path}:{node.lineno}", node.module, alias.name)
        for path, tree in script_trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in ("graphward", "tests")
        for alias in node.names
    ]
    assert imports
    assert [entry for entry in imports if not is_importable(*entry[1:])] == []


def test_table_markers_exist_in_pages(script_trees):
    (markers_by_page,) = (
        ast.literal_eval(node.value)
        for node in script_trees["benchmarks/tables.py"].body
        if isinstance(node, ast.Assign) and node.targets[0].id == "MARKERS_BY_PAGE"
    )
    written_markers = {
        ast.literal_eval(node.args[0])
        for tree in script_trees.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("write_table")
    }
    assert written_markers == {marker for markers in markers_by_page.values() for marker in markers}
    for page, markers in markers_by_page.items():
        text = (ROOT / page).read_text()
        for marker in markers:
            assert text.count(f"<!-- {marker} -->\n") == 1, (page, marker)
            # The next comment must close this block, or the following table would be overwritten.
            remainder = text.partition(f"<!-- {marker} -->\n")[2]
            assert remainder.partition("<!--")[2].startswith(" end -->"), (page, marker)
