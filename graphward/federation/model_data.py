"""The data of a command on an existing model: `--data`, or else that of the model's own job."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphward.core.config import ColumnsConfig
from graphward.core.errors import GraphwardError
from graphward.federation import run_provenance as provenance
from graphward.federation.input_hashes import read_hashes

_JOBS_WITH_DATA = ("train", "extract", *provenance.DERIVED_JOBS)


@dataclass(frozen=True, kw_only=True)
class ModelDataSource:
    run: provenance.RunProvenance | None
    stored: Mapping[str, Any]  # The data settings of the model's job, and its "data_hash".
    is_from_run: bool  # True if `--data` was not given.
    reader_options: Mapping[str, Any]
    """The job's column settings that the command has no flag for, if the data is the job's."""

    def check_data(self, data_hash: str, name: str) -> list[str]:
        """Return a note if the data is not that of the model's job; raise if it should be."""
        stored_hash = self.stored.get("data_hash")
        return provenance.check_run_data(stored_hash, data_hash, name, is_from_run=self.is_from_run)

    def get_test_indices(self, data_hash: str, counts: tuple[int, int]) -> np.ndarray | None:
        return self.run.get_test_indices(data_hash, counts) if self.run else None


def resolve_model_data[Config: ColumnsConfig](
    settings: Config, description: str
) -> tuple[Config, ModelDataSource]:
    """Complete `data` and its columns from the job that wrote the setting `model`.

    Raises:
        GraphwardError: Neither names any data. `description` says what is needed.
    """
    model, data = vars(settings)["model"], vars(settings)["data"]
    run, stored = provenance.find_run(model), _read_job_settings(model)
    if run:
        stored = {"data": run.data, "data_hash": run.data_hash, **run.columns}
    source, reader_options = stored.get("data"), dict[str, Any]()
    if source and (data is None or provenance.is_same_source(data, source)):
        values = {k: getattr(settings, k) or stored.get(k) for k in ("data", "label", "smiles")}
        if settings.objective == "auto":
            values["objective"] = stored.get("objective", "auto")
        settings = settings.model_copy(update=values)
        reader_options = {k: stored[k] for k in ("client_column", "split_column") if k in stored}
    elif data is None:
        raise GraphwardError(f"--data is required for a model outside its run: {description}.")
    return settings, ModelDataSource(
        run=run, stored=stored, is_from_run=data is None, reader_options=reader_options
    )


def _read_job_settings(model: str) -> dict[str, Any]:
    if (values := provenance.read_adjacent_settings(model)).get("job") not in _JOBS_WITH_DATA:
        return {}
    types = {"data": str, "label": str, "smiles": str, "seed": int}
    stored = {name: value for name, value in values.items() if type(value) is types.get(name)}
    return stored | {"data_hash": read_hashes(provenance.get_model_directory(model)).get("data")}
