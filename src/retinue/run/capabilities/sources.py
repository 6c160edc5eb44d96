"""Builds the catalogue of the tool sources that a team file names."""

from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING, Any

from retinue.config.access import needed_scopes
from retinue.config.schema import TeamConfig
from retinue.config.schema.agent import name_of_tool
from retinue.config.schema.discovery import LOAD_TOOL, SCRIPT_TOOL, SEARCH_TOOL
from retinue.journal.store import Store
from retinue.run.capabilities.long_results import READER
from retinue.run.core.approval import person_tool
from retinue.run.core.handoffs import handoff_tool
from retinue.tools.base import Context
from retinue.tools.sources.base import Source
from retinue.tools.sources.catalogue import Catalogue
from retinue.tools.sources.opening import SourceSettings, open_source

if TYPE_CHECKING:
    from retinue.auth.client import Tokens
    from retinue.auth.logins import Logins


def catalogue_for(
    config: TeamConfig,
    store: Store | None,
    embedding_model: str | None = None,
    only: Collection[str] | None = None,
) -> Catalogue:
    """Nothing is started or read until the catalogue is refreshed.

    The store holds people's sign-ins. `only` leaves the other sources out.
    """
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
    return Catalogue(
        _sources(config, store, only), taken, embedding_model or config.discovery.embedding_model
    )


def logins_for(config: TeamConfig, store: Store, server: str) -> "Logins":
    from retinue.auth.grants import secrets_folder
    from retinue.auth.logins import Logins

    return Logins(store, config.name, server, secrets_folder(config) / "credentials.key")


def _sources(config: TeamConfig, store: Store | None, only: Collection[str] | None) -> list[Source]:
    @cache
    def tokens() -> "Tokens":
        from retinue.run.capabilities.services import tokens_for

        return tokens_for(config)

    async def token_for(
        context: Context, audience: str, scopes: frozenset[str], *, fresh: bool = False
    ) -> str:
        return await tokens().bearer(context, audience, scopes, fresh=fresh)

    def opened(kind: str, name: str, section: Any, options: dict[str, Any]) -> Source:
        logins = logins_for(config, store, name) if store and name in config.http_sources else None
        settings = SourceSettings(name, scopes.get(name, frozenset()), token_for, section, logins)
        source = open_source(kind, settings, options)
        if name in config.tool_sources:
            source.needs_approval = section.approval
        source.is_sequential = name in config.named_sources and section.sequential
        return source

    scopes = needed_scopes(config)
    declared: list[tuple[str, str, Any, dict[str, Any]]] = []
    if config.tool_registry:
        declared.append(
            ("registry", "tool_registry", config.tool_registry, {"sandbox": config.sandbox == "on"})
        )
    declared += [("mcp", name, server, {}) for name, server in config.mcp_servers.items()]
    declared += [("openapi", name, document, {}) for name, document in config.openapi.items()]
    declared += [(plugin.type, name, plugin, plugin.options) for name, plugin in config.tool_sources.items()]
    return [opened(*each) for each in declared if only is None or each[1] in only]
