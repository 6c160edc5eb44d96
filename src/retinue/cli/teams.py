"""The commands that work on team files and call nothing: init, check and schema."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from retinue.cli.options import Overlays, Settings, TeamArgument, load
from retinue.cli.terminal import say, say_warning, write
from retinue.config.access import reach, reach_lines
from retinue.config.extras import missing_extras
from retinue.config.faults import shown
from retinue.config.files import absolute
from retinue.config.scaffold import team_schema_text, write_starter
from retinue.config.schema import TeamConfig
from retinue.config.tool_checks import known_tools
from retinue.errors import InputError

MAX_AGENTS_SHOWN = 100


def init(folder: Annotated[Path, typer.Argument(help="Where to put the team.")] = Path()) -> None:
    """Write a small team to start from. Nothing is overwritten."""
    files = write_starter(absolute(folder))
    for file in files:
        write(f"Wrote {shown(file)}")
    for lack in missing_extras(load(files[0], None, None).config).values():
        say_warning(f"{lack}\nOr name a model server under `llm` in {shown(files[0])}.")
    say(f'Try it: retinue run {shlex.quote(shown(files[0]))} "What will Ada Moreno pay for her repair?"')


def check(team: TeamArgument, overlays: Overlays = None, settings: Settings = None) -> None:
    """Check a team without running anything, and show who can reach which tools."""
    loaded = load(team, overlays, settings)
    if loaded.config.dialogues:
        from retinue.dialogue.role_setup import check_roles

        for warning in check_roles(loaded.config.dialogues):
            say_warning(warning)
    if loaded.config.tool_registry:
        from retinue.tools.sources.registry import Registry

        for fault in Registry(loaded.config.tool_registry).all_faults():
            say_warning(fault)
    for lack in missing_extras(loaded.config).values():
        say_warning(lack)
    if loaded.config.named_sources:
        _check_sources(loaded.config)
    write(f"{shown(loaded.path or team)} is valid. Who can reach what:")
    write("\n".join(_access_lines(loaded.config)))


def schema() -> None:
    """Print the team file's JSON Schema, which gives editors completion."""
    write(team_schema_text(), end="")


def _check_sources(team: TeamConfig) -> None:
    import asyncio

    from retinue.cli.source_checks import check_offline

    findings = asyncio.run(check_offline(team))
    for finding in findings:
        if finding.verdict == "warning":
            say_warning(finding.text)
    if faults := [finding.text for finding in findings if finding.verdict == "failed"]:
        raise InputError("\n".join(faults))


def _access_lines(team: TeamConfig) -> Iterator[str]:
    from retinue.dialogue.role_setup import partners

    agents, needs = {agent.name: agent for agent in team.agents}, known_tools(team)
    can_talk_to = partners(team.dialogues)
    for agent in team.agents[:MAX_AGENTS_SHOWN]:
        scopes = f" (holds {', '.join(agent.oauth_scopes)})" if agent.oauth_scopes else ""
        yield f"  {agent.name}{scopes}"
        lines = list(reach_lines(reach(agent, agents, needs, can_talk_to)))
        yield from (f"    {line}" for line in lines or ["no tools"])
    if len(team.agents) > MAX_AGENTS_SHOWN:
        yield f"  ... and {len(team.agents) - MAX_AGENTS_SHOWN} more agents."
