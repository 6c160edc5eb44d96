"""Who can reach which tool, as `retinue check` finds it, arranged for a table."""

from itertools import islice
from typing import Any

from retinue.config.access import MAX_ROUTES, held_scopes, reach, reach_lines, route_words, routes
from retinue.config.schema import Agent, TeamConfig
from retinue.config.tool_checks import known_tools
from retinue.dialogue.role_setup import partners

MAX_AGENTS = 100


def permissions(team: TeamConfig) -> dict[str, Any]:
    agents, needs = {agent.name: agent for agent in team.agents}, known_tools(team)
    can_talk_to = partners(team.dialogues)

    def row(agent: Agent) -> dict[str, Any]:
        reached = reach(agent, agents, needs, can_talk_to)
        # Were no scope needed, these would be reached too. So a line leads to them, but it is closed.
        drawn = reach(agent, agents, {}, can_talk_to).tools
        access = [
            {"tool": tool, "kind": "indirect" if route.steps else "direct", "how": route_words(route)}
            for tool, route in reached.tools.items()
        ]
        for tool, route in drawn.items():
            if tool not in reached.tools:
                lacks = ", ".join(sorted(needs[tool] - route.scopes))
                access.append({"tool": tool, "kind": "closed", "how": f"{route_words(route)}: lacks {lacks}"})
        led_to = {route.agent.name for route in islice(routes(agent, agents, can_talk_to), MAX_ROUTES)}
        return {
            "name": agent.name,
            "scopes": sorted(held_scopes(agent)),
            "lines": list(reach_lines(reached)),
            "access": access,
            "leads_to": sorted(led_to),
        }

    tools = dict.fromkeys(tool for agent in team.agents for tool in agent.tool_names)
    return {
        "agents": list(map(row, team.agents[:MAX_AGENTS])),
        "agents_left_out": max(0, len(team.agents) - MAX_AGENTS),
        "tools": [{"name": tool, "scopes": sorted(needs.get(tool, ()))} for tool in tools],
    }
