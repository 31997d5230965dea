"""The partition of a set of graphs into test and validation sets and clients' shards."""

from collections.abc import Callable, Sequence

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.core.text import format_names
from graphward.data.dataset import Dataset, get_unlabeled_mask
from graphward.data.labels import factorize_labels
from graphward.data.partitioning.indices import group_indices, hold_out, hold_out_groups
from graphward.data.partitioning.options import DEFAULT_TEST_FRACTION, MAX_CLIENTS, PartitionOptions
from graphward.data.partitioning.partition import Partition, partition_indices
from graphward.data.schema import GraphSchema
from graphward.data.targets import compute_strata


def partition_graphs(
    dataset: Dataset,
    options: PartitionOptions,
    compute_scaffold_ids: Callable[[Sequence[str]], np.ndarray],
) -> Partition:
    """Hold out test and validation graphs, and divide the others among the clients.

    `compute_scaffold_ids` takes SMILES.
    """
    _validate_options(dataset, options)
    test_mask, validation_mask, split_notes = _select_source_split(dataset, options)
    labels = compute_strata(dataset)
    site_names, site_ids, scaffolds = None, np.zeros_like(labels), None
    if options.client_column:
        # A site that has only the source's test or validation rows is no client.
        rows = np.arange(len(labels))
        if dataset.validation_mask is not None:
            rows = np.flatnonzero(~(test_mask | validation_mask))
        site_names, site_ids[rows] = _factorize_sites(dataset, rows, options)
    if options.split == "scaffold":
        if dataset.smiles is None:
            raise GraphwardError(
                f"--split scaffold needs a table of molecules, and {dataset.name} has no SMILES."
            )
        draws_rows = options.validation_fraction or not test_mask.any()
        if draws_rows or (options.clients > 1 and not site_names):
            scaffolds = compute_scaffold_ids(dataset.smiles)
    strata, used = site_ids * (labels.max() + 1) + labels, np.arange(len(labels))
    if options.subset and options.subset < len(labels):
        unused_fraction = 1 - options.subset / len(labels)
        used, _ = hold_out(strata, unused_fraction, make_rng(options.seed, "subset"))
    # Whole scaffolds cannot match the proportions of many small strata.
    group_strata = labels if dataset.objective == "multiclass" else np.zeros_like(labels)

    def draw_rows(rows: np.ndarray, fraction: float, purpose: str) -> tuple[np.ndarray, ...]:
        """Return the remaining rows, and about `fraction` of all used rows from `rows`."""
        rng, fraction = make_rng(options.seed, purpose), fraction * (len(used) / len(rows))
        if scaffolds is None:
            split = hold_out(strata[rows], fraction, rng)
        else:
            split = hold_out_groups(group_strata[rows], scaffolds[rows], fraction, rng)
        if not len(split[1]):
            detail = "" if scaffolds is None else f" of {len(set(scaffolds)):,} scaffold(s)"
            verb = "test" if purpose == "test" else "validate"
            raise GraphwardError(
                f"{len(rows)} graphs{detail} leave none to {verb} on; raise --{purpose}-fraction "
                "or add data."
            )
        return tuple(rows[indices] for indices in split)

    test, validation = used[test_mask[used]], used[validation_mask[used]]
    if not len(train := used[~(test_mask | validation_mask)[used]]):
        raise GraphwardError(
            f"Every graph of {dataset.name} is in its own test set; give a --test-fraction."
        )
    if not test_mask.any():
        train, test = draw_rows(train, options.test_fraction, "test")
    elif not len(test):
        raise GraphwardError(f"--subset {options.subset} leaves no graph to test on; raise it.")
    if options.validation_fraction:
        if options.validation_fraction * len(used) >= len(train):
            raise GraphwardError(
                f"--validation-fraction {options.validation_fraction:g} leaves none of the "
                f"{len(train):,} graphs outside the test set to train on."
            )
        train, validation = draw_rows(train, options.validation_fraction, "validation")

    schema, notes = GraphSchema.fit(dataset, dataset.graphs.take(train), options.features)
    notes += split_notes + _describe_unscored(dataset, used, test)
    if site_names:
        shards = group_indices(site_ids[train], len(site_names))
        for name, shard in zip(site_names, shards, strict=True):
            if not len(shard):
                raise GraphwardError(
                    f"Every scaffold of site {name!r} is in the test set; lower --test-fraction, "
                    "or leave out --split scaffold."
                )
        notes.append(f"The clients, from 0, are the sites {format_names(site_names)}.")
    else:
        groups = None if scaffolds is None else scaffolds[train]
        shards = partition_indices(dataset, labels[train], groups, options)
    is_small = len(test) < 0.8 * options.test_fraction * len(used)
    if scaffolds is not None and not test_mask.any() and is_small:
        notes.append(f"Whole scaffolds fill a test set of only {len(test):,} molecule(s).")
    clients, notes = [train[shard] for shard in shards], [*dataset.notes, *notes]
    return Partition(dataset, schema, test, clients, notes, site_names, validation)


