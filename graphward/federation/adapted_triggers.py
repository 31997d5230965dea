"""The evaluation side of an adaptive attack: scoring the triggers that the attackers last used.

They are read from the attackers' client states. No reply holds them, so no defense receives them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from graphward.client.trigger_state import decode_triggers, read_encoded_triggers
from graphward.federation.config import RunConfig
from graphward.federation.setup import FederationSetup
from graphward.runtime.base import Runtime
from graphward.server.evaluation import EvaluationSets
from graphward.server.round_record import RoundRecord

type EncodedTriggers = dict[int, str]
"""Each attacker's triggers, by client id, as `trigger_state` encodes them."""


def read_triggers(runtime: Runtime, client_ids: Sequence[int]) -> EncodedTriggers:
    states = runtime.read_client_states(client_ids) if client_ids else {}
    return {i: text for i, state in states.items() if (text := read_encoded_triggers(state))}


def merge_triggers(records: Iterable[RoundRecord]) -> EncodedTriggers:
    """Return the triggers that were in use in the last of `records`, which start at round 1."""
    return {i: text for record in records for i, text in record.triggers.items()}


def apply_triggers[Config: RunConfig](
    setup: FederationSetup[Config], triggers: Mapping[int, str]
) -> FederationSetup[Config]:
    """Return `setup` with `triggers` in its backdoor and its test sets."""
    parts = [
        part
        for client_id, initial_parts in setup.adaptive_parts.items()
        for part in (
            decode_triggers(triggers[client_id]) if client_id in triggers else initial_parts
        )
    ]
    backdoor, sets = replace(setup.backdoor, parts=parts), setup.evaluation_sets
    sets = EvaluationSets.from_backdoor(sets.clean, backdoor, setup.settings.seed)
    return replace(
        setup, backdoor=backdoor, evaluation_sets=replace(sets, validation=setup.validation)
    )
