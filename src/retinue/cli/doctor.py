"""`retinue doctor`: tries everything that a team calls out to, and says what to change."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from retinue.cli.options import AsJson, Overlays, Settings, TeamArgument, load
from retinue.cli.terminal import write, write_json
from retinue.config.load import LoadedTeam
from retinue.config.schema import LLM, TeamConfig
from retinue.errors import RetinueError
from retinue.models.base import Request
from retinue.models.connect import open_model, with_fallbacks
from retinue.models.wire.checkup import Checkup, Finding
from retinue.run.capabilities.sources import catalogue_for
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.team_runtime import TeamRuntime
from retinue.services.health import probe
from retinue.services.plan import Entry, entries
from retinue.tools.base import Context
from retinue.tools.sources.base import Source

Check = tuple[str, AsyncIterator[Finding]]
"""What is tried, and what is found as it is."""


def doctor(
    team: TeamArgument,
    overlays: Overlays = None,
    settings: Settings = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Send no long prompt, and do not load an embedded model.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Try each of the team's models, services and tool sources. Exit 1 if any of them fails."""
    found = asyncio.run(_examine(load(team, overlays, settings), quick, aloud=not as_json))
    if as_json:
        write_json([{"subject": subject, **asdict(finding)} for subject, finding in found])
    if any(finding.verdict == "failed" for _, finding in found):
        raise typer.Exit(1)


async def _examine(loaded: LoadedTeam, quick: bool, aloud: bool) -> list[tuple[str, Finding]]:
    config, found = loaded.config, []
    team = TeamRuntime(config, secrets=loaded.secrets)
    checks = [
        *_model_checks(list(team.agents.values()), quick),
        *((f"Service {entry.name}", _service(entry)) for entry in entries(config)),
        *(
            (f"Tool source {source.name}", _source(source, config))
            for source in catalogue_for(config).sources
        ),
    ]
    for subject, findings in checks:
        if aloud:
            write(subject)
        async for finding in findings:
            found.append((subject, Finding(finding.verdict, team.scrub(finding.text))))
            if aloud:
                write(f"  {finding.verdict:8} {found[-1][1].text}")
    return found


def _model_checks(agents: list[AgentRuntime], quick: bool) -> Iterator[Check]:
    """Agents that differ only in how they sample share one check."""
    users: dict[str, tuple[LLM, list[AgentRuntime]]] = {}
    for agent in agents:
        for llm in with_fallbacks(agent.llm):
            shared = llm.without("temperature", "max_tokens", "function_call", "fallbacks")
            users.setdefault(shared.model_dump_json(), (llm, []))[1].append(agent)
    for llm, sharing in users.values():
        names = ", ".join(agent.name for agent in sharing)
        if llm.is_embedded:
            yield f"Embedded model ({names})", _greeting(llm, quick)
        elif llm.provider not in (None, "http"):
            yield f"Model of the provider {llm.provider} ({names})", _greeting(llm, quick=False)
        else:
            checkup, configs = Checkup(llm), [agent.config for agent in sharing]
            uses_tools = any(one.tools or one.handoffs or one.delegates or one.discover for one in configs)
            yield (
                f"Model {checkup.endpoint.label} ({names})",
                checkup.findings(uses_tools=uses_tools, quick=quick),
            )


async def _greeting(llm: LLM, quick: bool) -> AsyncIterator[Finding]:
    if quick:
        yield Finding("warning", "Not tried, because of --quick.")
        return
    try:
        model = open_model(llm.without("fallbacks").model_copy(update={"max_tokens": 8}))
        await model.complete(Request([{"role": "user", "content": "Say hello."}]))
    except RetinueError as error:
        yield Finding("failed", str(error))
    else:
        yield Finding("ok", "It loads and answers.")


async def _service(entry: Entry) -> AsyncIterator[Finding]:
    url = entry.section.url
    health = await probe(url.rstrip("/")) if url else None
    if health and health.failing:
        yield Finding("failed", f"{url}/health hangs or reports an error. Read the service's log.")
    elif health and health.listening and entry.is_startable and not health.fingerprint:
        yield Finding("failed", f"Another program listens at {url}. Stop it, or change the service's port.")
    elif health and health.listening:
        yield Finding("ok", f"It is up at {url}.")
    elif entry.is_startable:
        yield Finding("ok", "It is not running, and a run starts it when it is needed.")
    else:
        yield Finding("failed", f"Nothing listens at {url}. Start the service, or correct its address.")


async def _source(source: Source, config: TeamConfig) -> AsyncIterator[Finding]:
    agent = next((agent for agent in config.agents if source.scopes <= set(agent.oauth_scopes)), None)
    if agent is None:
        yield Finding("warning", f"Not tried: no agent holds {', '.join(sorted(source.scopes))}.")
        return
    try:
        await source.refresh(Context(agent=agent.name, scopes=frozenset(agent.oauth_scopes)))
    finally:
        await source.aclose()
    for fault in source.faults:
        yield Finding("failed", fault)
    if source.entries or not source.faults:
        yield Finding("ok", f"Tools listed: {len(source.entries)}.")
