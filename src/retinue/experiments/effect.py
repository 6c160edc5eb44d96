"""What a team comes to in effect, so that two ways of writing the same team have one fingerprint."""

import ast
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from retinue.config.access import needed_scopes, reach, routes
from retinue.config.load import LoadedTeam
from retinue.config.schema import LLM, Agent, TeamConfig
from retinue.config.schema.files import Commands, Permission, Workspace
from retinue.config.schema.services import ToolService
from retinue.run.flows.rounds import is_discussion

MAX_BYTES_HASHED = 64 * 1024 * 1024
"""A larger file, such as a model, is known by its size and time instead."""

_NO_BEARING_ON_ANSWERS = {"api_key", "client_secret", "keys", "cwd", "root", "database"}
"""Keys of any section. What matters of `cwd`, `root` and `database` is in `_files_read`."""
_SCRIPTS = (".py", ".js", ".mjs", ".ts", ".sh")
_DOCUMENTS = (".yaml", ".yml", ".gguf")


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def fingerprint(loaded: LoadedTeam) -> str:
    """Changes with the team's settings, prompts, code and data, but not with its keys or its place."""
    return digest(facts(_in_effect(loaded.config), loaded.secrets))


def model_of(agent: Agent, team: TeamConfig) -> LLM:
    return agent.llm.over(team.llm) if agent.llm else team.llm


def _in_effect(team: TeamConfig) -> dict[str, Any]:
    """The team without the agents that never speak, and the tools and scopes that none can use."""
    agents = [_agent_in_effect(agent, team) for agent in _acting(team)]
    used = {tool for agent in agents for tool in agent["tools"]} | _fallbacks(team)
    is_open_ended = team.workflow or any(agent.get("discover") for agent in agents)
    left_out = ("name", "llm", "broker", "telemetry")
    effect = {key: value for key, value in _said(team).items() if key not in left_out}
    for key in ("tools", "tool_services"):
        effect[key] = {
            name: tool for name, tool in getattr(team, key).items() if name in used or is_open_ended
        }
    if not any(agent.get("is_saboteur") for agent in agents):
        effect["session"] = team.session.model_copy(update={"saboteur_brief": ""})
    if team.memory_service or team.session.enable_memory:
        effect["llm"] = team.llm  # it may write the summaries
    return effect | {"agents": agents, "files": list(_files_read(team, effect["tool_services"]))}


def _acting(team: TeamConfig) -> list[Agent]:
    if team.workflow or team.dialogues or team.session.policy or team.tools:
        return team.agents  # code may hand the floor to anyone
    agents = {agent.name: agent for agent in team.agents}
    speakers = (team.session.turn_order or list(agents)) if is_discussion(team.session) else list(agents)[:1]
    reached = {route.agent.name for speaker in speakers for route in routes(agents[speaker], agents)}
    return [agent for agent in team.agents if agent.name in reached]


def _files_read(team: TeamConfig, services: dict[str, ToolService]) -> Iterator[Path]:
    for name, key in (("file_reader", "root"), ("database_query", "database")):
        if name in services and services[name].is_stock(name):
            yield getattr(services[name], key)
    for server in team.mcp_servers.values():
        words = (server.command or "", *server.args)
        yield from (server.cwd / word for word in words if word.endswith(_SCRIPTS))


def _agent_in_effect(agent: Agent, team: TeamConfig) -> dict[str, Any]:
    needs, scopes = needed_scopes(team), set(agent.oauth_scopes)
    tools = [tool for tool in agent.tool_names if needs.get(tool, frozenset()) <= scopes]
    reached = reach(agent, {each.name: each for each in team.agents}, needs)
    if reached.is_complete and not reached.searchers and reached.tools.keys() <= needs.keys():
        scopes &= {scope for tool in reached.tools for scope in needs[tool]} | _scopes_beyond_lists(team)
    return _said(agent) | {"tools": tools, "oauth_scopes": sorted(scopes), "llm": model_of(agent, team)}


