"""Lays partial team files, and `--set` values, over a team."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from retinue.config.faults import ConfigError, Fault, Place
from retinue.config.files import absolute
from retinue.config.reader import parse, read
from retinue.config.report import Report
from retinue.config.schema import Agent, Database
from retinue.config.step_overlays import merge_steps
from retinue.config.tree import MAX_DEPTH, Node, conform, from_data

_PROMPT_KEYS = {"system_prompt", "prompt_function", "folder"}
_RIVAL_KEYS: dict[type, list[set[str]]] = {
    Agent: [{"system_prompt", "prompt_function"}],
    Database: [{"path", "url"}],
}
"""Ways to say one thing: an overlay that uses one of them drops the others."""

_KEY = re.compile(r'"([^"]+)"|([^.]+)')


@dataclass(frozen=True)
class InlineOverlay:
    """An overlay written inside another file, to which its paths are relative."""

    data: Mapping[str, Any] | Sequence[Any]
    file: Path


Overlay = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any] | InlineOverlay | Node


def read_overlay(overlay: Overlay, report: Report) -> Node:
    if isinstance(overlay, Node):
        return overlay
    if isinstance(overlay, str | os.PathLike):
        return read(absolute(overlay), report.faults)
    if isinstance(overlay, InlineOverlay):
        return from_data(overlay.data, Place(absolute(overlay.file)))
    return from_data(overlay, Place(origin="overlay"))


def read_setting(setting: str) -> Node:
    """`a.b=v` as the overlay `{a: {b: v}}`."""
    path, equals, text = setting.partition("=")
    keys = [quoted or bare for quoted, bare in _KEY.findall(path.strip())]
    place = Place(origin="--set")
    if not equals or not keys:
        raise ConfigError([Fault(place, f"'{path}' is not KEY=VALUE, such as llm.temperature=0.2.")])
    if len(keys) > MAX_DEPTH:
        raise ConfigError([Fault(place, f"The key has more than {MAX_DEPTH} parts. Shorten it.")])
    node = _setting_value(text, place)
    for key in reversed(keys):
        node = Node({key: node}, place)
    return node


def _setting_value(text: str, place: Place) -> Node:
    """A number, a flag, null, a [list] or a {mapping} is read as YAML. All else is text, `#` and `:` too."""
    faults: list[Fault] = []
    try:
        node = parse(text, place, faults)
    except ConfigError:
        return Node(text, place, text)
    if text.startswith(("[", "{")) and not node.is_scalar and not faults:
        return replace(node, text=text)
    is_quoted = node.is_scalar and text.startswith(('"', "'"))
    return node if is_quoted or (text and node.text == text) else Node(text, place, text)


def apply(overlay: Node, report: Report) -> None:
    """Change the team in `report.root`."""
    team = report.root
    if isinstance(overlay.value, list):
        overlay = Node({"agents": overlay}, overlay.place)
    if overlay.value is None:
        report.warnings.append(str(Fault(overlay.place, "This overlay is empty, so it changes nothing.")))
        return
    if overlay.is_scalar:
        report.fault_at(overlay, "An overlay is a partial team file, or a list of agents.")
        return
    _list_by_name(overlay.child("agents"))
    _list_by_name(overlay.child("workflow"))
    overlay = conform(overlay, team.shape)
    only, agents = overlay.entries.pop("only", None), overlay.entries.pop("agents", None)
    if team.items_at("workflow") and overlay.items_at("workflow"):
        merge_steps(overlay.entries.pop("workflow"), report, _merge)
    _merge(team, overlay)
    if agents and agents.value is not None:
        _warn_of_bare_names(agents, report)
        _merge_agents(agents, report)
    if only and only.value is not None:
        _keep_only(only, report)


def _list_by_name(named: Node | None) -> None:
    """`agents: {editor: {...}}`, which is how `--set` spells it, means `agents: [{name: editor, ...}]`."""
    if named and named.entries and not any(entry.is_scalar for entry in named.entries.values()):
        for name, entry in named.entries.items():
            entry.entries.setdefault("name", Node(name, entry.place, name))
        named.value = list(named.entries.values())


def _merge(base: Node, overlay: Node) -> None:
    for rivals in (group for model in base.shape.models for group in _RIVAL_KEYS.get(model, [])):
        if any(overlay.entries[key].value is not None for key in rivals & overlay.entries.keys()):
            base.value = {key: entry for key, entry in base.entries.items() if key not in rivals}
    for key, new in overlay.entries.items():
        old = base.entries.get(key)
        if old and isinstance(old.value, dict) and isinstance(new.value, dict):
            _merge(old, new)
        elif not (old and new.is_blank):
            base.entries[key] = new


def _warn_of_bare_names(changes: Node, report: Report) -> None:
    """A list of bare names looks like a smaller team, but an overlay keeps the agents that it leaves out."""
    listed = [change.name for change in changes.items if change.name]
    left_out = [agent.name for agent in report.root.items_at("agents") if agent.name not in listed]
    if listed and left_out and all(change.entries.keys() == {"name"} for change in changes.items):
        message = (
            "This overlay lists agents by name alone, which changes nothing. "
            f"To drop the others, write `only: [{', '.join(listed)}]`."
        )
        report.warnings.append(str(Fault(changes.place, message)))


def _merge_agents(changes: Node, report: Report) -> None:
    if not isinstance(changes.value, list):
        message = "Expected a list of agents, each with its name. With --set, write agents.NAME.KEY=VALUE."
        report.fault_at(changes, message, ("agents",))
        return
    agents = report.root.entries.setdefault("agents", replace(changes, value=[]))
    by_name = {agent.name: agent for agent in agents.items if agent.name}
    seen: set[str] = set()
    removed = set()
    for change in changes.items:
        name, removes = change.name, _takes_removal(change, report)
        if name is None:
            report.fault_at(change, "Give the `name` of the agent to change.", ("agents",))
        elif name in seen:
            report.fault_at(change, f"Duplicate agent name '{name}'. Join the two entries.", ("agents",))
        elif name in by_name and removes:
            removed.add(name)
        elif name in by_name:
            _change_agent(by_name[name], change)
        elif _PROMPT_KEYS & change.entries.keys() and not removes:
            agents.value = [*agents.items, change]
        else:
            hint = "" if removes else " A new agent needs a system_prompt or a folder."
            message = f"Unknown agent '{name}'. {report.suggest(name, by_name)}{hint}"
            report.fault_at(change, message, ("agents",))
        seen.add(name or "")
    _remove(removed, changes, report)


def _takes_removal(change: Node, report: Report) -> bool:
    flag = change.entries.pop("remove", None)
    if flag is None or flag.value is None:
        return False
    try:
        return TypeAdapter(bool).validate_python(flag.plain())
    except ValueError:
        report.fault_at(flag, "Expected true or false.", ("agents", change.name or "", "remove"))
        return False


def _change_agent(agent: Node, change: Node) -> None:
    del change.entries["name"]
    if (folder := change.child("folder")) and folder.value is not None:
        agent.value = {key: entry for key, entry in agent.entries.items() if key not in _PROMPT_KEYS}
    _merge(agent, change)


def _keep_only(only: Node, report: Report) -> None:
    if not only.items or not all(item.text for item in only.items):
        report.fault_at(only, "Expected a list of agents' names, such as [planner, editor].", ("only",))
        return
    names = dict.fromkeys(agent.name for agent in report.root.items_at("agents") if agent.name)
    kept = {item.text or "": item for item in only.items}
    for name in (unknown := [name for name in kept if name not in names]):
        report.fault_at(kept[name], f"Unknown agent '{name}'. {report.suggest(name, names)}", ("only",))
    if not unknown:
        _remove(names.keys() - kept.keys(), only, report)


def _remove(names: set[str], cause: Node, report: Report) -> None:
    """Drop agents, and with them their turns and the handoffs and delegations to them."""
    team = report.root
    agents = team.child("agents")
    if not names or agents is None:
        return
    agents.value = [agent for agent in agents.items if agent.name not in names]
    if not agents.items:
        agents.place = cause.place
    mentions = [agent.child(key) for agent in agents.items for key in ("handoffs", "delegates")]
    for mention in (team.at("session", "turn_order"), *mentions):
        if mention and mention.items:
            mention.value = [item for item in mention.items if item.text not in names]
