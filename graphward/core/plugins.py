"""Loading a custom class, named as file.py:Name or module:Name, optionally with (keyword=literal).

Loading one runs its code, so a reference must come from the local operator: a flag or a keyword,
never a message, a model file or a settings file.
"""

import ast
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from hashlib import sha256
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Literal
from weakref import WeakKeyDictionary

from graphward.core.code_hash import CodeHash, hash_definition
from graphward.core.errors import GraphwardError, format_suggestion

PluginKind = Literal["model", "attack", "defense"]
PLUGIN_SETTINGS: tuple[PluginKind, ...] = ("model", "attack", "defense")
FLOWER_MODULE = "flwr.serverapp.strategy"
FLOWER_STRATEGIES = (
    "Bulyan",
    "DifferentialPrivacyServerSideAdaptiveClipping",
    "DifferentialPrivacyServerSideFixedClipping",
    "FedAdagrad",
    "FedAdam",
    "FedAvg",
    "FedAvgM",
    "FedMedian",
    "FedProx",
    "FedTrimmedAvg",
    "FedYogi",
    "Krum",
    "MultiKrum",
    "QFedAvg",
)
_UNSUPPORTED_STRATEGIES = {
    "fedxgb": "it merges XGBoost trees, not weights",
    "differentialprivacyclientside": "it needs a mod on every client; use its server-side form",
}
_REFERENCE = re.compile(
    r"(?:(?P<location>[^(]+|.+\.py):)?(?P<name>[\w.-]+)\s*(?P<call>\(.*\))?", re.S
)
_import_lock = threading.RLock()
_import_directories: list[str] = []
_imported_sources: dict[Path, bytes] = {}
"""The local modules of users' files, as they were when this process imported them."""
_imported_hashes: WeakKeyDictionary[Any, dict[str, str | None]] = WeakKeyDictionary()


def list_entry_points(kind: PluginKind) -> dict[str, str]:
    """Return the references that packages register under the entry point group graphward.KINDs."""
    from importlib.metadata import entry_points  # slow to import

    return {entry.name: entry.value for entry in entry_points(group=f"graphward.{kind}s")}


def resolve_reference(value: Any, kind: PluginKind) -> str | None:
    """Return the full reference for a class, a path or a short name, and otherwise None."""
    if isinstance(value, type):
        if "<locals>" in value.__qualname__:
            raise ValueError("a class must be defined at the top level of its module")
        return f"{value.__module__}:{value.__qualname__}"
    if not isinstance(value, str) or not (match := _REFERENCE.fullmatch(value.strip())):
        return None
    location, name, call = match["location"], match["name"], match["call"] or ""
    _parse_keywords(match[0])
    if location:
        if location.endswith(".py"):
            location = str(Path(location).expanduser().resolve())
        return f"{location}:{name}{call}"
    if name.endswith(".py"):
        raise ValueError(f"name the class too, as in {name}:MyClass")
    if kind == "defense":
        key = re.sub("[-_]", "", name.lower())
        for prefix, reason in _UNSUPPORTED_STRATEGIES.items():
            if key.startswith(prefix):
                raise ValueError(reason)
        for strategy in FLOWER_STRATEGIES:
            if strategy.lower() == key:
                return f"{FLOWER_MODULE}:{strategy}{call}"
    return (reference := list_entry_points(kind).get(name)) and reference + call


def is_code_reference(setting: object) -> bool:
    """Return whether a setting names code other than Flower's built-in strategies."""
    match = _REFERENCE.fullmatch(setting.strip()) if isinstance(setting, str) else None
    if not (match and match["location"]):
        return False
    return match["location"] != FLOWER_MODULE or match["name"] not in FLOWER_STRATEGIES


def locate_reference(reference: str, directory: Path) -> str:
    """Make a relative file name in `reference` relative to `directory`, if the file is there."""
    location = _parse_reference(reference := reference.strip())["location"]
    is_beside = not Path(location).exists() and (directory / location).is_file()
    return f"{directory / location}{reference.removeprefix(location)}" if is_beside else reference


