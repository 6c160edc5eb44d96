"""Makes a source of tools from its settings. The built-in kinds are plug-ins like any other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from retinue.config.entry_points import TOOL_SOURCES
from retinue.config.schema import FunctionTool
from retinue.errors import InputError, needs_extra
from retinue.tools.base import Context, Entry, Tool
from retinue.tools.functions import function_tool
from retinue.tools.sources.base import Source, TokenFor

if TYPE_CHECKING:
    from retinue.auth.logins import Logins
    from retinue.tools.sources.credentials import Authenticator


@dataclass(frozen=True)
class SourceSettings:
    """What a tool source is told, besides its own options."""

    name: str
    """Its key in the team file."""
    scopes: frozenset[str]
    """What an agent must hold to use it."""
    token_for: TokenFor
    """Gives the calling agent's bearer token for an audience."""
    section: Any
    """Its section of the team file. `section.cwd` is the folder that relative paths should count from."""
    logins: "Logins | None" = None
    """The sign-ins that `retinue auth login` has stored for it."""


def open_source(kind: str, settings: SourceSettings, options: Mapping[str, Any]) -> Source:
    made = TOOL_SOURCES.make(kind, settings, options)
    if isinstance(made, Source):
        made.name, made.scopes = settings.name, settings.scopes
        return made
    if not isinstance(made, Mapping):
        raise InputError(
            f"The tool source '{kind}' returned a {type(made).__name__}. "
            "It must return a `Source`, or a dict of functions by name."
        )
    return Functions(settings, made)


class Functions(Source):
    """A fixed set of Python functions, each bare or with the keys of an entry under `tools`."""

    def __init__(self, settings: SourceSettings, functions: Mapping[str, Any]) -> None:
        super().__init__(settings.name, settings.scopes)
        self._tools = {
            name: function_tool(
                name, FunctionTool(**keys if isinstance(keys, Mapping) else {"function": keys})
            )
            for name, keys in functions.items()
        }
        self.entries = {
            name: Entry(name, tool.description, tool.parameters, self.scopes | tool.scopes)
            for name, tool in self._tools.items()
        }

    async def refresh(self, context: Context) -> None:
        pass

    def tool(self, name: str) -> Tool:
        return self._tools[name]


def open_registry(settings: SourceSettings, *, sandbox: bool) -> Source:
    from retinue.tools.sources.registry import Registry

    return Registry(settings.section, sandbox=sandbox)


def open_mcp(settings: SourceSettings) -> Source:
    with needs_extra("mcp", "An MCP server"):
        from retinue.tools.sources.mcp.source import MCPSource
    return MCPSource(settings.name, settings.section, _authenticator(settings))


def open_openapi(settings: SourceSettings) -> Source:
    from retinue.tools.sources.openapi.source import OpenAPISource

    return OpenAPISource(settings.name, settings.section, _authenticator(settings))


def _authenticator(settings: SourceSettings) -> "Authenticator":
    from retinue.tools.sources.credentials import Authenticator

    return Authenticator(
        settings.name, settings.section, settings.scopes, settings.token_for, settings.logins
    )
