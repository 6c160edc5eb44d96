"""What the journal keeps of a run's team and surroundings, so that a resumed run is the same run."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from retinue.config.load import LoadedTeam, load_team, restore_team
from retinue.config.schema import TeamConfig
from retinue.config.variables import escape
from retinue.errors import InputError
from retinue.journal.events import CallWaiting, RunStarted
from retinue.journal.store import Store, check_is_team_run
from retinue.run.core.state import RunState, fold
from retinue.team_code import imported_files

DEFINITIONS = "definitions"
CODE = "code"
CODE_CHANGED = "changed after this run began."


async def store_team(store: Store, team: LoadedTeam) -> tuple[str | None, str | None]:
    """Store a team's definition and its code's checksums, and return their keys. Code has neither."""
    if team.definition is None or team.path is None:
        return None, None
    files = sorted(file for file in imported_files() if file.is_relative_to(team.path.resolve().parent))
    checksums = {str(file): _checksum(file) for file in files if file.is_file()}
    code = await _put(store, CODE, checksums) if checksums else None
    return await _put(store, DEFINITIONS, team.definition), code


async def changed_code(store: Store, started: RunStarted) -> str | None:
    """A warning, if Python files of the run's team have changed since it began."""
    checksums: dict[str, str] = (started.code and await store.get(CODE, started.code)) or {}
    files = [Path(file) for file in checksums]
    changed = [file.name for file in files if file.is_file() and _checksum(file) != checksums[str(file)]]
    if not changed:
        return None
    return f"{', '.join(changed)} {CODE_CHANGED}"


async def pending_calls(store: Store, state: RunState) -> list[CallWaiting]:
    """What a person has yet to decide. Its notes warn if the code that would run has changed."""
    if state.pending and (warning := await changed_code(store, state.started)):
        return [replace(asked, note=f"{asked.note}\n{warning}".strip()) for asked in state.pending]
    return state.pending


def check_folder(started: RunStarted, team: TeamConfig) -> None:
    """Refuse to go on where the run's tools would find other files under the same relative paths."""
    folder, here = started.folder, Path.cwd()
    has_code = team.tools or any(map(callable, (tool for agent in team.agents for tool in agent.tools)))
    has_code = has_code or not isinstance(team.workflow, list | None)
    if folder and has_code and os.path.isdir(folder) and not here.samefile(folder):  # noqa: PTH112
        raise InputError(
            f"Run {started.run_id} began in {folder}, and its tools would now work in {here}. Go on with it "
            f"from that folder, or with `retinue resume {started.run_id}`, which changes to it."
        )


async def stored_team(
    store: Store, run_id: str, overlays: Iterable[Any] = (), settings: Iterable[str] = ()
) -> LoadedTeam:
    """The team as the run last had it, whatever has become of its file since. Secrets are read afresh."""
    return restore_team(await definition_of(store, run_id), overlays, settings)


async def present_team(
    store: Store, run_id: str, overlays: Iterable[Any] = (), settings: Iterable[str] = ()
) -> LoadedTeam:
    """The run's team file and overlays as they are now, or as they were if they are gone. No secrets."""
    definition = await definition_of(store, run_id)
    given = definition.get("given")
    if not given or not all(Path(file).exists() for file in [definition["path"], *given["overlays"]]):
        return restore_team(definition, overlays, settings, needs_secrets=False)
    overlays, settings = [*given["overlays"], *overlays], [*given["settings"], *settings]
    return load_team(definition["path"], overlays, settings, needs_secrets=False)


async def definition_of(store: Store, run_id: str) -> dict[str, Any]:
    state = fold(await store.events(run_id))
    check_is_team_run(run_id, state.started.kind, "resumed")
    if state.definition is None:
        raise InputError(
            f"Run {run_id} is of a team built in Python. Continue it there: team.resume(run_id)."
        )
    definition: dict[str, Any] = await store.get(DEFINITIONS, state.definition)
    return definition


def with_given_secrets(definition: dict[str, Any], own: TeamConfig) -> dict[str, Any]:
    """Fill in the secrets from a command line, which only this process's own team can supply."""
    given = own.model_dump(exclude_unset=True)
    for note in definition["withheld"]:
        *section, name = note["at"]
        if not note["file"] and _agent_at(section, given) == _agent_at(section, definition["team"]):
            with suppress(LookupError, TypeError):
                secret = escape(reduce(getitem, section, given)[name])
                reduce(getitem, section, definition["team"])[name] = secret
    return definition


def _agent_at(keys: list[Any], team: dict[str, Any]) -> str | None:
    """Whose section this is. Two versions of a team may list their agents in different orders."""
    with suppress(LookupError):
        if keys[0] == "agents":
            return str(team["agents"][keys[1]]["name"])
    return None


async def _put(store: Store, space: str, value: Any) -> str:
    key = hashlib.sha256(to_json(value)).hexdigest()[:32]
    await store.put(space, key, value, replace=False)
    return key


def _checksum(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]
