"""The team of a stored run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from retinue.config.load import LoadedTeam, load_team, restore_team
from retinue.errors import InputError
from retinue.journal.store import Store, check_is_team_run
from retinue.run.core.state import fold
from retinue.run.runner import DEFINITIONS


async def stored_team(
    store: Store, run_id: str, overlays: Iterable[Any] = (), settings: Iterable[str] = ()
) -> LoadedTeam:
    """The team as the run last had it, whatever has become of its file since."""
    return restore_team(await _definition(store, run_id), overlays, settings)


async def present_team(
    store: Store, run_id: str, overlays: Iterable[Any] = (), settings: Iterable[str] = ()
) -> LoadedTeam:
    """The run's team file and overlays as they are now, or as they were if they are gone. No secrets."""
    definition = await _definition(store, run_id)
    given = definition.get("given")
    if not given or not all(Path(file).exists() for file in [definition["path"], *given["overlays"]]):
        return restore_team(definition, overlays, settings, needs_secrets=False)
    overlays, settings = [*given["overlays"], *overlays], [*given["settings"], *settings]
    return load_team(definition["path"], overlays, settings, needs_secrets=False)


async def _definition(store: Store, run_id: str) -> dict[str, Any]:
    state = fold(await store.events(run_id))
    check_is_team_run(run_id, state.started.kind, "resumed")
    if state.definition is None:
        raise InputError(
            f"Run {run_id} is of a team built in Python. Continue it there: team.resume(run_id)."
        )
    definition: dict[str, Any] = await store.get(DEFINITIONS, state.definition)
    return definition
