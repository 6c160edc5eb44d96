"""The sections for tools that come from registries, MCP servers and OpenAPI documents."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from retinue.config.entry_points import TOOL_SOURCES
from retinue.config.schema.base import Approval, MayBePath, Section
from retinue.config.templates import is_template
from retinue.config.variables import PLACEHOLDER

SEARCH_TOOL = "search_tools"
LOAD_TOOL = "load_tool"
SCRIPT_TOOL = "run_script"


def _web_address(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("give an address that starts with http:// or https://")
    return url


def _on_or_off(value: Any) -> Any:
    """A YAML 1.1 library that rewrites the file turns `off` into `false`."""
    return {"true": "on", "false": "off"}.get(str(value).lower(), value)


def _as_text(value: Any) -> Any:
    """YAML reads a port or a flag as a number or a boolean, but a process takes only text."""
    return str(value).lower() if isinstance(value, int | float) else value


def _known_placeholders(text: str) -> str:
    if is_template(PLACEHOLDER.sub("", text)):
        raise ValueError("only {{ user }} and {{ deps.NAME }} can be filled in here")
    return text


Address = Annotated[str, AfterValidator(_web_address)]
Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
PerUser = Annotated[Text, AfterValidator(_known_placeholders)]
Switch = Annotated[
    Literal["on", "off"], BeforeValidator(_on_or_off, json_schema_input_type=Literal["on", "off"] | bool)
]


class SignIn(Section):
    """How `retinue auth login` signs a person in. An MCP server usually tells all of this itself."""

    client_id: str | None = None
    """The id of an app that you have registered. Without it, Retinue registers itself."""
    client_secret: str | None = Field(default=None, repr=False)
    """That app's secret, if it has one."""
    redirect_uri: str = "http://127.0.0.1/callback"
    """Where the browser returns to, at 127.0.0.1 or localhost. Without a port, a free one is taken."""
    scopes: list[str] | None = None
    """What to ask for; by default, what the server or the document names."""
    issuer: Address | None = None
    """The authorization server, if it publishes its metadata."""
    authorization_url: Address | None = None
    """Its sign-in page, if it does not."""
    token_url: Address | None = None
    """Its token endpoint, beside `authorization_url`."""
    parameters: dict[str, Text] = {}
    """More for the sign-in page's query, such as Google's `access_type: offline`."""
    shared: bool = False
    """Whether every user's runs act with the sign-in that was made without `--user`."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.authorization_url) != bool(self.token_url):
            raise ValueError("give both `authorization_url` and `token_url`, or neither")
        if self.client_secret and not self.client_id:
            raise ValueError("give the `client_id` that the `client_secret` belongs to")
        found = re.fullmatch(r"http://(?:127\.0\.0\.1|localhost)(?::(\d+))?(?:/[^?#]*)?", self.redirect_uri)
        if not found or int(found[1] or 0) >= 2**16:
            raise ValueError("`redirect_uri` must be on this machine, such as http://127.0.0.1:8976/callback")
        return self


class ToolSource(Section):
    """What MCP servers and OpenAPI documents share."""

    headers: dict[str, PerUser] = Field(default={}, repr=False)
    """Sent with every HTTP request, with {{ user }} and {{ deps.NAME }} filled in."""
    oauth: SignIn | None = None
    """How people sign in. With it, the agent's own token is never sent."""
    oauth_scopes: list[str] | None = None
    """Scopes that an agent must hold; by default NAME:use. With any, HTTP requests carry its token."""
    approval: Approval = False
    """Whether a person must approve a call: true, an expression over its arguments, or FILE.py:NAME."""
    sequential: bool = False
    """Whether the calls of one reply to its tools run alone and in order."""
    timeout: PositiveFloat = 60
    """Seconds for one call."""
    interval: PositiveFloat = 30
    """Seconds after which the list of tools is fetched again, even with no sign of a change."""
    fallbacks: dict[str, str] = {}
    """For any of its tools, another tool to call with the same arguments when it fails."""

    @property
    def uses_deps(self) -> bool:
        """Whether what it is sent depends on the run's `user` or `deps`."""
        texts = [*self.headers.values(), *getattr(self, "credentials", {}).values()]
        return any(map(PLACEHOLDER.search, texts))

    @model_validator(mode="after")
    def _one_authorization(self) -> Self:
        if self.oauth and "authorization" in map(str.lower, self.headers):
            raise ValueError("give either `oauth` or an Authorization header")
        return self


class MCPServer(ToolSource):
    """An MCP server: a command to start, or an address."""

    command: str | None = None
    """The program that serves over stdio."""
    args: list[Text] = []
    """Its arguments."""
    env: dict[str, Text] = Field(default={}, repr=False)
    """Variables for the command. Of Retinue's own, it gets only a few such as PATH and HOME."""
    cwd: Path = Path()
    """Where the command starts. The default is the team file's folder."""
    url: Address | None = None
    """The address of a server over HTTP, in place of `command`."""
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    """Needed only for `sse`, the older HTTP transport."""
    startup_timeout: PositiveFloat = 30
    """Seconds to connect, and to list the tools."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"`type: {self.type}` does not go with `{'url' if self.url else 'command'}`")
        if self.url and (self.args or self.env):
            raise ValueError("`args` and `env` go with `command`; a server at a `url` takes `headers`")
        if self.command and (self.headers or self.oauth):
            raise ValueError("`headers` and `oauth` go with `url`; a command takes `env`")
        return self


class OpenAPIDocument(ToolSource):
    """An OpenAPI 3 document, each of whose operations is a tool."""

    file: Path | None = None
    """The document, read again whenever it changes. A `$ref` may name a file in or below its folder."""
    url: Address | None = None
    """The document's address, in place of `file`. A `$ref` may name a file at its origin."""
    base_url: Address | None = None
    """Where all calls go; by default each operation's first server. It is required when a fetched document
    names another host than its own."""
    credentials: dict[str, PerUser] = Field(default={}, repr=False)
    """For each of the document's security schemes, by its name: the key, the token, or USER:PASSWORD. It goes
    where the scheme says, to the operations that ask for it. Digest and mutual TLS are not supported."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if bool(self.file) == bool(self.url):
            raise ValueError("give either `file` or `url`")
        return self


class PluginSource(Section):
    """A source of tools that an installed package adds."""

    type: str
    """The name under which the package registers it."""
    options: dict[str, Any] = {}
    """The source's own settings."""
    cwd: Path = Path()
    """The folder that paths among its options count from. The default is the team file's."""
    oauth_scopes: list[str] | None = None
    """Scopes that an agent must hold; by default NAME:use."""
    approval: Approval = False
    """Whether a person must approve a call: true, an expression over its arguments, or FILE.py:NAME."""
    sequential: bool = False
    """Whether the calls of one reply to its tools run alone and in order."""

    @field_validator("type")
    @classmethod
    def _is_installed(cls, kind: str) -> str:
        if kind in TOOL_SOURCES.built_in:
            raise ValueError("this kind has a key of its own: `mcp_servers`, `openapi` or `tool_registry`")
        return TOOL_SOURCES.checked(kind)


class Discovery(Section):
    """How agents with `discover: true` search."""

    matches: int = Field(default=5, ge=1, le=50)
    """How many tools one search shows."""
    embedding_model: Annotated[str, MayBePath] | None = None
    """A Hugging Face name or a folder with an ONNX or BERT model, or `off` for keywords alone."""
    search_first: bool | None = None
    """Whether to search on the request before the first call. By default, for small models."""
