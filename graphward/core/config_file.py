"""Loading configs from TOML files and keywords, and formatting their validation errors."""

import os
import shlex
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_origin

from pydantic import ValidationError

from graphward.core.config import BaseConfig, ConfigContext
from graphward.core.errors import GraphwardError, format_suggestion, require_format
from graphward.core.plugins import (
    FLOWER_STRATEGIES,
    PLUGIN_SETTINGS,
    get_class_reference,
    is_code_reference,
    locate_reference,
)

FORMAT_VERSION = 1
SETTINGS_FILE = "settings.toml"
_MAX_BYTES = 2**20

type ConfigSource = BaseConfig | str | os.PathLike[str] | None


class SettingsFile(NamedTuple):
    values: dict[str, Any]
    hashes: dict[str, str] | None
    is_legacy: bool
    """Written by a release that recorded no hashes and stored every setting, applicable or not."""


def load_config[Config: BaseConfig](
    config_class: type[Config], config: ConfigSource, overrides: Mapping[str, Any]
) -> Config:
    """Merge a resumed run's stored settings, `config` and `overrides`, in rising precedence."""
    context, is_legacy = ConfigContext(explicit={}), False
    overrides, sources = _separate_objects(config_class, overrides)
    if isinstance(config, BaseConfig):
        values, context = config.model_dump(exclude_unset=True), config.get_context()
    elif config is None:
        values = {}
    else:
        file = read_settings_file(path := Path(config).expanduser())
        reject_code_references(values := file.values, path, overrides)
        if not (is_legacy := file.is_legacy):
            context = ConfigContext(explicit=dict.fromkeys(values, frozenset()))
    previous = {name: field.default for name, field in config_class.model_fields.items()} | values
    changed_names = {name for name in overrides if str(overrides[name]) != str(previous.get(name))}
    explicit = {name: names | changed_names for name, names in (context.explicit or {}).items()}
    explicit |= dict.fromkeys(overrides, frozenset())
    values, stored_values = values | dict(overrides), {}
    if values.get("resume") and "resume" in config_class.model_fields:
        stored_values = _read_resumed_values(values)
    elif is_legacy:
        values = config_class.add_legacy_defaults(values)
    pinned = frozenset(stored_values.keys() - config_class.resume_mutable_fields)
    settings = validate_config(config_class, stored_values | values)
    explicit.pop("job", None)
    sources |= {name: value for name, value in context.sources.items() if name not in overrides}
    context = ConfigContext(explicit=explicit, pinned=pinned, sources=sources)
    return settings.with_context(context).check_applicability()


def _separate_objects(
    config_class: type[BaseConfig], overrides: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    values, sources = dict(overrides), {}
    for name in config_class.object_fields & overrides.keys() & config_class.model_fields.keys():
        if (value := overrides[name]) is None:
            del values[name]
            continue
        is_repeatable = get_origin(config_class.model_fields[name].annotation) is tuple
        items = value if is_repeatable and isinstance(value, list | tuple) else [value]
        items = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
        texts = [x if isinstance(x, str) else config_class.describe_source(name, x) for x in items]
        values[name] = texts if is_repeatable else texts[0]
        if not all(isinstance(item, str) for item in items):
            sources[name] = items if is_repeatable else value
    return values, sources


def validate_config[Config: BaseConfig](
    config_class: type[Config], values: Mapping[str, Any]
) -> Config:
    """Check the names, types and ranges of `values`, but not whether each applies."""
    values = dict(values)
    if (job := values.pop("job", None)) and job != config_class.job:
        raise GraphwardError(f"These settings are for `graphward {job}`.")
    for name in values:
        if name not in config_class.model_fields:
            suggestion = format_suggestion(name, config_class.model_fields)
            raise GraphwardError(f"There is no setting {name!r}.{suggestion}")
    try:
        return config_class.model_validate(values)
    except ValidationError as error:
        raise GraphwardError(_format_validation_error(config_class, error.errors()[0])) from None


def _read_resumed_values(values: Mapping[str, Any]) -> dict[str, Any]:
    if not values.get("out"):
        raise GraphwardError("--resume needs --out, the directory of the run.")
    path = Path(str(values["out"]), SETTINGS_FILE).expanduser()
    if path.exists():
        reject_code_references(stored_values := read_toml(path), path, values)
        return stored_values
    if "data" not in values:
        raise GraphwardError(f"{values['out']} holds no run to resume.")
    return {}


def reject_code_references(
    values: Mapping[str, Any], path: Path, overrides: Mapping[str, Any]
) -> None:
    """Refuse code references in a file, which is untrusted, unless `overrides` replaces them."""
    for name in {*PLUGIN_SETTINGS, "code"} - overrides.keys():
        items = values[name] if isinstance(values.get(name), list) else [values.get(name)]
        for value in filter(is_code_reference, items):
            raise GraphwardError(
                f"{path} names code to run, which a file may not do. If you trust it, give "
                f"--{name} {shlex.quote(str(value))} yourself."
            )


def allow_code_references(
    tables: Sequence[dict[str, Any]], path: Path, allowed: Iterable[Any]
) -> None:
    """Resolve the code references in a file's `tables` in place, without importing any.

    Raises:
        GraphwardError: A class is not in `allowed`, or a class in `allowed` is unused.
    """
    allowed_classes, used_classes = set(map(get_class_reference, allowed)), dict[str, None]()

    def resolve_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(resolve_value, value))
        if is_code_reference(value):
            used_classes[get_class_reference(value := locate_reference(value, path.parent))] = None
        return value

    for table in tables:
        table |= {name: resolve_value(table[name]) for name in PLUGIN_SETTINGS if name in table}
    if refused := [reference for reference in used_classes if reference not in allowed_classes]:
        flags = " ".join(f"--code {shlex.quote(reference)}" for reference in refused)
        raise GraphwardError(
            f"{path} names code to run, which a file alone may not do. If you trust it, add {flags}"
        )
    if unused := allowed_classes - used_classes.keys():
        raise GraphwardError(f"--code {min(unused)} has no effect: {path} does not use that class.")


