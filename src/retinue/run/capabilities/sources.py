"""Builds the catalogue of the tool sources that a team file names."""

from functools import cache
from typing import TYPE_CHECKING

from retinue.config.access import needed_scopes
from retinue.config.schema import TeamConfig
from retinue.config.schema.agent import name_of_tool
from retinue.config.schema.discovery import LOAD_TOOL, SCRIPT_TOOL, SEARCH_TOOL
from retinue.errors import needs_extra
from retinue.run.capabilities.long_results import READER
from retinue.run.core.approval import person_tool
from retinue.run.core.handoffs import handoff_tool
from retinue.tools.base import Context
from retinue.tools.sources.base import Source
from retinue.tools.sources.catalogue import Catalogue

if TYPE_CHECKING:
    from retinue.auth.client import Tokens


def catalogue_for(config: TeamConfig, embedding_model: str | None = None) -> Catalogue:
    """Nothing is started or read until the catalogue is refreshed."""
    taken = {
        *config.tools,
        *config.tool_services,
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

    scopes = needed_scopes(config)
    sources: list[Source] = []
    if config.tool_registry:
        from retinue.tools.sources.registry import Registry

        sources.append(Registry(config.tool_registry, sandbox=config.sandbox == "on"))
    for name, server in config.mcp_servers.items():
        with needs_extra("mcp", "An MCP server"):
            from retinue.tools.sources.mcp.source import MCPSource
        sources.append(MCPSource(name, server, scopes[name], token_for))
    for name, document in config.openapi.items():
        from retinue.tools.sources.openapi.source import OpenAPISource

        sources.append(OpenAPISource(name, document, scopes[name], token_for))
    return sources