def get_class_reference(value: Any) -> str:
    """Return a class or a reference as an absolute reference without its arguments."""
    try:
        reference = resolve_reference(value, "model")
    except ValueError as error:
        raise GraphwardError(f"{value!r} is not a valid class reference: {error}.") from None
    if reference is None:
        raise GraphwardError(f"{value!r} names no class; write file.py:Name.")
    return "{location}:{name}".format_map(_parse_reference(reference).groupdict())


def get_short_name(setting: str) -> str:
    """Return a reference without its path or module, which reports must not reveal."""
    match = _REFERENCE.fullmatch(setting)
    return match["name"] + (match["call"] or "") if match else setting


def shorten_references(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: get_short_name(v) if k in PLUGIN_SETTINGS else v for k, v in values.items()}


def _parse_keywords(reference: str) -> dict[str, Any]:
    try:
        parsed: Any = ast.parse(f"f{_parse_reference(reference)['call'] or '()'}", mode="eval").body
        if parsed.args or not isinstance(parsed.func, ast.Name):
            raise ValueError
        return {keyword.arg: ast.literal_eval(keyword.value) for keyword in parsed.keywords}
    except SyntaxError, ValueError, AttributeError:
        raise ValueError("arguments are plain keywords, as in Name(rate=0.5)") from None


@dataclass(frozen=True)
class Plugin:
    """A custom class. It holds its file's text, so Ray's workers need no copy of the file."""

    reference: str
    source: bytes | None = field(repr=False)
    imported: Any = field(default=None, repr=False)
    code_hash: str | None = None
    """Of the class, its dependencies and its arguments. None if its source is unavailable."""

    @classmethod
    def load(cls, value: Any, kind: PluginKind) -> Plugin:
        try:
            reference = resolve_reference(value, kind)
        except ValueError as error:
            raise GraphwardError(f"--{kind} cannot be {value!r}: {error}.") from None
        if reference is None:
            raise GraphwardError(f"--{kind} {value!r} names no class; write file.py:Name.")
        location = _parse_reference(reference)["location"]
        if not location.endswith(".py"):
            with cls(reference, None).wrap_errors():
                imported = _get_member(module := import_module(location), reference)
                return cls(reference, None, imported, _hash_imported(module, imported, reference))
        try:
            source = Path(location).read_bytes()
            with cls(reference, None).wrap_errors():
                digest, files = _hash_reference(Path(location), source, reference)
            _unload_stale_modules(files)
        except OSError as error:
            raise GraphwardError(f"Cannot read {location}: {error.strerror}.") from None
        plugin = cls(reference, source, code_hash=digest)
        plugin.target  # noqa: B018 - a mistake in the file is reported now
        return plugin

    @property
    def name(self) -> str:
        return str(_parse_reference(self.reference)["name"])

    @property
    def target(self) -> Any:
        if self.source is None:
            return self.imported
        path = _parse_reference(self.reference)["location"]
        identity = f"{path}{self.code_hash}".encode() + self.source
        key = "graphward_plugin_" + sha256(identity).hexdigest()[:16]
        with _import_lock, self.wrap_errors():
            if key not in sys.modules:
                _add_import_directory(str(Path(path).parent))
                module = sys.modules[key] = ModuleType(key)
                module.__file__ = path
                try:
                    exec(compile(self.source, path, "exec"), vars(module))
                except BaseException:
                    del sys.modules[key]
                    raise
            return _get_member(sys.modules[key], self.reference)

    def install_in_main(self) -> None:
        """Make a class of another process's `__main__`, pickled by value, loadable in this one."""
        name = self.name.partition(".")[0]
        holder = self.imported
        for attribute in reversed(self.name.split(".")[1:]):  # a nested class
            holder = SimpleNamespace(**{attribute: holder})
        setattr(sys.modules["__main__"], name, holder)
        _imported_hashes.setdefault(self.imported, {})[self.reference] = self.code_hash

    def list_unset_parameters(self) -> list[inspect.Parameter]:
        """Return the constructor's named parameters to which the reference gives no value."""
        keywords = _parse_keywords(self.reference)
        return [
            parameter
            for name, parameter in inspect.signature(self.target).parameters.items()
            if name not in keywords
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]

    def build(self, **available: Any) -> Any:
        """Instantiate the class, passing those of `available` that the reference leaves unset."""
        keywords = _parse_keywords(self.reference)
        for parameter in self.list_unset_parameters():
            if (name := parameter.name) in available:
                keywords[name] = available[name]
            elif parameter.default is parameter.empty:
                raise GraphwardError(f"{self.name} needs {name}; write '{self.name}({name}=...)'.")
        with self.wrap_errors():
            return self.target(**keywords)

    @contextmanager
    def wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except GraphwardError:
            raise
        except (Exception, SystemExit) as error:
            location = _parse_reference(self.reference)["location"]
            file = getattr(sys.modules.get(location), "__file__", location)
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
            position = f" in {Path(str(file)).name}, line {frames[-1].lineno}" if frames else ""
            message = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            raise GraphwardError(f"{self.name} failed{position}: {message}") from error