def read_toml(path: Path) -> dict[str, Any]:
    return read_settings_file(path).values


def read_settings_file(path: Path) -> SettingsFile:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise GraphwardError(f"{path} is over 1 MiB, too large for a settings file.")
        raw_values = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise GraphwardError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise GraphwardError(f"{path} is not UTF-8 text; save the settings as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        has_typography = not set("\xa0\u201c\u201d\u2018\u2019").isdisjoint(text)
        hint = " It has curly quotes or no-break spaces; type plain ones." * has_typography
        raise GraphwardError(f"{path} is not valid TOML: {error}.{hint}") from None
    values = normalize_keys(raw_values, path)
    require_format(values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    versions, hashes = values.pop("versions", None), values.pop("hashes", None)
    if hashes is not None and not (
        isinstance(hashes, dict) and all(isinstance(digest, str) for digest in hashes.values())
    ):
        raise GraphwardError(f"In {path}, [hashes] must be a table of strings, not {hashes!r}.")
    return SettingsFile(values, hashes, is_legacy=versions is not None and hashes is None)


def normalize_keys(raw_values: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Return `raw_values` with Python's key names, and `data` resolved relative to `path`."""

    def resolve_path(data: Any) -> Any:
        if isinstance(data, list):
            return list(map(resolve_path, data))
        if isinstance(data, str) and not Path(data).exists() and (path.parent / data).exists():
            return str(path.parent / data)
        return data

    values: dict[str, Any] = {}
    for key, value in raw_values.items():
        name = key.strip().lower().replace("-", "_")
        if name in values:
            raise GraphwardError(f"{path} sets {name!r} twice.")
        values[name] = resolve_path(value) if name == "data" else value
    return values


def _format_validation_error(config_class: type[BaseConfig], error: Mapping[str, Any]) -> str:
    message = str(error["msg"]).removeprefix("Value error, ")
    if not error["loc"]:
        return message
    name, value = str(error["loc"][0]), error["input"]
    flag = "--" + name.replace("_", "-")
    if error["type"] == "missing":
        return f"{flag} is required. {config_class.model_fields[name].description}"
    if config_class.accepts_code(name) and error["type"] == "value_error":
        return f"{flag} cannot be {value!r}: {message}."
    if choices := config_class.get_choices(name):
        candidates = choices + FLOWER_STRATEGIES * (name == "defense")
        suggestion = format_suggestion(str(value), candidates)
        hint = " `graphward list` has more." * config_class.accepts_code(name)
        return f"{flag} must be one of {', '.join(choices)}, not {value!r}.{suggestion}{hint}"
    if error["type"] == "string_pattern_mismatch":
        return f"{flag} cannot be {value!r}: use {config_class.model_fields[name].description}"
    return f"{flag} cannot be {value!r}: {message.replace('Input should', 'it should')}."
