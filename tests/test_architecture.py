"""Structural rules that import-linter's layer contract cannot express."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from graphward.attacks.registry import ATTACKS
from graphward.defenses.registry import DEFENSES
from tests.support import ROOT

PACKAGE = ROOT / "graphward"
LEVELS = {"graph", "node", "image"}
METHOD_NAMES = ATTACKS.keys() | DEFENSES.keys()
# Other settings use these values too, so they count only beside an attack or a defense.
AMBIGUOUS_NAMES = {"none", "median", "clip", "scale", "learned"}
LEVEL_CLASS = re.compile(
    r"Graphs|Nodes|Images|Dataset|ImageSet|ModelSpec|SmallCnn|\w*Classifier"
    r"|(Graph|Node|Image|Cnn)(Dataset|Spec|Schema|Inputs|Task|Backdoor)"
)
LEVEL_FLAG = re.compile(r"_?is_(graph|node|image)s?(_level|_task)?")
IMPURE_MODULES = (
    *("flwr", "ray", "grpc", "pathlib", "shutil", "tempfile", "safetensors"),
    *("rich", "typer", "click", "graphward.core.storage", "graphward.core.tensor_files"),
)


def parse_files(directory):
    return {
        path.relative_to(directory): ast.parse(path.read_bytes())
        for path in sorted(directory.rglob("*.py"))
        if not path.stem.endswith("_pb2")
    }


@pytest.fixture(scope="module")
def source_trees():
    return parse_files(PACKAGE)


def iter_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports must be absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def collect_literals(nodes):
    """Return the strings that are in `nodes`, directly or as elements of a display."""
    items = [item for node in nodes for item in getattr(node, "elts", [node])]
    return {i.value for i in items if isinstance(i, ast.Constant) and isinstance(i.value, str)}


def is_dispatch(node, *, is_reader):
    """Return whether `node` branches on a level, or on an attack's or a defense's name.

    A reader may test the type of a user's object, and tag names such as GraphML's "node".
    """
    match node:
        case ast.Compare(left=left, comparators=comparators):
            literals, text = collect_literals([left, *comparators]), ast.unparse(node)
        case ast.Match(subject=subject, cases=cases):
            patterns = [pattern for case in cases for pattern in ast.walk(case.pattern)]
            literals, text = collect_literals(patterns), ast.unparse(subject)
        case ast.Dict(keys=keys):
            literals = collect_literals(keys)
            is_table = len(literals) == len(keys) > 1
            return is_table and (literals <= LEVELS or literals <= METHOD_NAMES)
        case (
            ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, cls])
            | ast.MatchClass(cls=cls)
        ):
            names = re.findall(r"\w+", ast.unparse(cls))
            return not is_reader and any(map(LEVEL_CLASS.fullmatch, names))
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return not is_reader and bool(LEVEL_FLAG.fullmatch(name))
        case _:
            return False
    # An oblivious server's change has the kind "graph" or "model".
    is_level = re.search("task|level", text) if is_reader else ".kind " not in text
    return bool(
        (literals & LEVELS and is_level)
        or literals & (METHOD_NAMES - AMBIGUOUS_NAMES)
        or (literals & AMBIGUOUS_NAMES and re.search("attack|defense|evade", text))
    )


def find_dispatches(tree, *, is_reader=False):
    return [node for node in ast.walk(tree) if is_dispatch(node, is_reader=is_reader)]


def test_only_tasks_and_registries_dispatch_on_levels_or_names(source_trees):
    violations = [
        f"{path}:{node.lineno}: {ast.unparse(node)[:80]}"
        for path, tree in source_trees.items()
        if path.parts[0] != "tasks" and path.name != "registry.py"
        for node in find_dispatches(tree, is_reader=path.parts[0] == "io")
    ]
    assert not violations, "\n".join(violations)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("spec.task == 'node'", True),
        ("'graph' != level", True),
        ("name in ('dba', 'cba')", True),
        ("settings.defense == 'none'", True),
        ("isinstance(examples, Graphs | Nodes)", True),
        ("{'graph': 0.1, 'node': 0.05}[level]", True),
        ("match name:\n case 'ward' | 'other': pass", True),
        ("match spec:\n case NodeSpec(): pass", True),
        ("1 if case.is_nodes else 2", True),
        ("settings.label == 'none'", False),
        ("isinstance(value, str)", False),
        ("{'node': node_id, 'label': label}", False),
    ],
)
def test_dispatch_detection(source, expected):
    assert bool(find_dispatches(ast.parse(source))) == expected


def test_no_package_exceeds_one_sixth_of_source(source_trees):
    line_counts = Counter()
    for path in source_trees:
        line_counts[path.parts[0]] += len((PACKAGE / path).read_bytes().splitlines())
    limit = line_counts.total() // 6
    assert {name: count for name, count in line_counts.items() if count > limit} == {}, limit


def test_attacks_and_defenses_import_no_io_library(source_trees):
    violations = [
        f"{path}: {name}"
        for path, tree in source_trees.items()
        if path.parts[0] in ("attacks", "defenses")
        for name in iter_imports(tree)
        if any(f"{name}.".startswith(f"{module}.") for module in IMPURE_MODULES)
    ]
    assert violations == []


def test_tests_import_no_test_module_or_benchmark():
    violations = [
        f"{path}: {name}"
        for path, tree in parse_files(ROOT / "tests").items()
        for name in iter_imports(tree)
        if re.match(r"benchmarks\b|tests\.(\w+\.)*test_", name)
    ]
    assert violations == []


def test_only_cli_changes_garbage_collector_state(source_trees):
    calls = {"gc.freeze", "gc.unfreeze", "gc.disable", "gc.enable", "gc.set_threshold"}
    violations = [
        f"{path}:{node.lineno}"
        for path, tree in source_trees.items()
        if path.parts[0] != "cli"
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in calls
    ]
    assert violations == []


def test_module_level_imports_have_no_cycle():
    imports = {}
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        statements = [n for n in ast.parse(path.read_text()).body if isinstance(n, ast.ImportFrom)]
        imports[module] = {statement.module for statement in statements} | {
            f"{statement.module}.{alias.name}"
            for statement in statements
            for alias in statement.names
        }
    assert len(list(TopologicalSorter(imports).static_order())) > len(imports)  # or CycleError