def _fallbacks(team: TeamConfig) -> set[str]:
    """Tools that can run although no agent lists them."""
    named = [tool.fallback for tools in (team.tools, team.tool_services) for tool in tools.values()]
    for sources in (team.mcp_servers, team.openapi):
        named += [name for source in sources.values() for name in source.fallbacks.values()]
    return set(filter(None, named))


def _scopes_beyond_lists(team: TeamConfig) -> set[str]:
    """The scopes that open something else than a name in an agent's `tools`."""
    needs = needed_scopes(team)
    permissions = (team.workspace.write, team.workspace.commands) if team.workspace else ()
    scopes = {scope for name in _fallbacks(team) for scope in needs.get(name, ())}
    return scopes.union(*(each.oauth_scopes for each in (*team.remote_agents.values(), *permissions) if each))


def facts(value: Any, secrets: frozenset[str] = frozenset()) -> Any:
    """Settings as JSON, with each file that they name replaced by a hash of its content."""
    match value:
        case LLM() if value.model and not (value.base_url or value.preset):
            return facts(_said(value) | {"base_url": os.environ.get("OPENAI_BASE_URL")}, secrets)
        case Workspace(write=Permission()):  # Runs change its files, which makes it no other team.
            return facts(_said(value) | {"path": str(value.path)}, secrets)
        case Commands():  # A toolchain is too large to read.
            return facts(_said(value) | {"read": list(map(str, value.read))}, secrets)
        case BaseModel():
            return facts(_said(value), secrets)
        case dict():
            return {key: facts(each, secrets) for key, each in value.items()}
        case list() | tuple():
            return [facts(each, secrets) for each in value]
        case Path():
            return _content(value)
        case str():
            return _text_facts(value, secrets)
    return value


def _said(section: BaseModel) -> dict[str, Any]:
    """Defaults are left out, so that a release with a new key reruns nothing."""
    fields = type(section).model_fields
    return {
        key: value
        for key, value in section
        if key not in _NO_BEARING_ON_ANSWERS and value != fields[key].get_default(call_default_factory=True)
    }


def _text_facts(text: str, secrets: frozenset[str]) -> Any:
    source, _, name = text.rpartition(":")
    if source.endswith(".py") and name.replace(".", "").isidentifier() and Path(source).is_absolute():
        return [name, _content(Path(source))]
    if text.endswith(_DOCUMENTS) and Path(text).is_absolute():  # a model or a protocol, by its path
        return _content(Path(text))
    for secret in secrets:
        text = text.replace(secret, "")
    return text


def _content(path: Path) -> Any:
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, it never raises
        return {str(file.relative_to(path)): _hash(file) for file in _files_under(path)}
    return sorted(map(_hash, _with_imports(path) if path.suffix == ".py" else [path]))


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        yield from (Path(parent, name) for name in files if not name.startswith("."))


def _hash(path: Path) -> str:
    try:
        status = path.stat()
        if status.st_size > MAX_BYTES_HASHED or not path.is_file():
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return ""


def _with_imports(file: Path) -> set[Path]:
    """A Python file, and those beside it that it imports, however indirectly."""
    root = file.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    found, waiting = {file}, [file]
    while waiting:
        new = set(_imported_by(waiting.pop(), root)) - found
        found |= new
        waiting += new
    return found


def _imported_by(file: Path, root: Path) -> Iterator[Path]:
    with suppress(OSError, SyntaxError, ValueError, IndexError):  # loading the code reports these
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
                for folder in [file.parents[level - 1]] if level else {file.parent, root}:
                    for alias in node.names:
                        yield from _files_of(f"{module}.{alias.name}".strip("."), folder)


def _files_of(module: str, folder: Path) -> Iterator[Path]:
    """The source of a dotted name and of each package above it, as far as the folder holds them."""
    for part in module.split("."):
        for file in (folder / f"{part}.py", folder / part / "__init__.py"):
            if file.is_file():
                yield file
        folder /= part
