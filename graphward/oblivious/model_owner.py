"""The model owner's one operation."""

import os
from pathlib import Path

from graphward.models.files import read_model
from graphward.models.registry import require_node_spec
from graphward.oblivious.connection import Addresses, Connection
from graphward.oblivious.encoding import encode_weights, extract_gcn_weights, mask_weights
from graphward.oblivious.layout import ModelLayout, generate_id
from graphward.oblivious.limits import DEFAULT_GAIN
from graphward.oblivious.messages import Change, CommitResult
from graphward.transport.keys import MODEL_OWNER


def publish_model(
    model: str | os.PathLike[str],
    *,
    servers: Addresses,
    dealer: str,
    credentials: str | Path,
    labels_only: bool = False,
    gain: int = DEFAULT_GAIN,
) -> CommitResult:
    """Upload a two-layer GCN to the two servers, under a mask.

    Args:
        model: A model file, or the run directory that contains it.
        servers: The addresses of party 0 and party 1, as a pair or a comma-separated string.
        dealer: The dealer's address.
        credentials: The `model-owner` directory from `graphward keys --oblivious`.
        labels_only: Give clients a label, and no probabilities.
        gain: The public bound on the weights, in bits, up to 14.

    Raises:
        GraphwardError: The model is unsupported, could overflow or does not match the published
            graph, or a service is unreachable.
    """
    spec, arrays = read_model(model)
    weights = extract_gcn_weights(require_node_spec(spec, model), arrays)
    options = spec.model_dump(include={"features", "feature_digest", "scaling", "classes"})
    options |= {"hidden": len(weights["first_bias"]), "labels_only": labels_only, "gain": gain}
    options["normalized"] = options["scaling"] == "rows"
    encoded = encode_weights(weights, layout := ModelLayout.from_options(**options))
    with Connection(servers, credentials, MODEL_OWNER) as connection:
        masks = connection.fetch_masks(dealer)
        layout = layout.model_copy(update={"masks": masks.id, "dealer": masks.dealer})
        change = Change(kind="model", id=generate_id(), attempt=generate_id(), model=layout)
        upload = {"model": mask_weights(encoded, masks.decode_seeds())}
        return connection.commit_change(change, [upload] * 2)
