"""A Flower app that sends the default GCN's weights to every client and gets them back."""

from statistics import median
from time import perf_counter, sleep

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

SIZES = {"parameters": 105_449, "running_mean": 584, "running_var": 584}
server = ServerApp()


def measure_round(grid: Grid, client_count: int, round_count: int) -> float:
    while len(nodes := list(grid.get_node_ids())) < client_count:
        sleep(0.2)
    rng, seconds = np.random.default_rng(0), []
    for _ in range(round_count):
        weights = {name: rng.random(size, np.float32) for name, size in SIZES.items()}
        start_time = perf_counter()
        content = RecordDict({"arrays": ArrayRecord({n: Array(w) for n, w in weights.items()})})
        replies = grid.send_and_receive([Message(content, node, "train") for node in nodes])
        assert sum(reply.has_content() for reply in replies) == client_count
        seconds.append(perf_counter() - start_time)
    return median(seconds[1:])


@server.main()
def _run_server(grid: Grid, context: Context) -> None:
    config = context.run_config
    seconds = measure_round(grid, int(config["clients"]), int(config["rounds"]))
    print("seconds per round:", seconds)


def create_echo_app() -> ClientApp:
    app = ClientApp()

    @app.train()
    def _echo_arrays(message: Message, context: Context) -> Message:
        # Replies differ by node, so that no runtime can deduplicate them.
        arrays = message.content.array_records["arrays"].items()
        reply = {name: Array(array.numpy() + context.node_id % 1009) for name, array in arrays}
        return Message(RecordDict({"arrays": ArrayRecord(reply)}), reply_to=message)

    return app


client = create_echo_app()
