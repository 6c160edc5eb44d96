"""Expands an experiment's variants and matrix into loaded teams."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from retinue.config.faults import ConfigError, Keys
from retinue.config.files import absolute
from retinue.config.load import LoadedTeam, load_team
from retinue.config.overlays import InlineOverlay
from retinue.config.reader import read
from retinue.config.report import Report
from retinue.errors import InputError
from retinue.experiments.effect import digest, facts, fingerprint
from retinue.experiments.schema import ExperimentFile

MAX_VARIANTS = 64

_NAMING_THE_JOURNAL = ("database", "broker")


@dataclass(frozen=True, slots=True)
class Variant:
    name: str
    team: LoadedTeam
    key: str
    """Stays the same for as long as its trials still hold."""
    same_as: str | None
    """An earlier variant that is the same team in effect."""
    load_with: Callable[[list[Any]], LoadedTeam]
    """Loads it again, with more overlays."""
    is_proposal: bool = False
    """A search made it from what it read in the cases."""

    def proposal(self, name: str, overlay: dict[str, Any]) -> "Variant":
        team = self.load_with([overlay])
        # `forget` deletes a proposal's stored team, so a team that has adopted it must not share that record.
        team = replace(team, definition=team.definition and team.definition | {"is_proposal": True})
        return Variant(
            name,
            team,
            digest(self.key, fingerprint(team)),
            None,
            lambda more: self.load_with([overlay, *more]),
            is_proposal=True,
        )


@dataclass(frozen=True, slots=True)
class _Choice:
    """A variant, or one value of an axis, as the file has it."""

    name: str
    written: Any
    keys: Keys


def load_variants(
    experiment: ExperimentFile, file: Path, report: Report, overlays: list[Path], settings: list[str]
) -> list[Variant]:
    """The baseline comes first. `overlays` go under every variant, and `settings` over."""
    inputs = facts(experiment.depends_on)
    variants: list[Variant] = []
    twins: dict[str, list[str]] = {}
    for choices in _combinations(experiment, report):
        name = "+".join(choice.name for choice in choices)
        try:
            team, own = _team_and_overlays(choices, experiment.team, file)
            load_with = partial(_load, team, [*overlays, *own], settings)
            loaded = load_with([])
        except InputError as error:
            _report(error, choices, file, report)
            continue
        effect = fingerprint(loaded)
        earlier = twins.setdefault(effect, [])
        # Twins get trials of their own: the difference between them shows the noise.
        variants.append(
            Variant(name, loaded, digest(effect, inputs, len(earlier)), next(iter(earlier), None), load_with)
        )
        earlier.append(name)
        if any(
            getattr(loaded.config, key) != getattr(variants[0].team.config, key)
            for key in _NAMING_THE_JOURNAL
        ):
            report.warn(
                f"All trials use the baseline's database and broker, not those of '{name}'.", "variants"
            )
    if len({variant.name for variant in variants}) < len(variants):
        report.fault("Two combinations get the same name. Leave '+' out of the names.", "matrix")
    return variants


def _load(team: Path, overlays: list[Any], settings: list[str], more: list[Any]) -> LoadedTeam:
    return load_team(team, [*overlays, *more], settings)


def _combinations(experiment: ExperimentFile, report: Report) -> list[tuple[_Choice, ...]]:
    axes: dict[Keys, dict[str, Any]] = {("variants",): experiment.variants} if experiment.variants else {}
    axes |= {("matrix", axis): values for axis, values in experiment.matrix.items()}
    count, place = math.prod(map(len, axes.values())), "matrix" if experiment.matrix else "variants"
    if not count:
        report.fault("There is nothing to run. Name some, as in {baseline: {}, bold: bold.yaml}.", place)
    elif count > MAX_VARIANTS:
        report.fault(f"This makes {count:,} variants, and the limit is {MAX_VARIANTS}. Drop some.", place)
    report.raise_faults()
    choices = [
        [_Choice(name, each, (*keys, name)) for name, each in axis.items()] for keys, axis in axes.items()
    ]
    return list(product(*choices))


def _team_and_overlays(choices: tuple[_Choice, ...], team: Path | None, file: Path) -> tuple[Path, list[Any]]:
    overlays: list[Any] = []
    for part in (part for choice in choices for part in _parts(choice.written)):
        if isinstance(part, str):
            path = absolute(part, file.parent)
            if team is None or _is_whole_team(path):
                team = path
            else:
                overlays.append(path)
        elif isinstance(part, dict) and isinstance(part.get("team"), str):
            team = absolute(part["team"], file.parent)
            overlays.append(InlineOverlay({key: part[key] for key in part if key != "team"}, file))
        elif isinstance(part, dict | list):
            overlays.append(InlineOverlay(part, file))
        elif part is not None:
            raise InputError("A variant is an overlay, the path of one, a list of those, or {team: FILE}.")
    if team is None:
        raise InputError("There is no team to change. Add `team: FILE` at the top, or name a team file here.")
    return team, overlays


def _parts(written: Any) -> list[Any]:
    """A list holds several overlays, unless it is itself one: a bare list of agents."""
    if isinstance(written, list) and not all(isinstance(each, dict) and "name" in each for each in written):
        return written
    return [written]


def _is_whole_team(path: Path) -> bool:
    """A folder, or a file with a name of its own that gives each of its agents instructions."""
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, it never raises
        return True
    document = read(path, [])
    agents = document.items_at("agents")
    instructed = (agent.entries.keys() & {"system_prompt", "prompt_function", "folder"} for agent in agents)
    return bool(document.name and agents) and all(instructed)


def _report(error: InputError, choices: tuple[_Choice, ...], file: Path, report: Report) -> None:
    """An inline overlay has no lines of its own, so its faults are placed at the variant."""
    inline = [choice for choice in choices if choice.written and not isinstance(choice.written, str)]
    keys = inline[0].keys if len(inline) == 1 else choices[0].keys[: 2 if len(choices) == 1 else 1]
    if not isinstance(error, ConfigError):
        report.fault(str(error), *keys)
        return
    for fault in error.faults:
        if fault.place.file == file:
            report.fault(fault.message, *keys)
        else:
            report.faults.append(fault)
