"""Checks that each tool an agent lists exists, is the only one of its name, and is within its scopes."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from retinue.config.access import Scopes, held_scopes, needed_scopes
from retinue.config.expressions import names_in
from retinue.config.faults import nearest, shown
from retinue.config.files import missing, read_text
from retinue.config.report import Report
from retinue.config.schema import LLM, Agent, FunctionTool, TeamConfig
from retinue.config.schema.agent import DELEGATION_PREFIX, HANDOFF_PREFIX, PERSON_TOOL, name_of_tool
from retinue.config.schema.base import is_expression
from retinue.config.schema.discovery import SCRIPT_TOOL, SEARCH_TOOL
from retinue.config.schema.files import WORKSPACE
from retinue.config.schema.services import service_faults
from retinue.config.symbols import keywords_of
from retinue.errors import InputError

_SECTIONS = ("tools", "tool_services", "mcp_servers", "openapi", "tool_sources", "documents")
_CHOICES = ("auto", "none", "required")


def check_tools(team: TeamConfig, report: Report) -> None:
    for keys, message in service_faults(team.tool_services):
        if not report.set_aside & {"port", "base_url", "host"}:
            report.fault(f"{message[0].upper()}{message[1:]}.", *keys)
    _check_sections_do_not_overlap(team, report)
    if team.tool_registry:
        _check_folder(team.tool_registry, report.under("tool_registry"))
    for name, documents in team.documents.items():
        _check_folder(documents.path, report.under("documents", name, "path"))
    _check_workspace(team, report)
    needs = known_tools(team)
    for section in ("tools", "tool_services"):
        for name, tool in getattr(team, section).items():
            if tool.fallback and tool.fallback not in needs:
                _report_unknown(tool.fallback, needs, team, report.under(section, name, "fallback"))
    for name, function in team.tools.items():
        _check_approval(name, function, report.under("tools", name, "approval"))
    for position, agent in enumerate(team.agents):
        here = report.under("agents", position, "tools")
        if _check_functions(agent, team, here):
            _check_listed(agent, needs, team, here)
            _check_moves(agent, team, here)
            _check_forced_call(agent, team, report, position)


def _check_approval(name: str, tool: FunctionTool, report: Report) -> None:
    if not is_expression(tool.approval) or tool.parameters or (taken := keywords_of(tool.function)) is None:
        return
    for unknown in sorted(names_in(tool.approval) - {*taken, "tool", "user"}):
        remedy = report.suggest(unknown, [*taken, "tool", "user"])
        report.warn(f"'{name}' has no argument '{unknown}', so every call will wait for a person. {remedy}")


def _check_folder(folder: Path, report: Report) -> None:
    if folder.is_absolute() and not folder.is_dir():
        report.fault(missing("folder", folder))


def _check_workspace(team: TeamConfig, report: Report) -> None:
    if (workspace := team.workspace) is None:
        return
    _check_folder(workspace.path, report.under(WORKSPACE, "path"))
    for position, folder in enumerate(workspace.commands.read if workspace.commands else ()):
        _check_folder(folder, report.under(WORKSPACE, "commands", "read", position))
    for section in _SECTIONS:
        if WORKSPACE in getattr(team, section):
            report.fault(f"The name '{WORKSPACE}' stands for the workspace. Rename this.", section, WORKSPACE)


def known_tools(team: TeamConfig) -> dict[str, Scopes]:
    """The scopes needed by each declared tool, and by each registry tool that something names."""
    needs = needed_scopes(team)
    named = {
        tool.removesuffix(":use") for agent in team.agents for tool in agent.tools if isinstance(tool, str)
    }
    named |= {tool.fallback for tool in team.tools.values() if tool.fallback}
    named |= {tool.fallback for tool in team.tool_services.values() if tool.fallback}
    if team.tool_registry and (wanted := named - needs.keys()):
        return _registry_tools(team.tool_registry, wanted) | needs
    return needs


def _registry_tools(folder: Path, wanted: set[str]) -> dict[str, Scopes]:
    """A registry may hold thousands of files, so all are read only if a tool is not in NAME.json."""
    found = _entries(folder / f"{name}.json" for name in wanted)
    return found if wanted <= found.keys() else _entries(sorted(folder.glob("*.[jJ][sS][oO][nN]")))


def _entries(files: Iterable[Path]) -> dict[str, Scopes]:
    found = {}
    for file in files:
        # The registry itself explains a broken entry, when it is loaded.
        with suppress(InputError, ValueError, TypeError, KeyError, RecursionError):
            entry = json.loads(read_text(file))
            name = str(entry["name"])
            found[name] = frozenset(map(str, entry.get("oauth_scopes") or entry.get("scopes") or ()))
    return found


def _check_sections_do_not_overlap(team: TeamConfig, report: Report) -> None:
    sections: dict[str, str] = {}
    for section in _SECTIONS:
        for name in getattr(team, section):
            if (first := sections.setdefault(name, section)) != section:
                other = f"`{first}` {report.place(first, name)}".strip().replace("` ", "` at ", 1)
                report.fault(f"The name '{name}' is also used under {other}. Rename one.", section, name)


def _check_functions(agent: Agent, team: TeamConfig, report: Report) -> bool:
    """Check the functions that Python code lists directly. Returns whether all of them have names."""
    functions: dict[str, Any] = {}
    for position, tool in enumerate(agent.tools):
        if isinstance(tool, str):
            continue
        name = name_of_tool(tool)
        if name.startswith("<"):
            report.fault("This function has no name. Give it one with `tools={name: function}`.", position)
            return False
        declared = team.tools[name].function if name in team.tools else tool
        if functions.setdefault(name, tool) != tool or declared != tool or name in team.tool_services:
            report.fault(f"Two different tools are named '{name}'. Rename one.", position)
    return True


def _check_listed(agent: Agent, needs: Mapping[str, Scopes], team: TeamConfig, report: Report) -> None:
    held = held_scopes(agent)
    for position, (tool, name) in enumerate(zip(agent.tools, agent.tool_names, strict=True)):
        if name not in needs and isinstance(tool, str):
            _report_unknown(name, needs, team, report.under(position))
        elif lacking := sorted(needs.get(name, frozenset()) - held):
            report.warn(
                f"'{agent.name}' lists the tool '{name}' without the scope {', '.join(lacking)}, so it is "
                "not offered the tool. Add that to its `oauth_scopes`.",
                position,
            )


def _moves(agent: Agent, team: TeamConfig) -> dict[str, str]:
    groups = team.tool_groups
    built_in = {tool: f"a tool of '{name}'" for name in agent.tool_names for tool in groups.get(name, ())}
    handoffs = {HANDOFF_PREFIX + name: f"the handoff to '{name}'" for name in agent.handoffs}
    return (
        built_in
        | handoffs
        | {DELEGATION_PREFIX + name: f"the delegation to '{name}'" for name in agent.delegates}
    )


def _check_moves(agent: Agent, team: TeamConfig, report: Report) -> None:
    """Handoffs, delegation and built-in tools share their names with the agent's own tools."""
    moves = _moves(agent, team)
    others = [*agent.tool_names, *([PERSON_TOOL] if agent.ask_person else [])]
    for position, name in enumerate(others):
        if name in moves:
            report.fault(
                f"The tool '{name}' has the same name as {moves[name]}. Rename or remove one.", position
            )


