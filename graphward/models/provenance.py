"""How a model was trained or repaired, as its file records it."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from graphward.core.plugins import get_short_name


class Provenance(BaseModel):
    """Unverified, since anyone can edit a file: it may withhold a pass and never grant one.

    It has no seed, attack, path, runtime or time. Equal training therefore gives equal files, and
    a file discloses neither a simulation's trigger nor its attackers.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    training: Literal["federated", "centralized", "extracted"] | None = None
    """None if unknown, as in format version 1."""
    defense: str | None = None  # The federation's `--defense`; for a user's class, only its name.
    repairs: tuple[Annotated[str, Field(max_length=32)], ...] = ()
    """The trigger form that each `forensics repair` unlearned, oldest first."""
    hardened: bool = False

    @classmethod
    def from_federation(cls, defense: str) -> Self:
        return cls(training="federated", defense=get_short_name(defense).partition("(")[0])

    def with_hardening(self) -> Self:
        return self.model_copy(update={"hardened": True})

    def with_repair(self, trigger_form: str) -> Self:
        return self.model_copy(update={"repairs": (*self.repairs, trigger_form)})


UNKNOWN_PROVENANCE = Provenance()
