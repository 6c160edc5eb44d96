"""Warns of names that are legal but look misspelt, and so would be ignored in every trial."""

from collections.abc import Iterator
from difflib import get_close_matches

from retinue.config.faults import nearest
from retinue.config.schema import TeamConfig
from retinue.config.schema.agent import PERSON_TOOL
from retinue.config.schema.workflow import walk
from retinue.experiments.cases import Case
from retinue.experiments.schema import ExperimentFile
from retinue.experiments.variants import Variant

_STEERING_COLUMNS = ("must_pass", "approve", "expected", "simulate")
_COLUMN_SIMILARITY = 0.85
"""High, since any other column is a context variable, which may be called anything."""


def likely_misspellings(file: ExperimentFile, variants: list[Variant], cases: list[Case]) -> list[str]:
    return [*_agents(variants), *_approved_tools(file, variants, cases), *_columns(cases)]


def _agents(variants: list[Variant]) -> Iterator[str]:
    """An overlay that misspells an agent adds a new one, and leaves the old one as it was."""
    known = {agent.name for agent in variants[0].team.config.agents}
    for variant in variants[1:]:
        team = variant.team.config
        names, given_work = [agent.name for agent in team.agents], _given_work(team)
        kept = [name for name in names if name in known]
        for name in names[1:]:
            if name not in known and name not in given_work and (meant := nearest(name, kept)):
                yield (
                    f"The variant '{variant.name}' adds an agent '{name}', whom no handoff, delegation or "
                    f"step names. Did you mean to change '{meant}'?"
                )


def _given_work(team: TeamConfig) -> set[str | None]:
    steps = walk(team.workflow) if isinstance(team.workflow, list) else ()
    return {
        *(name for agent in team.agents for name in (*agent.handoffs, *agent.delegates)),
        *(step.agent for step in steps),
        *(team.session.turn_order or ()),
    }


def _approved_tools(file: ExperimentFile, variants: list[Variant], cases: list[Case]) -> Iterator[str]:
    """Only near misses, since the tools of a server are not known before it runs."""
    teams = [variant.team.config for variant in variants]
    known = {PERSON_TOOL, *(name for team in teams for name in team.tools)}
    known |= {name for team in teams for agent in team.agents for name in agent.tool_names}
    given = [("the experiment", file.approve), *((case.place, case.approve) for case in cases)]
    places = {name: place for place, said in reversed(given) if isinstance(said, dict) for name in said}
    for name, place in places.items():
        if name not in known and (meant := nearest(name, sorted(known))):
            yield f"`approve` in {place} names '{name}', which no agent lists. Did you mean '{meant}'?"


def _columns(cases: list[Case]) -> Iterator[str]:
    first = {name: case for case in reversed(cases) for name in case.variables if name in case.columns}
    for name, case in first.items():
        absent = [column for column in _STEERING_COLUMNS if column not in case.columns]
        if meant := get_close_matches(name, absent, n=1, cutoff=_COLUMN_SIMILARITY):
            yield f"'{name}' in {case.place} is taken for a context variable. Did you mean '{meant[0]}'?"
