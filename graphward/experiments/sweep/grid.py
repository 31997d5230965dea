"""A sweep's settings as a list of runs. A setting whose value is a list is an axis of the grid."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from graphward.attacks.registry import ATTACKS, get_attack_class, is_attack
from graphward.core import config_file
from graphward.core.callbacks import Callback
from graphward.core.config import ConfigContext
from graphward.core.errors import GraphwardError, format_suggestion
from graphward.core.plugins import PLUGIN_SETTINGS, Plugin
from graphward.core.text import format_slug
from graphward.data.dataset import Dataset
from graphward.experiments.sweep.axes import normalize_axes
from graphward.federation.config import Settings
from graphward.federation.hardening_config import HARDENING_SETTINGS
from graphward.io.sources import load_data

PRESETS = Path(__file__).with_name("presets")
RUNS, TWINS = "runs", "twins"
MAX_RUNS = 20_000
_RESERVED_SETTINGS = {"out", "resume", "runtime", "ray_address", "workers", "tensorboard"}
_ATTACKER_ONLY_SETTINGS = {"start_round", "stop_round", "boost", "evade", "freeze_norms"}

type GridPoint = tuple[dict[str, Any], Settings]


@dataclass(frozen=True)
class RunInputs:
    """What a run needs besides its settings. It is pickled for a worker process."""

    data: Dataset | None = None
    """The data, if it has no file."""
    main_classes: Sequence[Plugin] = ()
    """The classes of a script or a notebook, which a worker cannot import."""
    callback: Callback | None = None

    def prepare_arguments(self) -> dict[str, Any]:
        """Make the classes loadable in this process, and return keywords for `simulate`."""
        for plugin in self.main_classes:
            plugin.install_in_main()
        return {"callback": self.callback} | ({} if self.data is None else {"data": self.data})


@dataclass(frozen=True)
class PlannedRun:
    study: str
    axes: dict[str, Any]  # The settings that vary within its study, except the seed.
    settings: Settings
    load_data: Callable[..., Dataset]
    """Shared by the runs of a sweep, so that each source is loaded once."""
    study_settings: frozenset[str]  # The names that its study sets, as opposed to the whole sweep.
    written_settings: Settings | None = None
    """`settings` before those that do not apply were dropped."""
    alias: Settings | None = None
    """The equivalent settings under whose name the run is already stored."""
    code_hashes: Mapping[str, str] = field(default_factory=dict)
    has_data_object: bool = False
    main_classes: Sequence[Plugin] = ()
    name_suffix: str = ""
    """The hashes of its classes that have no source file, so that editing one renames the run."""
    callback: Callback | None = None

    @property
    def inputs(self) -> RunInputs:
        data = self.dataset if self.has_data_object else None
        return RunInputs(data, self.main_classes, self.callback)

    @property
    def dataset(self) -> Dataset:
        return self.load_data(self.settings.data, self.settings.task, **self.settings.columns)

    @property
    def name(self) -> str:
        """Equal for equal settings, so that studies share runs and a larger grid reuses them."""
        return f"{self._hash_settings({'seed'})}-seed{self.settings.seed}"

    @property
    def twin_name(self) -> str:
        """Equal for runs whose twins train alike and are scored on the same triggers."""
        attack, excluded_names = self.settings.attack, {*_ATTACKER_ONLY_SETTINGS, "local_baseline"}
        excluded_names |= HARDENING_SETTINGS
        attack_class = get_attack_class(attack)
        if not attack_class.trains_surrogate:  # or the trigger depends on both
            is_built_in = attack in ATTACKS and is_attack(attack)
            has_default_trigger = is_built_in and not attack_class.sets_trigger_content
            excluded_names |= {"poison_rate", "attack"} if has_default_trigger else {"poison_rate"}
        return self._hash_settings(excluded_names, repr(sorted(self.code_hashes.items())))

    def _hash_settings(self, excluded_names: set[str], suffix: str = "") -> str:
        # Without defaults, so that a setting added by a later release renames no stored run.
        settings = self.alias or self.settings
        if settings.trigger_kind == "subgraph":  # the only kind before it was a setting
            excluded_names = excluded_names | {"trigger_kind"}
        text = settings.model_dump_json(exclude=excluded_names, exclude_defaults=True)
        return sha256((text + suffix + self.name_suffix).encode()).hexdigest()[:12]

    def get_directories(self, sweep_directory: Path) -> tuple[Path, Path]:
        return sweep_directory / RUNS / self.name, sweep_directory / TWINS / self.twin_name


def list_presets() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def find_sweep_file(source: str | os.PathLike[str]) -> Path:
    if (path := Path(source).expanduser()).is_file():
        return path
    if str(source).lower() in list_presets():
        return PRESETS / f"{str(source).lower()}.toml"
    hint = format_suggestion(str(source), list_presets())
    raise GraphwardError(f"There is no sweep file or preset {str(source)!r}.{hint}")


def plan_runs(
    path: Path | None, overrides: Mapping[str, Any], code: Iterable[Any] = ()
) -> list[PlannedRun]:
    """Return every run, validated, so that an invalid one fails before any training.

    `code` are the classes that the file at `path` may name.
    """
    overrides, data_objects = normalize_axes(overrides)
    if path is None and code:
        raise GraphwardError(
            "--code allows the classes that a sweep file names, and there is none."
        )
    if path is None and "data" not in overrides:
        raise GraphwardError("A sweep needs --data, a TOML file or a preset from `graphward list`.")
    shared, studies = _read_studies(path, overrides, code) if path else ({}, [{}])

    @cache
    def load_once(source: str, task: str, **columns: Any) -> Dataset:
        dataset = load_data(data_objects.get(source, source), task, **columns)
        return replace(dataset, name=source) if source in data_objects else dataset

    planned: list[PlannedRun] = []
    default_name = path.stem if path else _name_grid(overrides)
    for number, study in enumerate(studies, 1):
        study_values = _expand_seeds(study)
        values = _expand_seeds(shared) | study_values
        name = str(values.pop("name", f"Study {number}" if len(studies) > 1 else default_name))
        explicit = dict.fromkeys(values, frozenset(overrides))
        context = ConfigContext(explicit=explicit | dict.fromkeys(overrides, frozenset()))
        study_names = frozenset(study_values.keys() - overrides.keys())
        values |= _expand_seeds(overrides)
        for axes, settings in _expand_grid(name, values, MAX_RUNS - len(planned), data_objects):
            run = PlannedRun(name, axes, settings.with_context(context), load_once, study_names)
            planned.append(replace(run, has_data_object=settings.data in data_objects))
    return planned


def _read_studies(
    path: Path, overrides: Mapping[str, Any], code: Iterable[Any]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the file's shared settings and each study's, without the overridden classes."""
    shared = config_file.read_toml(path)
    studies = shared.pop("study", [{}])
    studies = [studies] if isinstance(studies, dict) else studies
    if not isinstance(studies, list) or not all(isinstance(study, dict) for study in studies):
        raise GraphwardError(f"In {path}, write each study under a line [[study]].")
    studies = [config_file.normalize_keys(study, path) for study in studies]
    for table in (shared, *studies):  # None keeps the order of the axes
        table |= dict.fromkeys(table.keys() & overrides.keys() & set(PLUGIN_SETTINGS))
    config_file.allow_code_references([shared, *studies], path, code)
    return shared, studies


