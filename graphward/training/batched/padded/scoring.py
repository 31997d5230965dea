"""The outputs of many models on their test sets. Each chunk of a model's graphs is a replica."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import torch

from graphward.training.batched.base import LogitsRequest
from graphward.training.batched.padded.model import PaddedModel
from graphward.training.batched.padded.store import ENTRY_COUNT, NODE_COUNT
from graphward.training.batched.padded.transfer import start_download

_CHUNK_NODES = 3968  # so that a chunk and the graph that straddles its end usually fit 4096 slots
MAX_REPLICAS = 4096


@torch.no_grad()
def start_logits(
    model: PaddedModel, requests: Sequence[LogitsRequest], memory_bytes: int
) -> Callable[[], list[list[np.ndarray]]]:
    """Enqueue `requests` on the current stream, in groups that take about `memory_bytes`.

    Returns:
        A function that gives the outputs, once the stream has been synchronized.
    """
    set_tables = model.store.locate([(g, r.spec) for r in requests for g in r.graph_sets])
    table = np.concatenate(set_tables)
    graph_counts = [sum(map(len, request.graph_sets)) for request in requests]
    owners = np.repeat(np.arange(len(requests)), graph_counts)
    chunk_ids = table[:, NODE_COUNT].cumsum() // _CHUNK_NODES + owners
    starts = np.flatnonzero(np.diff(chunk_ids, prepend=-1))
    bounds, groups = np.append(starts, len(table)), []
    maxima = np.add.reduceat(table, starts).max(axis=0)
    replica_bytes = model.estimate_replica_bytes(maxima[NODE_COUNT], maxima[ENTRY_COUNT], False)
    group_size = min(max(1, memory_bytes // replica_bytes), MAX_REPLICAS)
    for first in range(0, len(starts), group_size):
        group_bounds = bounds[first : first + group_size + 1]
        counts = np.diff(group_bounds)
        graph_mask = np.arange(counts.max()) < counts[:, None]
        tables = np.zeros((*graph_mask.shape, table.shape[1]), np.int64)
        tables[graph_mask] = table[group_bounds[0] : group_bounds[-1]]
        matrices = model.upload_weights([requests[i].weights for i in owners[group_bounds[:-1]]])
        outputs = model.compute_outputs(matrices, model.upload(tables), model.count_slots(tables))
        groups.append((start_download(outputs), graph_mask))

    def get_logits() -> list[list[np.ndarray]]:
        logits = np.concatenate([outputs[mask] for outputs, mask in groups])
        sets = iter(np.split(logits, np.cumsum([*map(len, set_tables)])))
        return [list(islice(sets, len(request.graph_sets))) for request in requests]

    return get_logits
