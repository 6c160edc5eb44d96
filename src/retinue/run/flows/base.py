"""The interface of a flow, which decides who works next. The loop does the work."""

from collections.abc import Awaitable, Callable

from retinue.journal.events import Answered
from retinue.run.core.run import Run

Flow = Callable[[Run], Awaitable[Answered]]
"""Takes a run to its answer, or raises a `Halt`.

It is called again from the top whenever the run is resumed, so it must find in `run.state` what is done.
"""
