"""A team as a graph of agents and tools, and the path that a run took through it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from retinue.config.access import Scopes, held_scopes
from retinue.config.schema import Agent, TeamConfig
from retinue.config.schema.discovery import SEARCH_TOOL
from retinue.config.tool_checks import known_tools
from retinue.console.workflow_graph import WorkflowGraph, workflow_graph
from retinue.dialogue.role_setup import partners
from retinue.journal import events as ev

NodeKind = Literal["agent", "tool"]
EdgeKind = Literal["handoff", "delegation", "dialogue", "next", "tool"]

SOURCES = {
    "tool_services": "service",
    "mcp_servers": "MCP server",
    "openapi": "OpenAPI",
    "tool_sources": "plug-in",
}
REMOTE = "remote agent"


@dataclass(slots=True)
class Node:
    id: str
    kind: NodeKind
    name: str
    note: str = ""
    scopes: list[str] = field(default_factory=list)
    """Those that an agent holds, or that a tool needs."""
    visited: bool = False


@dataclass(slots=True)
class Edge:
    source: str
    target: str
    kind: EdgeKind
    lacks: list[str] = field(default_factory=list)
    """Scopes for want of which the agent is not offered a tool that it lists."""
    closes: list[str] = field(default_factory=list)
    """For a delegation: the delegate's tools for which the asker lacks a scope."""
    taken: int = 0
    refused: int = 0


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[tuple[NodeKind, str], Node] = {}
        self.edges: dict[tuple[str, str, EdgeKind], Edge] = {}
        self.workflow: WorkflowGraph | None = None

    def node(self, kind: NodeKind, name: str) -> Node:
        """Added if it is new; so too `edge`."""
        return self.nodes.setdefault((kind, name), Node(f"n{len(self.nodes)}", kind, name))

    def edge(self, agent: str, target: str, kind: EdgeKind) -> Edge:
        ends = self.node("agent", agent).id, self.node("tool" if kind == "tool" else "agent", target).id
        return self.edges.setdefault((*ends, kind), Edge(*ends, kind))

    def to_dict(self) -> dict[str, Any]:
        nodes, edges = list(self.nodes.values()), list(self.edges.values())
        return {"nodes": nodes, "edges": edges, "workflow": self.workflow}


def team_graph(team: TeamConfig) -> Graph:
    graph, needs, agents = Graph(), known_tools(team), {agent.name: agent for agent in team.agents}
    for agent in team.agents:
        node = graph.node("agent", agent.name)
        node.note, node.scopes = agent.role, list(agent.oauth_scopes)
    for name in team.remote_agents:
        graph.node("agent", name).note = REMOTE
    for agent in team.agents:
        for name in agent.handoffs:
            graph.edge(agent.name, name, "handoff")
        for name in agent.delegates:
            delegation = graph.edge(agent.name, name, "delegation")
            if name in agents:
                delegation.closes = _closed_tools(agents[name], agent, needs)
        _add_tools(graph, team, agent, needs)
    for opener, others in partners(team.dialogues).items():
        for name in others:
            graph.edge(opener, name, "dialogue")
    for speaker, follower in pairwise(_speaking_order(team)):
        graph.edge(speaker, follower, "next")
    if isinstance(team.workflow, list):
        graph.workflow = workflow_graph(team.workflow)
        for speaker, follower in graph.workflow.agent_pairs():
            graph.edge(speaker, follower, "next")
    return graph


def _closed_tools(delegate: Agent, asker: Agent, needs: dict[str, Scopes]) -> list[str]:
    own, narrowed = held_scopes(delegate), held_scopes(delegate, [asker])
    needed = {tool: needs.get(tool, frozenset()) for tool in delegate.tool_names}
    return [tool for tool, scopes in needed.items() if scopes <= own and not scopes <= narrowed]


def _add_tools(graph: Graph, team: TeamConfig, agent: Agent, needs: dict[str, Scopes]) -> None:
    for name in agent.tool_names:
        node, needed = graph.node("tool", name), needs.get(name, frozenset())
        node.note, node.scopes = _tool_note(team, name), sorted(needed)
        graph.edge(agent.name, name, "tool").lacks = sorted(needed - held_scopes(agent))
    if agent.discover:
        graph.edge(agent.name, SEARCH_TOOL, "tool")


def _tool_note(team: TeamConfig, name: str) -> str:
    if name in team.tools:
        return "needs approval" if team.tools[name].approval else ""
    return next((note for section, note in SOURCES.items() if name in getattr(team, section)), "")


def _speaking_order(team: TeamConfig) -> list[str]:
    session = team.session
    in_rounds = not session.policy and (session.max_turns or session.stop_on or session.stop_when)
    return session.turn_order or [agent.name for agent in team.agents if in_rounds]


def add_offered_tools(graph: Graph, events: Iterable[ev.Event]) -> None:
    """All that is known of a team with no stored definition."""
    for event in events:
        if isinstance(event, ev.ModelAsked):
            for name in (tool["name"] for tool in event.tools or ()):
                target = name.removeprefix("transfer_to_")
                graph.edge(event.agent, target, "tool" if target == name else "handoff")


def light_path(graph: Graph, events: list[ev.Event]) -> None:
    """Count what the run did, adding what the team file does not name, such as discovered tools."""
    turns = {event.turn for event in events if isinstance(event, ev.TurnBegan)}
    holders: dict[str | None, str] = {}
    speakers: dict[int, str] = {}
    for event in events:
        match event:
            case ev.TurnBegan():
                holders[event.turn] = event.agent
                graph.node("agent", event.agent).visited = True
                if event.parent is not None and event.dialogue:
                    if event.agent != holders[event.parent]:
                        graph.edge(holders[event.parent], event.agent, "dialogue").taken += 1
                elif event.parent is not None:
                    graph.edge(holders[event.parent], event.agent, "delegation").taken += 1
                elif event.round:
                    speakers[event.round] = event.agent
                    if event.round > 1:
                        graph.edge(speakers[event.round - 1], event.agent, "next").taken += 1
            case ev.HandedOff():
                holders[event.turn] = event.to
                graph.node("agent", event.to).visited = True
                graph.edge(event.agent, event.to, "handoff").taken += 1
            case ev.CallEnded(handoff=None) if f"for-{event.call}" not in turns:
                _count_call(graph, event)


def _count_call(graph: Graph, ended: ev.CallEnded) -> None:
    name, asked = ended.tool, graph.nodes.get(("agent", ended.tool.removeprefix("ask_")))
    if asked and asked.note == REMOTE and name.startswith("ask_"):  # its turn is in another journal
        asked.visited = True
        graph.edge(ended.agent, asked.name, "delegation").taken += 1
    elif ended.outcome in ("ok", "error"):
        graph.edge(ended.agent, name, "tool").taken += 1
        graph.node("tool", name).visited = True
    elif ("tool", name) in graph.nodes:  # a name that the model made up is no part of the team
        graph.edge(ended.agent, name, "tool").refused += 1
