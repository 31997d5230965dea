"""Graphward's defenses in a Flower app without graphs.

Five clients fit a linear classifier on Flower's simulation engine, and two of them flip their
labels and boost their updates. Only the strategy differs between the runs; the last samples three
of the five clients in each round.

    python examples/flower_app.py
"""

from graphward.runtime.ray_session import offline_environment


def main() -> None:
    import torch
    from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid, ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    from graphward.server import FlameStrategy, FlTrustStrategy, FoolsGoldStrategy

    def create_model() -> torch.nn.Module:
        return torch.nn.Sequential(torch.nn.BatchNorm1d(20), torch.nn.Linear(20, 2))

    def make_samples(seed: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        x = torch.randn(count, 20, generator=torch.Generator().manual_seed(seed))
        return x, (x.sum(1) > 0).long()

    def fit_model(arrays: ArrayRecord, x: torch.Tensor, y: torch.Tensor, lr: float) -> ArrayRecord:
        model = create_model()
        model.load_state_dict(arrays.to_torch_state_dict())
        optimizer = torch.optim.SGD(model.parameters(), lr=lr)
        for _ in range(5):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        return ArrayRecord(model.state_dict())

    def train_on_server(server_round: int, arrays: ArrayRecord) -> ArrayRecord:
        return fit_model(arrays, *make_samples(98, 100), lr=0.1)

    client, server = ClientApp(), ServerApp()

    @client.train()
    def train(message: Message, context: Context) -> Message:
        client_id, arrays = int(context.node_config["partition-id"]), message.content["arrays"]
        if client_id < 2:
            x, y = make_samples(0, 400)
            arrays = fit_model(arrays, x, 1 - y, lr=0.5)
        else:
            x, y = make_samples(client_id, 100)
            arrays = fit_model(arrays, x, y, lr=0.1)
        content = {"arrays": arrays, "metrics": MetricRecord({"num-examples": len(x)})}
        return Message(RecordDict(content), reply_to=message)

    @server.main()
    def serve(grid: Grid, _: Context) -> None:
        options = {"min_train_nodes": 5, "min_available_nodes": 5, "fraction_evaluate": 0}
        sampling = {"fraction_train": 0.6, "min_train_nodes": 3}
        x, y = make_samples(99, 2000)
        for strategy in (
            FedAvg(**options),
            FlameStrategy(seed=0, **options),
            FoolsGoldStrategy(**options),
            FlTrustStrategy(train_on_server, **options | sampling),
        ):
            torch.manual_seed(0)
            model = create_model().eval()
            result = strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds=8)
            model.load_state_dict(result.arrays.to_torch_state_dict())
            accuracy = (model(x).argmax(1) == y).float().mean()
            print(f"{type(strategy).__name__}: accuracy {accuracy:.2f}")

    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"address": "local", "include_dashboard": False, "num_cpus": 1},
    }
    run_simulation(server, client, num_supernodes=5, backend_config=backend)


if __name__ == "__main__":
    # Flower and Ray contact external hosts by default, and read their settings when imported.
    with offline_environment():
        main()
