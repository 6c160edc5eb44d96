"""Journals the requests that were billed and gave the turn no reply, such as one before a fallback."""

from collections.abc import Iterable

from retinue.journal.events import ModelBilled
from retinue.models.base import Reply
from retinue.run.core.run import Run
from retinue.run.core.state import Turn


def record_billed(run: Run, turn: Turn, unused: Iterable[Reply]) -> None:
    """Takes a reply's `also_billed`, or what `billed_for` finds in a failure."""
    for reply in unused:
        run.record(
            ModelBilled(
                turn=turn.id,
                agent=turn.agent,
                model=reply.model,
                input_tokens=reply.input_tokens,
                output_tokens=reply.output_tokens,
                cost=reply.cost,
                is_free=reply.is_free,
            )
        )
