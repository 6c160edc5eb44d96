"""Which team the console draws and talks to, and what a typed overlay does to it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retinue.config.faults import ConfigError, Fault, Place, nearest, shown, suggest
from retinue.config.load import LoadedTeam, load_team
from retinue.config.overlays import Overlay
from retinue.config.reader import parse
from retinue.config.schema import TeamConfig
from retinue.config.tree import Node
from retinue.console.graph import team_graph
from retinue.console.permissions import permissions
from retinue.errors import InputError
from retinue.journal.events import TRIAL_LABEL
from retinue.journal.store import RunFilter, RunSummary, Store
from retinue.run.core.state import fold
from retinue.run.fork import ORIGIN_LABEL
from retinue.run.stored import DEFINITIONS

BASE_LABEL = "overlay_on"
"""On a run that was started here with an overlay: the key of its team's definition without it."""
RUNS_SEARCHED = 200

_VARIANT_LABELS = {TRIAL_LABEL, ORIGIN_LABEL, BASE_LABEL}


@dataclass(frozen=True, slots=True)
class TeamFile:
    """A team as a command line names it. It is read anew for each use, so that edits take effect."""

    name: str
    path: Path
    overlays: Sequence[str | Path] = ()
    settings: Sequence[str] = ()

    async def load(self, *more: Overlay, needs_secrets: bool = True) -> LoadedTeam:
        overlays = [*self.overlays, *more]
        return await asyncio.to_thread(
            load_team, self.path, overlays, self.settings, needs_secrets=needs_secrets
        )

    def __str__(self) -> str:
        return " + ".join([shown(self.path), *(shown(Path(file)) for file in self.overlays)])


async def newest_run(store: Store, team: str | None) -> RunSummary | None:
    """The newest run of a team as its user has it, or failing that of a variant. Judges are no teams."""
    runs = await store.runs(RunFilter(kind="run", team=team, is_trial=False), RUNS_SEARCHED)
    runs = runs or await store.runs(RunFilter(kind="run", team=team, label="variant"), 1)
    return next((run for run in runs if not _VARIANT_LABELS & run.labels.keys()), next(iter(runs), None))


async def find_file(store: Store, named: TeamFile | None, team: str | None) -> TeamFile | None:
    """The team on the console's command line, unless another is asked for; or else the newest run's."""
    if named and team in (None, named.name):
        return named
    run = await newest_run(store, team)
    return await _file_of(store, run) if run else None


async def describe_team(store: Store, named: TeamFile | None, team: str | None) -> dict[str, Any] | None:
    """The team as its file is now. With no file to read, only the run from which it can be drawn."""
    if file := await find_file(store, named, team):
        config = (await file.load(needs_secrets=False)).config
        graph = team_graph(config).to_dict()
        return {"name": config.name, "file": str(file), "graph": graph, "permissions": permissions(config)}
    run = await newest_run(store, team)
    return {"name": run.team, "run_id": run.run_id} if run else None


async def _file_of(store: Store, run: RunSummary) -> TeamFile | None:
    """None if the run's team was built in Python, or its file is not on this machine."""
    key = fold((await store.events(run.run_id))[:1]).definition
    if not (definition := key and await store.get(DEFINITIONS, run.labels.get(BASE_LABEL, key))):
        return None
    given = {} if run.labels.keys() & {TRIAL_LABEL, ORIGIN_LABEL} else definition.get("given", {})
    file = TeamFile(run.team, Path(definition["path"]), given.get("overlays", ()), given.get("settings", ()))
    return file if all(Path(path).exists() for path in (file.path, *file.overlays)) else None


def read_overlays(text: str) -> list[Overlay]:
    """What was typed as an overlay: nothing, YAML, or the path of a file."""
    node = _parsed(text, "overlay")
    if node.value is None:
        return []
    return [node.value if isinstance(node.value, str) else node]


def read_context(text: str) -> dict[str, Any]:
    variables = _parsed(text, "context").plain()
    if not isinstance(variables, dict | None):
        raise InputError("context: Write a line for each variable, such as `plan: gold`, or a JSON object.")
    return variables or {}


def _parsed(text: str, origin: str) -> Node:
    faults: list[Fault] = []
    node = parse(text, Place(origin=origin), faults)
    if faults:
        raise ConfigError(faults)
    return node


def check_new_agents(before: TeamConfig, after: TeamConfig) -> None:
    """Refuse an overlay that adds an agent whom nothing leads to, as a misspelt name with a prompt does."""
    known, graph = [agent.name for agent in before.agents], team_graph(after)
    led_to = {edge.target for edge in graph.edges.values()}
    in_steps = {step.agent for step in graph.workflow.nodes} if graph.workflow else set()
    is_routed_by_code = bool(after.session.policy or (after.workflow and not graph.workflow))
    for name in (agent.name for agent in after.agents[1:] if agent.name not in known):
        is_reached = graph.node("agent", name).id in led_to or name in in_steps
        if not is_reached and (nearest(name, known) or not is_routed_by_code):
            raise InputError(
                f"overlay: The team has no agent '{name}'. {suggest(name, known)} "
                "To add a new one, also name it in another agent's `handoffs` or `delegates`."
            )
