"""Loads a team: from its file, from the journal, or from Python keywords."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retinue.config import definition as stored
from retinue.config.checks import check_team
from retinue.config.dotenv import load_dotenv
from retinue.config.faults import Place, shown
from retinue.config.files import absolute, missing
from retinue.config.folders import fold_folders
from retinue.config.report import Report
from retinue.config.schema import Agent, TeamConfig
from retinue.config.secrets import find_secrets
from retinue.config.shapes import shape_of
from retinue.config.tree import Node, conform, drop_unsaid, from_data
from retinue.config.validation import anchor_defaults, cross_check, validate
from retinue.config.values import settle_all
from retinue.errors import InputError

if TYPE_CHECKING:
    from retinue.config.overlays import Overlay

TEAM_FILES = ("team.yaml", "team.yml")

_TEAM = shape_of(TeamConfig)


@dataclass(frozen=True)
class LoadedTeam:
    config: TeamConfig
    warnings: list[str] = field(default_factory=list)
    definition: dict[str, Any] | None = None
    """JSON without secrets, for `restore_team`. A team with live Python objects has none."""
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    """What a run must redact from tool results and errors."""
    path: Path | None = None
    files: frozenset[Path] = frozenset()
    """Every file that one of its values came from."""


def load_team(
    path: str | os.PathLike[str],
    overlays: "Iterable[Overlay]" = (),
    settings: Iterable[str] = (),
    *,
    needs_secrets: bool = True,
) -> LoadedTeam:
    """The team in a file, or in a folder's team.yaml. Raises `ConfigError` with every fault."""
    from retinue.config.reader import read

    file, report = team_file(path), Report()
    _start(read(file, report.faults), report)
    return _lay_over(report, file, overlays, settings, stored.NO_RECIPE, needs_secrets)


def restore_team(
    definition: dict[str, Any],
    overlays: "Iterable[Overlay]" = (),
    settings: Iterable[str] = (),
    *,
    needs_secrets: bool = True,
) -> LoadedTeam:
    """The team as it was when `definition` was taken. Variables and secrets are read afresh.

    What calls no model and no tool, such as a replay, can do without the keys.
    """
    team, file = stored.recall(definition)
    report = Report()
    _start(team, report)
    return _lay_over(report, file, overlays, settings, definition.get("given"), needs_secrets)


def build_team(**keys: Any) -> LoadedTeam:
    """A team from Python values, with the same checks. `${...}` in them is plain text."""
    report = Report()
    _start(from_data(keys, Place(), is_literal=True), report)
    return _finish(report, None)


def with_folder(agent: Agent) -> Agent:
    """An agent from outside any team, with its `folder` read as a member's is."""
    if agent.folder is None:
        return agent
    report = Report()
    _start(from_data({"agents": [agent]}, Place(), is_literal=True), report)
    fold_folders(report)
    drop_unsaid(report.root)
    read = validate(TeamConfig, report, settle_all(report.root, report)).agents[0]
    report.raise_faults()
    return agent.model_copy(update={"folder": None, "system_prompt": read.system_prompt, "llm": read.llm})


def team_file(given: str | os.PathLike[str]) -> Path:
    path = absolute(given)
    if os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it never raises
        return path
    if not os.path.isdir(path):  # noqa: PTH112
        raise InputError(missing("team file", path))
    for name in TEAM_FILES:
        if (path / name).is_file():
            return path / name
    raise InputError(
        f"{shown(path)} has no team.yaml. Name the team's file, or make one with `retinue init`."
    )


def _start(team: Node, report: Report) -> None:
    if not isinstance(team.value, dict):
        hint = " A bare list of agents is an overlay: pass it with --overlay." if team.items else ""
        found = "is empty" if team.value is None else "is not a mapping"
        report.fault_at(team, f"The file {found}. A team file has `agents:` and a list of agents.{hint}")
        report.raise_faults()
    report.root = conform(team, _TEAM)


def _lay_over(
    report: Report,
    file: Path,
    overlays: "Iterable[Overlay]",
    settings: Iterable[str],
    recipe: stored.Recipe | None,
    needs_secrets: bool,
) -> LoadedTeam:
    from retinue.config.overlays import apply, read_overlay, read_setting

    overlays = [overlays] if isinstance(overlays, str | os.PathLike | dict) else list(overlays)
    settings = list(settings)
    nowhere = Node(None, Place())
    for overlay in overlays:
        with report.catching(nowhere):
            apply(read_overlay(overlay, report), report)
    for setting in settings:
        with report.catching(nowhere):
            apply(read_setting(setting), report)
    recipe = recipe and stored.extend_recipe(recipe, report.root, overlays, settings)
    if not needs_secrets:
        stored.blank_secrets(report.root)
    stored.check_nothing_is_withheld(report)
    loaded = _finish(report, file)
    if loaded.definition and recipe:
        loaded.definition["given"] = recipe
    return loaded


def _finish(report: Report, file: Path | None) -> LoadedTeam:
    dotenv_secrets = load_dotenv(file.parent, report.warnings) if file else frozenset()
    # Keys that start with x- are a place to keep YAML anchors.
    report.root.value = {key: entry for key, entry in report.root.entries.items() if not key.startswith("x-")}
    fold_folders(report)
    drop_unsaid(report.root)
    config = validate(TeamConfig, report, settle_all(report.root, report))
    anchor_defaults(config, Place(file).folder)
    check_team(config, report)
    cross_check(config, report)
    report.raise_faults()
    written, secrets = find_secrets(report.root)
    definition = stored.store(report.root, file, written) if file else None
    files = frozenset(node.place.file for _, node in report.root.walk() if node.place.file)
    return LoadedTeam(config, report.warnings, definition, secrets | dotenv_secrets, file, files)
