"""`retinue doctor`: tries everything that a team calls out to, and says what to change."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import aclosing
from dataclasses import asdict
from typing import Annotated

import typer

from retinue.cli.options import AsJson, Overlays, Settings, TeamArgument, load
from retinue.cli.source_checks import listed_tools, try_source
from retinue.cli.terminal import write, write_json
from retinue.config.extras import missing_extras
from retinue.config.load import LoadedTeam
from retinue.config.schema import LLM, Database, TeamConfig
from retinue.errors import RetinueError
from retinue.journal.open import open_store
from retinue.journal.store import Store
from retinue.models.base import Request
from retinue.models.connect import open_model, with_fallbacks
from retinue.models.wire.checkup import Checkup, Finding
from retinue.run.capabilities.sources import catalogue_for
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.team_runtime import TeamRuntime
from retinue.services.health import probe
from retinue.services.plan import Entry, entries
from retinue.tools.base import Context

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
    config = loaded.config
    found: list[tuple[str, Finding]] = []
    team, lacking = TeamRuntime(config, secrets=loaded.secrets), missing_extras(config)
    async with aclosing(open_store(Database() if "cluster" in lacking else config.database)) as store:
        checks = [
            ("Packages", _each(Finding("failed", text) for text in lacking.values())),
            *_model_checks(list(team.agents.values()), quick),
            *((f"Service {entry.name}", _service(entry)) for entry in entries(config)),
            *await _source_checks(config, store, skipped=config.mcp_servers if "mcp" in lacking else ()),
        ]
        for subject, findings in checks:
            async for finding in findings:
                if aloud and (not found or found[-1][0] != subject):
                    write(subject)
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


async def _source_checks(config: TeamConfig, store: Store, skipped: Collection[str]) -> list[Check]:
    names = {"tool_registry", *config.named_sources}.difference(skipped)
    catalogue = await catalogue_for(config, store, only=names).seen_by(Context())
    checks = [(f"Tool source {each.name}", try_source(each, config)) for each in catalogue.sources]
    return [*checks, ("Listed tools", _each(listed_tools(config, catalogue)))]


async def _each(findings: Iterable[Finding]) -> AsyncIterator[Finding]:
    for finding in findings:
        yield finding