def _validate_options(dataset: Dataset, options: PartitionOptions) -> None:
    if get_unlabeled_mask(dataset.graphs.labels).any():
        raise GraphwardError(f"Some graphs of {dataset.name} have no class, which training needs.")
    if dataset.objective != "multiclass" and options.split in ("non-iid", "dirichlet"):
        raise GraphwardError(
            f"--split {options.split} divides graphs by their one class, and the objective of "
            f"{dataset.name} is {dataset.objective}. Use --split iid, --split scaffold or "
            "--client-column."
        )


def _select_source_split(
    dataset: Dataset, options: PartitionOptions
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the source's test and validation masks, which are all False if unused, and notes."""
    empty_mask = np.zeros(len(dataset.graphs), bool)
    test_mask, validation_mask = (
        empty_mask if mask is None else mask
        for mask in (dataset.test_mask, dataset.validation_mask)
    )
    column, fraction = dataset.columns.get("split"), options.test_fraction
    source = f"The column {column!r} of {dataset.name}" if column else dataset.name
    # By value, since a resumed run has every setting set.
    if test_mask.any() and fraction != DEFAULT_TEST_FRACTION:
        if column:
            raise GraphwardError(f"{source} names the test rows; leave out --test-fraction.")
        note = f"The data's own split is replaced by --test-fraction {fraction}."
        return empty_mask, empty_mask, [note]
    if validation_mask.any() and options.validation_fraction:
        raise GraphwardError(f"{source} names validation rows; leave out --validation-fraction.")
    if dataset.validation_mask is None:
        note = (
            "The test set is the data's own; its train and validation graphs go to the clients. "
            f"A --test-fraction other than {DEFAULT_TEST_FRACTION} draws a new one."
        )
        return test_mask, validation_mask, [note] * bool(test_mask.any())
    if not (train_count := int((~(test_mask | validation_mask)).sum())):
        raise GraphwardError(f"{source} names no train row.")
    note = (
        f"{source} names {train_count:,} train, {validation_mask.sum():,} validation and "
        f"{test_mask.sum():,} test rows."
    )
    if not test_mask.any():
        note += " The test set is drawn from the train rows."
    return test_mask, validation_mask, [note]


def _describe_unscored(dataset: Dataset, used: np.ndarray, test: np.ndarray) -> list[str]:
    """Return a note on the classes or columns for which the test set can give no score."""
    labels = dataset.graphs.labels
    if dataset.objective == "multiclass":
        missing = np.setdiff1d(labels[used], labels[test])
        template = "The test set has no graph of class {}, so none is scored."
    else:
        missing = np.flatnonzero(~(np.fmin.reduce(labels[test]) < np.fmax.reduce(labels[test])))
        template = "The test set has fewer than two distinct values in the column(s) {}."
    names = format_names([dataset.classes[index] for index in missing])
    return [template.format(names)] if names else []


def _factorize_sites(
    dataset: Dataset, rows: np.ndarray, options: PartitionOptions
) -> tuple[list[str], np.ndarray]:
    """Return the sorted site names of `rows`, compared as class labels are, and their indices."""
    if dataset.sites is None:
        raise GraphwardError(f"--client-column needs a table, and {dataset.name} has no columns.")
    if (split := options.split) in ("non-iid", "dirichlet"):
        raise GraphwardError(f"--client-column already divides the data; omit --split {split}.")
    names, site_ids = factorize_labels([dataset.sites[row] for row in rows.tolist()])
    prefix = f"The column {options.client_column!r} names {len(names):,} site(s)"
    if len(names) > MAX_CLIENTS:
        raise GraphwardError(f"{prefix}; the limit is {MAX_CLIENTS:,} clients.")
    if options.is_client_count_explicit and options.clients != len(names):
        raise GraphwardError(f"{prefix}, but --clients is {options.clients}; leave it out.")
    return list(names), site_ids
