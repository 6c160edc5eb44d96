"""A protocol's role as one agent plays it: with a handler, limits and the outcomes that move trust."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from retinue.config.faults import suggest
from retinue.config.schema.dialogue import DEFAULT_DEADLINE, DEFAULT_MAX_TURNS
from retinue.dialogue.message import IllegalMove, Message, check_name
from retinue.dialogue.protocol import Protocol
from retinue.dialogue.views import Role
from retinue.errors import InputError

PAST_DEADLINE = "past_deadline"
TURN_LIMIT = "turn_limit"
ERROR = "error"
RUNTIME_OUTCOMES = (PAST_DEADLINE, TURN_LIMIT, ERROR)
"""How a dialogue ends when the runtime, and not its table, ends it."""


@dataclass(frozen=True, slots=True)
class RoleBinding:
    protocol: Protocol
    role: Role
    handler: Callable[[Any, Message | None], Awaitable[None]] | None = None
    """Takes the dialogue and each arrival."""
    deadline: float = DEFAULT_DEADLINE
    max_turns: int = DEFAULT_MAX_TURNS
    good_outcomes: Collection[str] = ()
    bad_outcomes: Collection[str] = ()

    def __post_init__(self) -> None:
        known = [*self.protocol.table.final, *RUNTIME_OUTCOMES]
        for outcome in (*self.good_outcomes, *self.bad_outcomes):
            if outcome not in known:
                raise InputError(
                    f"{self.protocol.name} has no outcome '{outcome}'. {suggest(outcome, known)}"
                )

    def cast(self, agent: str, others: str | Mapping[str, str]) -> dict[str, str]:
        """Who plays each role when `agent` plays this one."""
        roles, own = self.protocol.table.roles, self.role.name
        if isinstance(others, str):
            others = {role: others for role in roles if role != own}
        cast = {**others, own: agent}
        if not self.fits(agent, cast):
            needed = ", ".join(role for role in roles if role != own)
            raise IllegalMove(
                f"{self.protocol.name} needs a different agent for each role. Name them for: {needed}."
            )
        for name in others.values():
            check_name(name)
        return cast

    def fits(self, agent: str, cast: dict[str, str]) -> bool:
        roles = self.protocol.table.roles
        return (
            cast.keys() == set(roles)
            and cast[self.role.name] == agent
            and len(set(cast.values())) == len(roles)
        )
