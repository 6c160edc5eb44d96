"""Finds where two runs part."""

from typing import Any

from retinue.console import requests as asks
from retinue.console.runs import teams_diff
from retinue.journal import events as ev
from retinue.journal.store import Store
from retinue.run.core.state import fold


async def compare(store: Store, ask: asks.Pair) -> dict[str, Any]:
    """How their teams differ, and for each run the `seq` of the last step that both have."""
    runs = [await store.events(ask.a), await store.events(ask.b)]
    a, b = ([(event.seq, step) for event in events if (step := _step(event))] for events in runs)
    pairs = enumerate(zip(a, b, strict=False))
    shared = next((index for index, (x, y) in pairs if x[1] != y[1]), min(len(a), len(b)))
    return {
        "shared": shared,
        "are_alike": shared == len(a) == len(b),
        "shared_until": [steps[shared - 1][0] if shared else 0 for steps in (a, b)],
        "overlay": await teams_diff(store, *(fold(events).definition for events in runs)),
    }


def _step(event: ev.Event) -> tuple[Any, ...] | None:
    """What was said or done, without ids, times and token counts, which differ between any two runs."""
    match event:
        case ev.RunStarted():
            return event.type, event.input
        case ev.ModelReplied(message=message):
            calls = [call["function"] for call in message.get("tool_calls") or ()]
            return event.type, event.agent, message["content"], calls
        case ev.CallEnded():
            return event.type, event.tool, event.outcome, event.content
        case ev.MessageAdded():
            return event.type, event.message["content"]
        case ev.StepEnded():
            return event.type, event.step, event.value
    return None
