"""The limits on a run, each of which says that it was the one."""

from retinue.run.core.halt import LimitReached
from retinue.run.core.run import Run
from retinue.run.core.state import Turn

PATH_SHOWN = 12


def check_limits(run: Run, turn: Turn) -> None:
    """Called before each model call, so one reply may take a run past a limit but none starts there."""
    limits, state = run.team.config.limits, run.state
    if turn.root.steps >= limits.steps:
        path = [*turn.delegators, *turn.path]
        shown = " -> ".join(path if len(path) <= PATH_SHOWN else ["...", *path[-PATH_SHOWN:]])
        if len(repeats := turn.progress.repeats) > 1:
            shown += f"; the last {len(repeats)} only repeated a call, such as {repeats[-1][0].tool}"
        raise limit_reached("steps", f"{limits.steps} steps (path: {shown})")
    if state.input_tokens + state.output_tokens >= limits.tokens:
        raise limit_reached("tokens", f"{limits.tokens:,} tokens")
    if limits.cost is not None and (state.cost or 0) >= limits.cost:
        raise limit_reached("cost", f"${limits.cost:g} in cost")


def limit_reached(key: str, amount: str) -> LimitReached:
    remedy = f"To go on, resume it with a higher limits.{key}."
    return LimitReached(key, f"The run reached its limit of {amount}. {remedy}")
