"""The trusted data with which a federation's model is hardened. It holds no test example."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphward.client.round import ClientSpec
from graphward.core.errors import GraphwardError
from graphward.data.examples import Examples
from graphward.data.schema import Schema
from graphward.federation.config import RunConfig, Settings
from graphward.federation.deployment_config import ServerConfig
from graphward.federation.run_provenance import resolve_source
from graphward.io.sources import load_data, load_dataset

_MAX_OVERLAP_FRACTION = 0.5  # below it, equal examples are taken to be chance duplicates


@dataclass(frozen=True, kw_only=True)
class HardeningData:
    clean: Examples
    unlabeled: Examples | None = None
    client_id: int | None = None  # The owner of `clean`; None if a server's operator named it.
    hashes: dict[str, str] = field(default_factory=dict)
    """The content hash of each source, by the name of its setting."""
    notes: Sequence[str] = ()


def select_client_data(settings: Settings, clients: Sequence[ClientSpec]) -> HardeningData:
    """Return the data of the simulated client that is trusted, which must not be an attacker."""
    client_id = len(clients) - 1 if settings.harden_client is None else settings.harden_client
    if client_id >= len(clients):
        raise GraphwardError(
            f"--harden-client is {client_id}, and the clients are 0 to {len(clients) - 1}."
        )
    if clients[-1].poisoned is not None:
        raise GraphwardError(
            f"--harden needs the data of an honest client, and all {len(clients)} are attackers."
        )
    if clients[client_id].poisoned is not None:
        raise GraphwardError(
            f"--harden-client {client_id} is an attacker, and hardening needs a trusted party; "
            f"client {len(clients) - 1} is honest."
        )
    return HardeningData(clean=clients[client_id].examples, client_id=client_id)


def load_server_data(
    settings: ServerConfig, schema: Schema, held_out: Sequence[Examples]
) -> HardeningData:
    """Load `--harden-data`, without the examples that equal one in `held_out`."""
    if (source := settings.harden_data) is None:
        raise GraphwardError(
            f"--harden needs --harden-data: labelled {settings.unit}s that you trust, other than "
            "the test set in --data."
        )
    columns = settings.columns
    if source != settings.data:  # both are resolved; only the test set's file has that column
        columns.pop("split_column", None)
    dataset = load_data(source, settings.task, **columns)
    examples = schema.align_dataset(dataset).select_examples(test=False)
    if not len(examples):
        raise GraphwardError(f"--harden-data {source} has no labelled {settings.unit} to train on.")
    clean, notes = exclude_held_out(examples, held_out, "--harden-data")
    return HardeningData(clean=clean, hashes={"harden_data": dataset.hash_content()}, notes=notes)


def add_unlabeled_data(
    data: HardeningData, settings: RunConfig, schema: Schema, held_out: Sequence[Examples]
) -> HardeningData:
    if settings.harden_unlabeled is None:
        return data
    graphs, digest, notes = load_unlabeled(
        settings.harden_unlabeled, schema, held_out, "--harden-unlabeled"
    )
    hashes = data.hashes | {"harden_unlabeled": digest}
    return replace(data, unlabeled=graphs, hashes=hashes, notes=[*data.notes, *notes])


def load_unlabeled(
    source: Any, schema: Schema, held_out: Sequence[Examples], flag: str
) -> tuple[Examples, str, list[str]]:
    """Return the graphs of `source` with the features of `schema`, their hash, and notes."""
    dataset = load_dataset(source, labelled=False)
    try:
        aligned = schema.align_features(dataset, "model")
    except GraphwardError as error:
        raise GraphwardError(f"{flag} does not fit the model. {error}") from None
    graphs, notes = exclude_held_out(aligned.graphs, held_out, flag)
    return graphs, dataset.hash_content(), [*(f"{flag}: {note}" for note in aligned.notes), *notes]


def hash_unlabeled(source: str) -> str:
    return load_dataset(source, labelled=False).hash_content()


def exclude_held_out(
    examples: Examples, held_out: Sequence[Examples], flag: str
) -> tuple[Examples, list[str]]:
    """Return `examples` without those whose inputs equal a held-out example's, and a note.

    Raises:
        GraphwardError: Most of `examples` are held out, so `flag` names the test set.
    """
    contents = {part.get_content(index) for part in held_out for index in range(len(part))}
    is_held_out = np.array([examples.get_content(i) in contents for i in range(len(examples))])
    count, unit = int(is_held_out.sum()), examples.level
    if count > _MAX_OVERLAP_FRACTION * len(examples):
        raise GraphwardError(
            f"{count:,} of the {len(examples):,} {unit}s of {flag} are test or validation {unit}s. "
            "Hardening must not train on those that score it; name other data."
        )
    if not count:
        return examples, []
    note = f"{count:,} {unit}(s) of {flag} equal a test or validation {unit}, and are not used."
    return examples.take(np.flatnonzero(~is_held_out)), [note]


def resolve_paths(settings: RunConfig) -> dict[str, str]:
    """Return the absolute form of each data setting of hardening that is a path."""
    values = settings.model_dump(include={"harden_data", "harden_unlabeled"}, exclude_none=True)
    return {name: resolve_source(value) for name, value in values.items()}
