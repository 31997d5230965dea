"""A hash of a user's class: its definition, and the top-level definitions that it depends on.

Dependencies are followed into local modules. Comments, docstrings, formatting, file paths and
unrelated definitions do not count, so a class has one hash in a script and in a file of its own.
"""

import ast
import site
import symtable
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

_ALL_NAMES = "*"
_DYNAMIC_LOOKUPS = {"globals", "eval", "exec"}
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef


class _Import(NamedTuple):
    """`from module import member`, or `import module` if `member` is None."""

    module: str
    member: str | None
    level: int


class _Statement(NamedTuple):
    text: str
    global_names: frozenset[str] = frozenset()
    imports: tuple[_Import, ...] = ()


class CodeHash(NamedTuple):
    digest: str | None  # None if the module has no top-level statement that binds the name.
    files: frozenset[Path]  # The local modules that were read, other than the file itself.


def hash_definition(path: Path, source: bytes, name: str, arguments: str = "") -> CodeHash:
    definitions: set[tuple[str, ...]] = set()
    visited: set[tuple[Path, str]] = set()
    pending, modules = [(path, name)], {path: _index_module(source)}
    while pending:
        if (entry := pending.pop()) in visited:
            continue
        visited.add(entry)
        file, name = entry
        if file not in modules:
            modules[file] = _index_module(file.read_bytes())
        bindings = modules[file]
        if name == _ALL_NAMES or name in _DYNAMIC_LOOKUPS:
            pending += [(file, bound_name) for bound_name in bindings]
        texts = []
        for statement in bindings.get(name, bindings.get(_ALL_NAMES, ())):
            pending += [(file, global_name) for global_name in statement.global_names]
            for imported in statement.imports:
                # A star import may supply any name that the module does not bind itself.
                member = name if imported.member == _ALL_NAMES else imported.member
                targets = list(_resolve_import(file, imported._replace(member=member)))
                pending += targets
                if not (targets or statement.text):
                    texts.append(f"{name} = {imported}")
            texts += [statement.text] * bool(statement.text)
        if texts:
            definitions.add(tuple(texts))
    digest = sha256(repr((sorted(definitions), arguments)).encode()).hexdigest()
    return CodeHash(digest if definitions else None, frozenset(modules.keys() - {path}))


@lru_cache(maxsize=256)
def _index_module(source: bytes) -> dict[str, list[_Statement]]:
    """Return, for each global name, the top-level statements that bind or mutate it."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # importing the module reports the error, if it is ever imported
        return {}
    for node in ast.walk(tree):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    bindings: dict[str, list[_Statement]] = defaultdict(list)
    imported_names = set()
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name, imported in _list_imports(node):
                bindings[name].append(_Statement("", imports=(imported,)))
                imported_names.add(name)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"):
            table = symtable.symtable(text := ast.unparse(node), "<source>", "exec")
            imports = [imported for inner in ast.walk(node) for _, imported in _list_imports(inner)]
            statement = _Statement(text, frozenset(_list_global_names(table)), tuple(imports))
            for name in set(_list_bound_names(node, imported_names)):
                bindings[name].append(statement)
    return dict(bindings)


def _list_imports(node: ast.AST) -> Iterator[tuple[str, _Import]]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield alias.asname or alias.name.partition(".")[0], _Import(alias.name, None, 0)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield alias.asname or alias.name, _Import(node.module or "", alias.name, node.level)


def _list_global_names(table: symtable.SymbolTable) -> Iterator[str]:
    is_class = table.get_type() == "class"  # its body may read a global, then bind that name
    for symbol in table.get_symbols():
        if symbol.is_referenced() and (symbol.is_global() or is_class):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _list_global_names(child)


def _list_bound_names(node: ast.AST, imported_names: set[str]) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        if isinstance(node, ast.Tuple | ast.List | ast.Starred):
            yield from (inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))
        else:
            yield _get_root_name(node)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        # `CONFIG.update(...)` mutates CONFIG; `graphward.simulate(...)` does not change the class.
        is_method_call = isinstance(node.value.func, ast.Attribute)
        if is_method_call and (name := _get_root_name(node.value.func)) not in imported_names:
            yield name
    elif not isinstance(node, ast.comprehension):
        yield from (name for name, _ in _list_imports(node))
        for child in ast.iter_child_nodes(node):
            yield from _list_bound_names(child, imported_names)


def _get_root_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _resolve_import(file: Path, imported: _Import) -> Iterator[tuple[Path, str]]:
    parts = imported.module.split(".") if imported.module else []
    level = imported.level
    for root in file.parents[level - 1 : level] if level else _list_import_roots(file, parts[0]):
        if module := _find_module(root.joinpath(*parts)):
            yield module, imported.member or _ALL_NAMES
        if imported.member and (module := _find_module(root.joinpath(*parts, imported.member))):
            yield module, _ALL_NAMES


def _list_import_roots(file: Path, package_name: str) -> list[Path]:
    """Return the file's directory and its package's parent. Other libraries are not local."""
    root = file.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    is_installed = str(root) in (*site.getsitepackages(), site.getusersitepackages())
    if package_name == __name__.partition(".")[0]:
        return []
    if is_installed:
        return [root] if file.is_relative_to(root / package_name) else []
    return list(dict.fromkeys([file.parent, root]))


def _find_module(stem: Path) -> Path | None:
    candidates = stem / "__init__.py", stem.parent / f"{stem.name}.py"
    return next(filter(Path.is_file, candidates), None)
