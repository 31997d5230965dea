"""`graphward split`: one data set written as a directory for each party."""

from pathlib import Path

from graphward.core.callbacks import Callback
from graphward.core.experiment import experiment
from graphward.core.storage import lock_directory, require_empty_directory, write_atomically
from graphward.data.partitioning.partition import Partition
from graphward.data.schema import SCHEMA_FILE
from graphward.federation.deployment_config import SplitConfig
from graphward.federation.task_setup import partition_dataset, resolve_config
from graphward.io.registry import WRITERS
from graphward.transport.keys import SERVER, get_client_name


@experiment(SplitConfig)
def split(settings: SplitConfig, callback: Callback) -> Partition:
    """Write the data that `simulate` would give each party under the same settings.

    Args:
        **overrides: The flags of `graphward split`. `data` may also be graph objects.

    Returns:
        The data set, with the indices of the test set and of each client's examples.

    Raises:
        GraphwardError: A setting or the data is invalid, or `out` is not empty.
    """
    directory = Path(settings.out).expanduser()
    require_empty_directory(directory)
    partition = partition_dataset(*resolve_config(settings))
    write_dataset = WRITERS[partition.dataset.level]
    with lock_directory(directory):
        for client_id in range(len(partition.clients)):
            dataset = partition.get_client_dataset(client_id)
            write_dataset(directory / get_client_name(client_id), dataset)
        write_dataset(directory / SERVER, partition.get_server_dataset())
        schema_text = partition.schema.model_dump_json(indent=2)
        write_atomically(directory / SERVER / SCHEMA_FILE, schema_text)
    return partition