def _hash_reference(path: Path, source: bytes, reference: str) -> CodeHash:
    name = _parse_reference(reference)["name"].partition(".")[0]
    return hash_definition(path, source, name, repr(sorted(_parse_keywords(reference).items())))


def _hash_imported(module: ModuleType, imported: Any, reference: str) -> str | None:
    """Hash an imported class once: an edit to its file does not change the code in memory."""
    hashes = _imported_hashes.setdefault(imported, {})
    if reference not in hashes:
        path = Path(getattr(module, "__file__", None) or "").resolve()
        has_source = is_code_reference(reference) and path.suffix == ".py" and path.is_file()
        code_hash = _hash_reference(path, path.read_bytes(), reference) if has_source else None
        hashes[reference] = code_hash.digest if code_hash else None
    return hashes[reference]


def _unload_stale_modules(files: frozenset[Path]) -> None:
    """Remove from `sys.modules` what would be used in place of the current text of `files`.

    That is all of them if one was edited, and the modules of the same name from other plugins.
    """
    with _import_lock:
        sources = {file: file.read_bytes() for file in files}
        names = set(map(_get_module_name, files))
        stale = {f for f in _imported_sources.keys() - files if _get_module_name(f) in names}
        if stale or any(_imported_sources.get(f, text) != text for f, text in sources.items()):
            paths = set(map(str, stale | files))
            for name, module in list(sys.modules.items()):
                if inspect.getattr_static(module, "__file__", None) in paths:
                    del sys.modules[name]
            invalidate_caches()
        for file in stale:
            del _imported_sources[file]
        _imported_sources.update(sources)


def _get_module_name(file: Path) -> str:
    return file.parent.name if file.stem == "__init__" else file.stem


def _add_import_directory(directory: str) -> None:
    """Search `directory` after the installed libraries, and before other plugins' directories."""
    if directory in _import_directories or directory not in sys.path:
        others = [entry for entry in _import_directories if entry != directory]
        _import_directories[:] = [directory, *others]
        sys.path[:] = [entry for entry in sys.path if entry not in _import_directories]
        sys.path.extend(_import_directories)


def _parse_reference(reference: str) -> re.Match[str]:
    match = _REFERENCE.fullmatch(reference)
    assert match
    return match


def _get_member(module: ModuleType, reference: str) -> Any:
    location, name = _parse_reference(reference).group("location", "name")
    try:
        member = reduce(getattr, name.split("."), module)
    except AttributeError:
        member = None
    if not callable(member):
        suggestion = format_suggestion(name, vars(module))
        raise GraphwardError(f"{location} has no class {name!r}.{suggestion}")
    return member
