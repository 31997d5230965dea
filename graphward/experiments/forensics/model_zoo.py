"""`graphward forensics zoo`."""

import csv
import shutil
from pathlib import Path

from graphward.attacks.registry import NO_ATTACK, is_attack
from graphward.core import results
from graphward.core.callbacks import Callback
from graphward.core.config_file import SETTINGS_FILE, load_config
from graphward.core.devices import limit_threads, require_device
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.core.rng import make_rng
from graphward.core.storage import lock_directory, require_empty_directory, write_atomically
from graphward.experiments.forensics.config import ZooConfig
from graphward.experiments.forensics.registry import prepare_zoo
from graphward.experiments.forensics.report import ZOO_SCORES, Record, ZooResult, ZooSummary
from graphward.federation.input_hashes import read_hashes, require_same_inputs

MIN_BACKDOOR_LIFT = 0.5


@experiment(ZooConfig)
def zoo(settings: ZooConfig, callback: Callback) -> ZooResult:
    """Train attacked models and their clean twins. The same call resumes or extends a zoo.

    Args:
        **overrides: The command's flags.

    Raises:
        GraphwardError: An attack does not apply to `data`, or `out` holds a different zoo.
    """
    require_device(settings.device)
    settings, data_hash, classes, choices, train_member = prepare_zoo(settings)
    attacks, hashes = settings.attacks or choices, {"data": data_hash}
    if invalid := sorted(set(attacks) - {NO_ATTACK, *choices}):
        raise GraphwardError(
            f"--attacks {invalid[0]} does not apply to {settings.data}; use {', '.join(choices)}."
        )
    if len(classes) < 2:
        raise GraphwardError(f"{settings.data} has only one class; training needs at least two.")
    directory = _resolve_directory(settings)
    require_same_inputs(read_hashes(directory), hashes, directory, "choose another --out")
    with lock_directory(directory), limit_threads():
        results.write_settings(directory, settings, hashes)
        summary = ZooSummary(job=settings.job, data=settings.data, members=[])
        for index in range(settings.models):
            rng, member = make_rng(settings.seed, "zoo", index), directory / f"{index:03}"
            attack, seed = attacks[index % len(attacks)], int(rng.integers(2**31))
            target = classes[int(rng.integers(len(classes)))]
            if not (member / results.REPORT_FILE).exists():
                callback.on_message(f"Model {index + 1} of {settings.models}: {attack}")
                shutil.rmtree(member, ignore_errors=True)  # the remains of an interrupted call
                train_member(member, attack, seed, target)
            summary["members"].append(row := _read_member(member, attack, seed, target))
            if not (member / results.REPORT_FILE).exists():  # only a simulation writes its own
                page = ZooResult(path=member, summary=summary | {"members": [row]}).render_report()
                write_atomically(member / results.REPORT_FILE, page)
        results.write_csv(directory / "zoo.csv", summary["members"])
        return ZooResult(path=directory, summary=summary).save()


def _resolve_directory(settings: ZooConfig) -> Path:
    path = Path(settings.out or results.create_run_directory("forensics-zoo")).expanduser()
    if not (path / SETTINGS_FILE).exists():
        require_empty_directory(path)
        return path
    stored = load_config(ZooConfig, path / SETTINGS_FILE, {})
    mutable_names = {"out", "device", *settings.list_inapplicable()}
    for name, value in stored.model_dump(exclude=mutable_names).items():
        if settings.models < value if name == "models" else getattr(settings, name) != value:
            raise GraphwardError(
                f"{path} holds a zoo with --{name.replace('_', '-')} {value}; repeat its settings "
                "to continue it, or choose another --out."
            )
    return path


def _read_member(member: Path, attack: str, seed: int, target: str) -> Record:
    scores, is_attacked = results.load_result(member).summary, is_attack(attack)
    if (rounds_file := member / "rounds.csv").exists():
        # An older run's summary averages ten rounds, and the zoo holds the last one's model.
        with rounds_file.open(newline="") as file:
            *_, last_round = csv.DictReader(file)
        scores = {name: float(last_round[name]) for name in ZOO_SCORES if last_round.get(name)}
    lift = scores["attack_success"] - scores["twin_attack_success"] if is_attacked else None
    return {
        "folder": member.name,
        "attack": attack,
        "seed": seed,
        "target_class": target if is_attacked else None,
        **{name: scores.get(name) for name in ZOO_SCORES},
        "backdoor_lift": lift,
        "backdoored": (lift or 0) >= MIN_BACKDOOR_LIFT,
    }
