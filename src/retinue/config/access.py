"""Who may use which tool: the rules for scopes, as far as the team file alone can tell."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from retinue.config.schema import Agent, TeamConfig
from retinue.config.schema.files import WORKSPACE

MAX_STEPS_KEPT = 4
MAX_ROUTES = 1000
"""Chains of delegation can hold exponentially many sets of scopes, so the search from one agent is cut."""

Scopes = frozenset[str]
Partners = Mapping[str, Sequence[str]]
"""By agent, those with whom it can open a dialogue."""


def held_scopes(agent: Agent, delegators: Iterable[Agent] = ()) -> Scopes:
    """An agent's own grant, narrowed to what everyone on whose behalf it acts also holds."""
    return frozenset(agent.oauth_scopes).intersection(*(each.oauth_scopes for each in delegators))


def needed_scopes(team: TeamConfig) -> dict[str, Scopes]:
    """For each tool, MCP server and OpenAPI document that the file declares, the scopes that it needs."""
    needs = {name: frozenset(tool.oauth_scopes) for name, tool in team.tools.items()}
    needs |= {name: service.scopes(name) for name, service in team.tool_services.items()}
    needs |= {name: frozenset(each.oauth_scopes) for name, each in team.documents.items()}
    if team.workspace:
        needs[WORKSPACE] = frozenset(team.workspace.oauth_scopes)
    for name, source in team.named_sources.items():
        needs[name] = frozenset([f"{name}:use"] if source.oauth_scopes is None else source.oauth_scopes)
    return needs


@dataclass(frozen=True, slots=True)
class Route:
    """One way in which a request to an agent ends up with another."""

    agent: Agent
    steps: tuple[str, ...] = ()
    """Such as ("handoff to editor", "delegation to clerk"). The middle of a long route is "..."."""
    ceiling: Scopes | None = None
    """Under delegation, the scopes that all of the askers hold."""
    is_within_move: bool = False

    @property
    def scopes(self) -> Scopes:
        own = held_scopes(self.agent)
        return own if self.ceiling is None else own & self.ceiling


def routes(start: Agent, agents: Mapping[str, Agent], partners: Partners | None = None) -> Iterator[Route]:
    """The shortest route to each agent with each set of scopes, beginning with `start` itself."""
    queue = deque([Route(start)])
    seen: set[tuple[str, Scopes | None, bool]] = {(start.name, None, False)}
    while queue:
        route = queue.popleft()
        yield route
        # After a handoff the new agent uses its own grant, but never more than any askers hold.
        moves = [("handoff to", name, route.ceiling) for name in route.agent.handoffs]
        moves += [("delegation to", name, route.scopes) for name in route.agent.delegates if name in agents]
        if partners and route.ceiling is None and not route.is_within_move:
            moves += [("dialogue with", name, None) for name in partners.get(route.agent.name, ())]
        steps = (
            route.steps if len(route.steps) < MAX_STEPS_KEPT else (*route.steps[: MAX_STEPS_KEPT - 2], "...")
        )
        for move, name, ceiling in moves:
            is_within_move = route.is_within_move or move == "dialogue with"
            if (name, ceiling, is_within_move) not in seen:
                seen.add((name, ceiling, is_within_move))
                queue.append(Route(agents[name], (*steps, f"{move} {name}"), ceiling, is_within_move))


@dataclass(frozen=True, slots=True)
class Reach:
    tools: dict[str, Route]
    """Each listed tool that a request to the agent can lead to, by the shortest route."""
    searchers: list[Route]
    """Routes to agents that may discover more tools."""
    is_complete: bool


def reach(
    start: Agent, agents: Mapping[str, Agent], needs: Mapping[str, Scopes], partners: Partners | None = None
) -> Reach:
    tools: dict[str, Route] = {}
    searchers: dict[str, Route] = {}
    found = routes(start, agents, partners)
    for route in islice(found, MAX_ROUTES):
        held = route.scopes
        for tool in route.agent.tool_names:
            if needs.get(tool, frozenset()) <= held:
                tools.setdefault(tool, route)
        if route.agent.discover:
            searchers.setdefault(route.agent.name, route)
    return Reach(tools, list(searchers.values()), next(found, None) is None)


def route_words(route: Route) -> str:
    return f"by {', then '.join(route.steps)}" if route.steps else "itself"


def reach_lines(reached: Reach) -> Iterator[str]:
    """What an agent can reach, in words: a line for each route."""
    by_route: dict[str, list[str]] = {}
    for tool, route in reached.tools.items():
        by_route.setdefault(route_words(route), []).append(tool)
    for route in reached.searchers:
        by_route.setdefault(route_words(route), []).append("what it discovers")
    for words, tools in by_route.items():
        yield f"{words}: {', '.join(tools)}"
    if not reached.is_complete:
        yield f"and perhaps more: the search stops after {MAX_ROUTES:,} routes"