def _check_forced_call(agent: Agent, team: TeamConfig, report: Report, position: int) -> None:
    is_own = isinstance(agent.llm, LLM) and "function_call" in agent.llm.model_fields_set
    llm = agent.llm if is_own or not isinstance(agent.llm, LLM | None) else team.llm
    name = llm.function_call if isinstance(llm, LLM) else None
    given = {PERSON_TOOL: agent.ask_person, SEARCH_TOOL: agent.discover, SCRIPT_TOOL: agent.chain_tools}
    listed = [tool for tool in agent.tool_names if tool not in team.tool_groups]
    tools = [*listed, *_moves(agent, team), *(tool for tool, has in given.items() if has)]
    # The team's choice is not sent for an agent without tools.
    if not isinstance(name, str) or name in (*_CHOICES, *tools, *report.set_aside) or not (tools or is_own):
        return
    here = (report.under("agents", position) if is_own else report).under("llm", "function_call")
    if not _gains_tools_in_a_run(agent, team):
        remedy = report.suggest(name, [*tools, *_CHOICES], "Or add it to the agent's `tools`.")
        if not is_own:
            remedy += " An agent's own `llm` can set another `function_call`."
        here.fault(f"'{agent.name}' has no tool '{name}'. {remedy}")
    elif match := nearest(name, [*tools, *_CHOICES]):
        here.warn(f"'{agent.name}' lists no tool '{name}'. Did you mean '{match}'?")


def _gains_tools_in_a_run(agent: Agent, team: TeamConfig) -> bool:
    """Whether it has tools whose names only a search, a server or a protocol can tell."""
    plays_a_role = team.dialogues and any(role.agent == agent.name for role in team.dialogues.roles)
    has_a_source = team.named_sources.keys() & {*agent.tool_names}
    return bool(agent.discover or plays_a_role or has_a_source)


def _report_unknown(name: str, known: Iterable[str], team: TeamConfig, report: Report) -> None:
    if team.tool_registry and os.path.lexists(entry := team.tool_registry / f"{name}.json"):
        report.fault(f'{shown(entry)} does not define this tool. It must be JSON with "name": "{name}".')
    elif not team.named_sources:
        remedy = (
            "Declare a function under `tools`, as NAME: FILE.py:FUNCTION, or a service under `tool_services`."
        )
        if team.tool_registry:
            remedy += f" No entry in {shown(team.tool_registry)} has that name either."
        report.unknown("tool", name, known, remedy=remedy)
    elif match := nearest(name, [*team.tools, *team.tool_services]):
        report.warn(
            f"The tool '{name}' must come from an MCP server or OpenAPI document. Did you mean '{match}'?"
        )
