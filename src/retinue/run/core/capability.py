"""How a feature joins in a run without the loop knowing of it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from retinue.journal.events import Answered, CallEnded
from retinue.models.base import Message, Reply, Request
from retinue.run.core.state import Turn
from retinue.tools.base import Tool

if TYPE_CHECKING:
    from retinue.run.core.run import Run


class Capability:
    """One object serves all of a team's runs, so what it knows of a run must come from `run.state`.

    `run.agent(turn)` is the agent that holds the turn, and `run.scopes(turn)` what it holds there.
    """

    async def open(self) -> None:
        """Start what runs need, such as servers. Concurrent runs share one opening."""

    async def aclose(self) -> None:
        """Stop it again, after the last run. It may be opened again later, in another event loop."""

    def watch(self, run: "Run") -> None:
        """The run is about to be driven, so this is the time to listen to it."""

    async def tools(self, run: "Run", turn: Turn) -> Iterable[Tool]:
        """The agent's tools at this moment. The gate withholds those whose scopes it lacks."""
        return ()

    async def find(self, run: "Run", turn: Turn, name: str) -> Tool | None:
        """A tool that the agent may call although it was not among `tools`."""
        return None

    async def before_request(self, run: "Run", turn: Turn) -> None:
        """The model is about to be asked. This may record a message for it, or stop the run."""

    async def fallback(self, run: "Run", turn: Turn, name: str) -> Tool | None:
        """A tool that another names as its fallback, and that the agent therefore need not list."""
        return None

    async def preamble(self, run: "Run", turn: Turn) -> Iterable[Message]:
        """Messages between the agent's instructions and the conversation. System ones join the former."""
        return ()

    def history_replaced(self, run: "Run", turn: Turn) -> int:
        """How many of the oldest messages are left out in any case, since `stand_in` replaces them."""
        return 0

    async def make_room(self, run: "Run", turn: Turn, budget: float) -> None:
        """The conversation is about to be trimmed to `budget` tokens. This is the time to summarise."""

    def stand_in(self, run: "Run", turn: Turn, left_out: list[list[int]]) -> Iterable[Message]:
        """What the prompt tells of the past, given the ranges of the conversation that it leaves out."""
        return ()

    async def revise_request(self, run: "Run", turn: Turn, request: Request) -> None:
        """Narrow what the model may answer, in place."""

    async def revise_reply(self, run: "Run", turn: Turn, reply: Reply) -> None:
        """Change a model's reply in place, before it is journaled."""

    async def revise_result(self, run: "Run", turn: Turn, result: CallEnded) -> None:
        """Change the result of a tool that ran, in place, before it is journaled."""

    async def check_answer(self, run: "Run", turn: Turn, text: str) -> None:
        """Raise `Retry` to send an answer back to the model. The output hooks have already seen it."""

    def revise_answer(self, run: "Run", turn: Turn, answer: Answered) -> None:
        """Add to an accepted answer in place, before it is journaled."""

    async def answered(self, run: "Run", turn: Turn) -> None:
        """The turn has its answer. A resumed run may repeat this, so key any write by run and turn."""
