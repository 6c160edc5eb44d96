"""Agents from outside the team, which join a run when a tool returns one."""

from retinue.config.load import with_folder
from retinue.config.schema import Agent
from retinue.config.schema.agent import AgentMention
from retinue.config.tool_checks import known_tools
from retinue.errors import InputError, ToolError
from retinue.journal.events import Noted
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.handoffs import handoff_tool
from retinue.run.core.run import Run


def admit_guest(run: Run, agent: Agent) -> None:
    """Add an agent to the run, with those that it names. One with a member's name is that member."""
    team = run.team.config
    newcomers: dict[str, Agent] = {}
    waiting = [agent]
    while waiting:
        one = waiting.pop()
        if one.name not in run.team.agents and newcomers.setdefault(one.name, one) is one:
            mentioned = (name for name in (*one.handoffs, *one.delegates) if isinstance(name, AgentMention))
            waiting += [name.agent for name in mentioned if name not in newcomers]
    try:
        guests = {name: AgentRuntime(with_folder(one), team) for name, one in newcomers.items()}
    except InputError as error:
        raise ToolError(f"The tool returned the agent '{agent.name}', which cannot work. {error}") from None
    run.guests.update(guests)
    for guest in guests.values():
        for name in guest.config.handoffs:
            if name in run.guests:
                tool = handoff_tool(run.guests[name].config)
                guest.tools[tool.name] = tool
        if unknown := _unknown_names(run, guest):
            run.record(Noted(text=f"{guest.name} lists {', '.join(unknown)}, which the team does not have."))


def _unknown_names(run: Run, guest: AgentRuntime) -> list[str]:
    team, agent = run.team.config, guest.config
    agents = {*run.team.agents, *run.guests, *team.remote_agents}
    unknown = [f"the agent '{name}'" for name in (*agent.handoffs, *agent.delegates) if name not in agents]
    if not (team.named_sources or team.tool_registry):  # These say for themselves what they lack.
        tools = {*guest.tools, *known_tools(team)}
        unknown += [f"the tool '{name}'" for name in agent.tool_names if name not in tools]
    return unknown
