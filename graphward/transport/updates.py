"""The result of one round of client training, as a runtime passes it to the server."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

type Arrays = Mapping[str, np.ndarray]


def is_batch_norm_statistic(name: str) -> bool:
    return name.endswith(("running_mean", "running_var", "num_batches_tracked"))


def list_buffer_names(
    weights: Arrays, is_buffer: Callable[[str], bool] = is_batch_norm_statistic
) -> list[str]:
    return [name for name, array in weights.items() if is_buffer(name) or array.dtype.kind != "f"]


def flatten_parameters(
    weights: Arrays, buffer_names: Collection[str], out: np.ndarray | None = None
) -> np.ndarray:
    arrays = [array.ravel() for name, array in weights.items() if name not in buffer_names]
    vector = np.concatenate(arrays, out=out)
    return vector.astype(np.result_type(vector, np.float32), copy=False)


@dataclass(kw_only=True, eq=False)
class ClientUpdates:
    """The clients' trained models as matrices, with one row for each of `client_ids`.

    The values are not validated. The receiver owns the matrices and may overwrite them.
    """

    global_weights: Arrays  # The model that the clients started from.
    client_ids: list[int]
    """In ascending order, so that aggregation does not depend on the order of arrival."""
    parameters: np.ndarray  # Clients x parameters, in the column order of `flatten_parameters`.
    buffers: dict[str, np.ndarray]  # A clients x elements matrix for each untrained array.
    metrics: list[Mapping[str, object]]  # Self-reported values, such as "loss" and "num-examples".
    dropped: dict[int, str] = field(default_factory=dict)
    """The reason for each selected client that has no row."""

    def split_parameters(self, parameters: np.ndarray) -> dict[str, np.ndarray]:
        sizes = {n: array.size for n, array in self.global_weights.items() if n not in self.buffers}
        views = np.split(parameters, np.cumsum([*sizes.values()])[:-1], axis=-1)
        return dict(zip(sizes, views, strict=True))

    def build_model(self, parameters: np.ndarray, buffers: Arrays) -> Arrays:
        """Copy flat vectors into arrays with the shapes and dtypes of `global_weights`."""
        vectors = {**self.split_parameters(parameters), **buffers}
        return {
            name: vectors[name].astype(array.dtype).reshape(array.shape)
            for name, array in self.global_weights.items()
        }

    def copy_client_models(self) -> dict[int, Arrays]:
        return {
            client_id: self.build_model(
                self.parameters[row], {name: matrix[row] for name, matrix in self.buffers.items()}
            )
            for row, client_id in enumerate(self.client_ids)
        }

    def drop_clients(self, reasons: Mapping[int, str]) -> None:
        """Remove the rows of the clients in `reasons`, without copying `parameters`."""
        rows = [row for row, client_id in enumerate(self.client_ids) if client_id not in reasons]
        for new_row, old_row in enumerate(rows):
            if new_row != old_row:
                self.parameters[new_row] = self.parameters[old_row]
        self.parameters = self.parameters[: len(rows)]
        self.buffers = {name: matrix[rows] for name, matrix in self.buffers.items()}
        self.client_ids = [self.client_ids[row] for row in rows]
        self.metrics = [self.metrics[row] for row in rows]
        self.dropped = dict(sorted({**self.dropped, **reasons}.items()))