def _name_grid(values: Mapping[str, Any]) -> str:
    """Return a title such as "MUTAG by attack and defense"."""
    varied = [name for name, v in values.items() if isinstance(v, list) and len(v) > 1]
    axis_names = sorted(name.replace("_", " ") for name in set(varied) - {"seed", "seeds"})
    data_name = Path(values["data"][0]).stem if len(values["data"]) == 1 else "Runs"
    return " by ".join(filter(None, [data_name, " and ".join(axis_names)]))


def name_default_directory(runs: Sequence[PlannedRun]) -> str:
    """Name a sweep that has no file. More seeds or more values on an axis keep the name."""
    run, varied = runs[0], {*runs[0].axes, "seed"}
    text = run.settings.model_dump_json(exclude=varied, exclude_defaults=True)
    if run.has_data_object and "data" not in varied:
        text += run.dataset.hash_content()
    return f"{format_slug(run.study)}-{sha256(text.encode()).hexdigest()[:6]}"


def _expand_seeds(values: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(values)
    if (seeds := values.pop("seeds", None)) is not None:
        if "seed" in values:
            raise GraphwardError(f"Set seed ({values['seed']}) or seeds ({seeds}), not both.")
        if not isinstance(seeds, list) and not (str(seeds).isdecimal() and int(seeds) <= MAX_RUNS):
            raise GraphwardError(
                f"seeds is a count of up to {MAX_RUNS:,}, or a list, not {seeds!r}."
            )
        values["seed"] = seeds if isinstance(seeds, list) else list(range(int(seeds)))
    return values


def _expand_grid(
    study: str, values: dict[str, Any], max_count: int, data_objects: Mapping[str, Any]
) -> Iterator[GridPoint]:
    if reserved_names := _RESERVED_SETTINGS & values.keys():
        raise GraphwardError(
            f"A sweep decides {min(reserved_names)} itself; see `graphward sweep --help`."
        )
    values = {"seed": 0} | values  # the outermost axis, so an interrupted sweep has whole seeds
    axis_values = {name: v if isinstance(v, list) else [v] for name, v in values.items()}
    if empty := [name for name, axis in axis_values.items() if not axis]:
        raise GraphwardError(f"{study} has no value for {empty[0]}.")
    if prod(map(len, axis_values.values())) > max_count:
        raise GraphwardError(f"This sweep has more than the limit of {MAX_RUNS:,} runs.")
    varied = [name for name, axis in axis_values.items() if len(axis) > 1 and name != "seed"]
    for choice in product(*axis_values.values()):
        combination = dict(zip(axis_values, choice, strict=True))
        for name in combination.keys() & {"data", "harden_unlabeled"}:
            path = Path(text := str(combination[name])).expanduser()
            if path.exists() and not (name == "data" and text in data_objects):
                combination[name] = str(path.resolve())  # the same from any working directory
        try:
            settings = config_file.validate_config(Settings, combination)
        except GraphwardError as error:
            location = ", ".join(f"{name} = {combination[name]}" for name in varied)
            raise GraphwardError(f"{study}{location and f' ({location})'}: {error}") from None
        axes = {name: getattr(settings, name) for name in varied}
        # A tuple would come back from the manifest as a list, which is not hashable.
        yield {k: ",".join(v) if isinstance(v, tuple) else v for k, v in axes.items()}, settings
