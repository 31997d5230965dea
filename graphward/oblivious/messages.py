"""The JSON messages between the parties, including the state that both servers replicate.

Field names are part of the wire format.
"""

from hashlib import sha256
from typing import Literal, Self

from pydantic import model_validator

from graphward.core.errors import GraphwardError
from graphward.oblivious.layout import NULL_ID, GraphLayout, Id, Message, ModelLayout, Plan, Shapes

TAG_BYTES = 16
DEALER_MISMATCH = "The dealer has lost its key. Both owners must publish again."
STATE_MISMATCH = (
    "The two servers have different states, as after a restored or lost disk. The graph owner "
    "repairs that with `graphward oblivious publish --state`."
)


class Change(Message):
    kind: Literal["graph", "model", "batch", "rebuild"]
    id: Id  # The idempotency key: equal in every retry, so that a change is applied once.
    attempt: Id  # New in every retry, so that shares from different uploads are never combined.
    follows: Id = NULL_ID
    graph: GraphLayout | None = None
    model: ModelLayout | None = None

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        if (self.graph is None, self.model is None) != (self.kind == "model", self.kind != "model"):
            raise ValueError("a change must have exactly the layout that its kind modifies")
        return self

    @property
    def layout(self) -> GraphLayout | ModelLayout:
        return self.model or self.graph  # type: ignore[return-value]

    def get_shapes(self) -> dict[str, Shapes]:
        if isinstance(layout := self.layout, ModelLayout):
            return {"model": layout.get_shapes()}
        if self.kind == "batch":
            return layout.get_update_shapes()
        return layout.get_rebuild_shapes() if self.kind == "rebuild" else layout.get_shapes()


class Manifest(Message):
    epoch: int = 0
    chain: Id = NULL_ID  # A hash chain of every change so far, and of the attempt that applied it.
    graph: GraphLayout | None = None
    model: ModelLayout | None = None
    waiting: ModelLayout | None = None
    """A model that was published after an update. It needs a new upload of the features."""
    updated: bool = False
    batches: tuple[Id, ...] = ()
    last_change: Id = NULL_ID  # The id of the graph owner's last change.

    def get_tag(self) -> bytes:
        """Return the version of the result table's layout, by which a stale client is detected."""
        if not (self.graph and self.model):
            missing = [name for name in ("graph", "model") if not getattr(self, name)]
            raise GraphwardError(f"No {' and no '.join(missing)} has been published yet.")
        return bytes.fromhex(self.graph.feature_masks[:16] + self.model.masks[:16])

    def apply_change(self, change: Change, nonce: str) -> Manifest:
        digest = sha256(change.model_dump_json().encode()).hexdigest()[:32]
        chain = sha256(f"{self.chain}{digest}{nonce}".encode()).hexdigest()[:32]
        fields: dict[str, object] = {"epoch": self.epoch + 1, "chain": chain}
        if change.model:
            _validate_compatibility(self.graph, change.model)
            fields["waiting" if self.updated else "model"] = change.model
            return self.model_copy(update=fields)
        fields |= {"graph": change.graph, "last_change": change.id, "batches": ()}
        if change.kind in ("batch", "rebuild"):
            self._validate_update(change)
        else:
            _validate_compatibility(change.graph, model := self.waiting or self.model)
            fields |= {"model": model, "waiting": None, "updated": False}
        if change.kind == "batch":
            fields |= {"batches": (*self.batches, nonce), "updated": True}
        return self.model_copy(update=fields)

    def make_plan(self, change: Change, nonce: str) -> Plan | None:
        result = self.apply_change(change, nonce)
        skips_inference = change.kind == "rebuild" or (change.model and self.updated)
        if skips_inference or not (result.graph and result.model):
            return None
        return Plan.from_layouts(nonce, result.graph, result.model, result.batches)

    def get_base(self, peer: Manifest, change: Change) -> Manifest:
        """Return the state that `change` applies to: what both servers have, under its dealer."""
        dealer, layouts = change.layout.dealer, (self.graph, self.model, self.waiting)
        if self == peer and all(layout.dealer == dealer for layout in layouts if layout):
            return self
        if change.kind in ("batch", "rebuild"):
            raise GraphwardError(STATE_MISMATCH if self != peer else DEALER_MISMATCH)
        model = self.waiting or self.model
        is_usable = model and model == (peer.waiting or peer.model) and model.dealer == dealer
        return Manifest(epoch=max(self.epoch, peer.epoch), model=model if is_usable else None)

    def _validate_update(self, change: Change) -> None:
        if not (self.graph and self.model and change.graph):
            raise GraphwardError("An update requires a published graph and a published model.")
        mutable = {"entries", "structure_masks"} if change.kind == "rebuild" else set()
        current, requested = (g.model_dump(exclude=mutable) for g in (self.graph, change.graph))
        if change.follows != self.last_change or current != requested:
            raise GraphwardError(
                "The servers' graph is not the one in this --state directory: another was "
                "published, or one side was restored from a backup. Use the matching directory, "
                "or publish this one again."
            )
        if change.kind == "batch" and len(self.batches) >= self.graph.log:
            raise GraphwardError(f"The log is full at {self.graph.log} updates; rebuild first.")


def _validate_compatibility(graph: GraphLayout | None, model: ModelLayout | None) -> None:
    if not (graph and model):
        return
    if graph.features != model.features:
        raise GraphwardError(
            f"The model takes {model.features:,} features, and the graph has {graph.features:,}."
        )
    if len({graph.feature_digest, model.feature_digest} - {None}) > 1:
        raise GraphwardError(
            "The graph's feature columns differ in name or order from the model's training data."
        )
    if graph.scaling != model.scaling:
        raise GraphwardError(
            f"The model was trained with --scaling {model.scaling}, and the graph is published "
            f"with --scaling {graph.scaling}."
        )
    if graph.narrow_features and not model.normalized:
        raise GraphwardError("32-bit features require a normalized model; publish the model again.")


class Masks(Message):
    """From the dealer to an owner: both servers' seeds of an unused mask."""

    id: Id
    dealer: Id
    seeds: tuple[Id, Id]

    def decode_seeds(self) -> tuple[bytes, ...]:
        return tuple(map(bytes.fromhex, self.seeds))


class TapeHeader(Message):
    """From the dealer to a server, before the arrays of its tape."""

    serial: Id  # Equal for the two tapes of one plan.
    seed: Id
    mask_seeds: dict[Id, Id]
    arrays: list[tuple[tuple[int, ...], Literal["|u1", "<u2", "<u4", "<u8"]]]


class Status(Message):
    manifest: Manifest
    pool: tuple[Id, ...] = ()  # The nonces of the plans whose preprocessing keys are in the pool.
    pool_is_full: bool = False


class Allowance(Message):
    """From a server to a client: its query budget there. None means that there is no limit."""

    limit: int | None
    remaining: int | None
    chain: Id = NULL_ID

    def require_queries(self, count: int, role: str) -> None:
        if self.remaining is not None and count > self.remaining:
            raise GraphwardError(
                f"On {role}, the query budget of {self.limit:,} has {self.remaining:,} left, and "
                f"this request needs {count:,}."
            )


class Proposal(Message):
    """From party 0 to party 1: the next epoch."""

    manifest: Manifest
    change: Change
    nonce: Id
    serial: Id


class Token(Message):
    """An attempt id or a tape serial; between the servers, an acknowledgment of a commit step."""

    id: Id


class CommitResult(Message):
    manifest: Manifest
    seconds: float = 0
    """The time from having the preprocessing keys until the new state is on both disks."""
    protocol_seconds: float = 0  # The part of `seconds` before the first write.
