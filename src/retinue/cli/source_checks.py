"""What `check` and `doctor` find out about a team's tool sources, and the tools that agents list."""

from collections.abc import AsyncIterator, Collection, Iterator

from retinue.config.faults import nearest
from retinue.config.schema import TeamConfig
from retinue.config.tool_checks import known_tools
from retinue.models.wire.checkup import Finding
from retinue.run.capabilities.sources import catalogue_for
from retinue.tools.base import Context
from retinue.tools.sources.base import Source
from retinue.tools.sources.catalogue import Catalogue


async def check_offline(config: TeamConfig) -> list[Finding]:
    """Reads the OpenAPI files, and contacts nothing."""
    files = [name for name, document in config.openapi.items() if document.file]
    catalogue = catalogue_for(config, None, only=files)
    for source in catalogue.sources:
        await source.refresh(Context())
    faults = [Finding("warning", fault) for fault in catalogue.faults]
    return [*faults, *listed_tools(config, catalogue, "`retinue doctor` asks the servers.")]


async def try_source(source: Source, config: TeamConfig) -> AsyncIterator[Finding]:
    agent = next((agent for agent in config.agents if source.scopes <= set(agent.oauth_scopes)), None)
    if agent is None:
        yield Finding("warning", f"Not tried: no agent holds {', '.join(sorted(source.scopes))}.")
        return
    if source.name in config.mcp_servers and config.mcp_servers[source.name].uses_deps:
        yield Finding("warning", "Not tried: its headers come from a run's `user` or `deps`.")
        return
    try:
        await source.refresh(Context(agent=agent.name, scopes=frozenset(agent.oauth_scopes)))
    finally:
        await source.aclose()
    for fault in source.faults:
        yield Finding("failed", fault)
    if source.entries or not source.faults:
        yield Finding("ok", f"Tools listed: {len(source.entries)}.")


def listed_tools(config: TeamConfig, catalogue: Catalogue, if_unsure: str = "") -> Iterator[Finding]:
    """The names that no source offers. While a source's tools are unknown, that is only a warning."""
    catalogue.merge()
    unread = config.named_sources.keys() - {source.name for source in catalogue.sources if source.entries}
    known = [*known_tools(config), *config.tool_groups, *catalogue.entries]
    for user, name in _unknown(config, set(known)):
        hint = f" Did you mean '{match}'?" if (match := nearest(name, known)) else ""
        if rivals := catalogue.contested.get(name):
            yield Finding("failed", f"{user} '{name}', which is ambiguous. Write {' or '.join(rivals)}.")
        elif unread:
            sources = " or ".join(sorted(unread))
            yield Finding(
                "warning",
                f"{user} '{name}', which is unknown unless {sources} offers it.{hint} {if_unsure}".strip(),
            )
        else:
            remedy = hint or " `retinue tools search` finds tools by what they do."
            yield Finding("failed", f"{user} '{name}', which no source offers.{remedy}")


def _unknown(config: TeamConfig, known: Collection[str]) -> list[tuple[str, str]]:
    """Each name that is not known, after the words for what uses it."""
    used = [
        (f"'{agent.name}' lists the tool", name)
        for agent in config.agents
        for tool, name in zip(agent.tools, agent.tool_names, strict=True)
        if isinstance(tool, str)
    ]
    for section in (config.tools, config.tool_services):
        used += [
            (f"'{name}' falls back to", tool.fallback) for name, tool in section.items() if tool.fallback
        ]
    return [(user, name) for user, name in used if name not in known]
