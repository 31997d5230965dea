"""graphward split, client and serve"""

from contextlib import suppress

import graphward
from graphward.cli.flags import config_command
from graphward.cli.output import print_line
from graphward.federation.deployment_config import ClientConfig, SplitConfig
from graphward.serving.config import ServeConfig
from graphward.tasks.registry import get_task


@config_command(SplitConfig)
def split(settings: SplitConfig) -> None:
    """Divide one data set into a directory for each client and a test set for the server."""
    partition = graphward.split(settings)
    unit = partition.dataset.level
    sizes = [len(indices) for indices in partition.clients]
    examples = f"{len(partition.test):,} test {unit}s{get_task(unit).test_set_context}"
    print_line(f"{settings.out}/server: {examples} and schema.json")
    size_range = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
    print_line(f"{settings.out}/client-0 to client-{len(sizes) - 1}: {size_range} {unit}s each")
    for note in partition.notes:
        print_line(f"Note: {note}")


@config_command(ClientConfig)
def client(settings: ClientConfig) -> None:
    """Train on your own graphs for a server. The graphs never leave this machine."""
    from graphward.cli.progress import TerminalCallback

    round_count = graphward.join(settings, callback=TerminalCallback())
    print_line(f"The run is finished; this client answered {round_count} round(s).")


# --seed would have no effect: the noise is derived from a secret in the budget store.
@config_command(ServeConfig, argument="model", without=["seed"])
def serve(settings: ServeConfig) -> None:
    """Answer queries to MODEL, a node classifier's file, within each client's budget."""
    from graphward.serving.run import serve_model

    with suppress(KeyboardInterrupt), serve_model(settings) as server:
        loss, store = server.utility_loss, server.budget_store
        print_line(
            f"Answers: {server.perturbation}. That changes {loss['changed_labels']:.1%} of "
            f"labels, and moves probabilities by {loss['probability_error']:.3f} on average."
        )
        print_line(f"Budget: {store.budget:,} nodes for each client, in {store.path}.")
        print_line(f"Listening on {server.address}.")
        server.wait()
