"""Builds the catalogue of the tool sources that a team file names."""

from functools import cache
from typing import TYPE_CHECKING, Any

from retinue.config.access import needed_scopes
from retinue.config.schema import TeamConfig
from retinue.config.schema.agent import name_of_tool
from retinue.config.schema.discovery import LOAD_TOOL, SCRIPT_TOOL, SEARCH_TOOL
from retinue.run.capabilities.long_results import READER
from retinue.run.core.approval import person_tool
from retinue.run.core.handoffs import handoff_tool
from retinue.tools.base import Context
from retinue.tools.sources.base import Source
from retinue.tools.sources.catalogue import Catalogue
from retinue.tools.sources.opening import SourceSettings, open_source

if TYPE_CHECKING:
    from retinue.auth.client import Tokens


def catalogue_for(config: TeamConfig, embedding_model: str | None = None) -> Catalogue:
    """Nothing is started or read until the catalogue is refreshed."""
    taken = {
        *config.tools,
        *config.tool_services,
        *(tool for tools in config.tool_groups.values() for tool in tools),
        SEARCH_TOOL,
        LOAD_TOOL,
        READER,
        SCRIPT_TOOL,
        person_tool.name,
    }
    for agent in config.agents:
        taken |= {name_of_tool(tool) for tool in agent.tools if callable(tool)}
        taken.add(handoff_tool(agent).name)
    return Catalogue(_sources(config), taken, embedding_model or config.discovery.embedding_model)


def _sources(config: TeamConfig) -> list[Source]:
    @cache
    def tokens() -> "Tokens":
        from retinue.run.capabilities.services import tokens_for

        return tokens_for(config)

    async def token_for(
        context: Context, audience: str, scopes: frozenset[str], *, fresh: bool = False
    ) -> str:
        return await tokens().bearer(context, audience, scopes, fresh=fresh)

    def opened(kind: str, name: str, section: Any, options: dict[str, Any]) -> Source:
        return open_source(
            kind, SourceSettings(name, scopes.get(name, frozenset()), token_for, section), options
        )

    scopes = needed_scopes(config)
    sources: list[Source] = []
    if config.tool_registry:
        sources.append(
            opened("registry", "tool_registry", config.tool_registry, {"sandbox": config.sandbox == "on"})
        )
    sources += [opened("mcp", name, server, {}) for name, server in config.mcp_servers.items()]
    sources += [opened("openapi", name, document, {}) for name, document in config.openapi.items()]
    for name, plugin in config.tool_sources.items():
        sources.append(opened(plugin.type, name, plugin, plugin.options))
        sources[-1].needs_approval = plugin.approval
    return sources
