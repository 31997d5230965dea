"""The Flower ClientApp, which converts between messages and `ClientRound`."""

from collections.abc import Callable

from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from graphward.client.round import ClientRound, ClientSpec, DivergedError
from graphward.training.config import TrainingConfig
from graphward.transport.arrays import from_record, get_records, to_record


def create_client_app(
    get_client_spec: Callable[[Context, TrainingConfig], ClientSpec],
) -> ClientApp:
    app = ClientApp()

    @app.train()
    def train_round(message: Message, context: Context) -> Message:
        config = get_records(message.content, ConfigRecord)["config"]
        training_config = TrainingConfig.model_validate_json(str(config["plan"]))
        client_spec = get_client_spec(context, training_config)
        if client_spec.spec:
            if client_spec.spec.model_dump() != training_config.model.model_dump():
                raise ValueError("the task's model spec differs from the one in the handshake")
            training_config = training_config.model_copy(update={"model": client_spec.spec})
        state = get_records(context.state, ArrayRecord)
        client_round = ClientRound(
            client_spec=client_spec,
            config=training_config,
            round=int(str(config["server-round"])),
            weights=from_record(get_records(message.content, ArrayRecord)["arrays"]),
            load_state=lambda name: from_record(state[name]) if name in state else None,
            proximal_mu=float(str(config.get("proximal-mu", 0))),
        )
        try:
            model = to_record(client_round.run_round())
        except DivergedError as error:
            # The optimizer state is discarded, so that later rounds do not diverge too.
            return Message(Error(ErrorCode.UNKNOWN, str(error)), reply_to=message)
        for name, arrays in client_round.updated_state.items():
            context.state[name] = to_record(arrays)
        metrics = MetricRecord(
            {"loss": client_round.loss, "num-examples": len(client_spec.examples)}
        )
        return Message(RecordDict({"arrays": model, "metrics": metrics}), reply_to=message)

    return app


def create_fixed_client_app(client_spec: ClientSpec) -> ClientApp:
    return create_client_app(lambda *_: client_spec)
