"""Checks across a team's sections: each name stands for one thing, and each setting has what it needs."""

from collections.abc import Collection

from retinue.config.report import Report
from retinue.config.schema import LLM, Agent, TeamConfig
from retinue.config.schema.discovery import LOAD_TOOL, SCRIPT_TOOL, SEARCH_TOOL
from retinue.config.schema.services import OAuthClient, OAuthService
from retinue.config.schema.serving import RUN_SCOPE
from retinue.config.templates import syntax_error
from retinue.config.tool_checks import check_tools
from retinue.config.workflow_checks import check_workflow

_OF_A_CONNECTION = {"api", "api_key", "headers", "options", "quirks", "tool_calling"}


def check_team(team: TeamConfig, report: Report) -> None:
    names = _agent_names(team, report)
    delegates = {*names, *team.remote_agents}
    _check_known(team.session.turn_order, names, report.under("session", "turn_order"))
    for position, agent in enumerate(team.agents):
        here = report.under("agents", position)
        _check_known(agent.handoffs, names, here.under("handoffs"))
        _check_known(agent.delegates, delegates, here.under("delegates"))
        _check_prompt(agent, here)
        _check_settings_for_an_object(agent, team, here.under("llm"))
    if team.database.path and team.database.url:
        report.fault("Give either `path` or `url`, not both.", "database")
    if team.session.policy and team.session.turn_order:
        report.fault("A policy decides who speaks. Remove it, or `turn_order`.", "session", "policy")
    check_tools(team, report)
    check_workflow(team, report)
    if team.broker and not team.database.url:
        report.fault("Workers share their journal through PostgreSQL. Set `database.url` as well.", "broker")
    _check_callers(team, report.under("serve"))
    _check_remote_agents(team, report.under("remote_agents"))
    if team.oauth_service:
        _check_token_service(team.oauth_service, team.agents, report.under("oauth_service"))
    _check_discovery(team, report.under("discovery"))


def _agent_names(team: TeamConfig, report: Report) -> Collection[str]:
    positions: dict[str, int] = {}
    for position, agent in enumerate(team.agents):
        first = positions.setdefault(agent.name, position)
        if first != position:
            place = str(report.place("agents", first, "name"))
            where = f", first used at {place}" if place else ""
            report.fault(
                f"Duplicate agent name '{agent.name}'{where}. Rename one.", "agents", position, "name"
            )
    return positions.keys()


def _check_known(mentioned: list[str], names: Collection[str], report: Report) -> None:
    for position, name in enumerate(mentioned):
        if name not in names:
            report.unknown("agent", name, names, position, remedy="Or add it under `agents`.")


def _check_prompt(agent: Agent, report: Report) -> None:
    if agent.system_prompt and agent.prompt_function:
        report.fault("Give either `system_prompt` or `prompt_function`, not both.", "prompt_function")
    if isinstance(agent.system_prompt, str) and (error := syntax_error(agent.system_prompt)):
        line, cause = error
        report.fault(
            f"Line {line} of the prompt is not a valid template: {cause}. Write a variable as "
            "{{ name }}, and put other double braces between {% raw %} and {% endraw %}.",
            "system_prompt",
        )


def _check_settings_for_an_object(agent: Agent, team: TeamConfig, report: Report) -> None:
    if isinstance(agent.llm, LLM) and not agent.llm.names_a_model and not isinstance(team.llm, LLM):
        for key in sorted(agent.llm.model_fields_set & _OF_A_CONNECTION):
            report.warn(
                "This has no effect, since the team's model is an object. Set it on that object.", key
            )


def _check_callers(team: TeamConfig, report: Report) -> None:
    clients = team.oauth_service.clients.values() if team.oauth_service else ()
    has_callers = any(RUN_SCOPE in client.oauth_scopes for client in clients)
    has_issuer = bool(team.oauth_service and team.oauth_service.issuer)
    if team.serve.authentication and not (has_callers or has_issuer):
        report.warn(f"No caller holds {RUN_SCOPE}. Give it to one under `oauth_service.clients`.")
    if has_callers and not team.serve.authentication:
        report.warn(f"The scope {RUN_SCOPE} is not checked. Set `serve.authentication: true`.")


def _check_remote_agents(team: TeamConfig, report: Report) -> None:
    for name, remote in team.remote_agents.items():
        for agent in team.agents:
            if agent.name == name:
                report.fault(f"One of `agents` is named '{name}' too. Rename one.", name)
            if name in agent.delegates and (lacking := set(remote.oauth_scopes) - set(agent.oauth_scopes)):
                report.warn(
                    f"'{agent.name}' cannot ask '{name}' without the scope {', '.join(sorted(lacking))}. "
                    "Add that to its `oauth_scopes`.",
                    name,
                )


def _check_token_service(service: OAuthService, agents: list[Agent], report: Report) -> None:
    if service.issuer:
        for key in sorted(service.model_fields_set & {"token_seconds", "key_days"}):
            report.warn("This has no effect, since the outside issuer decides it.", key)
        for agent in agents:
            if agent.oauth_scopes and not service.clients.get(agent.name, OAuthClient()).client_secret:
                report.warn(
                    f"'{agent.name}' cannot get tokens from this issuer. "
                    f"Set clients.{agent.name}.client_secret.",
                    "issuer",
                )
    names = {agent.name for agent in agents}
    ids = names - service.clients.keys()
    for name, client in service.clients.items():
        if name in names and client.oauth_scopes:
            report.fault("An agent's scopes belong in its own entry. Move them there.", "clients", name)
        if (client.client_id or name) in ids:
            report.fault("Another client has this id. Give each its own.", "clients", name)
        ids.add(client.client_id or name)


def _check_discovery(team: TeamConfig, report: Report) -> None:
    for agent in team.agents:
        if agent.discover and not (team.tool_registry or team.named_sources):
            report.warn(
                f"'{agent.name}' has `discover: true` and nothing to search. "
                "Add `tool_registry`, `mcp_servers` or `openapi`."
            )
        given = {SEARCH_TOOL: agent.discover, LOAD_TOOL: agent.discover, SCRIPT_TOOL: agent.chain_tools}
        for name in agent.tool_names:
            if given.get(name):
                report.fault(f"'{agent.name}' already gets a tool '{name}' from Retinue. Rename yours.")
