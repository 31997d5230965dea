"""A backdoor whose local triggers are molecular fragments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from graphward.attacks.backdoor.fragments import select_fragments
from graphward.attacks.backdoor.poisoning import Backdoor, TriggerHook
from graphward.attacks.backdoor.triggers import Trigger
from graphward.core.errors import GraphwardError
from graphward.data.ogb_features import import_rdkit


@dataclass(frozen=True, kw_only=True)
class FragmentBackdoor(Backdoor):
    """Differs only in construction, since `inject_triggers` attaches any part with `smiles`."""

    @classmethod
    def from_settings(cls, settings: Any, schema: Any, target: Any, hook: TriggerHook) -> Self:
        parts = hook(make_fragment_triggers(settings.trigger_smiles, settings.local_triggers))
        if not all(part.smiles for part in parts):
            raise GraphwardError(
                "The trigger() method of --attack returns a subgraph in a run with fragment "
                "triggers; return Trigger.from_smiles(...), or use --trigger-kind subgraph."
            )
        return cls(parts=parts, target=target)


def make_fragment_triggers(user_fragments: Sequence[str], count: int) -> list[Trigger]:
    """Return `count` triggers: the fragments in `user_fragments`, followed by built-in ones."""
    return list(map(Trigger.from_smiles, select_fragments(user_fragments, count)))


def describe_unknown_elements(parts: Sequence[Trigger], schema: Any) -> list[str]:
    """Return a note for each fragment with elements that the one-hot features cannot encode."""
    notes = []
    for part in parts:
        if not part.smiles or part.node_labels is None or schema.features.kind != "labels":
            continue
        if unknown := sorted(set(part.node_labels.tolist()) - set(schema.features.values)):
            symbols = map(import_rdkit().Chem.GetPeriodicTable().GetElementSymbol, unknown)
            notes.append(
                f"The fragment {part.smiles} has {', '.join(symbols)}, which the model's features "
                "lack, so those atoms are encoded as zeros; --features ogb encodes every element."
            )
    return notes
