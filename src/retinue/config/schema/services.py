"""The sections for the token, tool and memory services."""

from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from retinue.config.schema.base import Approval, Section

STOCK_TOOLS = ("calculator", "file_reader", "database_query")
DEFAULT_TOKEN_PORT = 8001
MAX_TOKEN_SECONDS = 86_400


def _http_address(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give an address such as http://localhost:8001")
    if parts.username or parts.query or parts.fragment:
        raise ValueError("give the address without a user name, a query or a fragment")
    return value


def _host_name(value: str) -> str:
    if not value or any(mark in value for mark in "/@ ") or value.count(":") == 1:
        raise ValueError("give only the host's name, such as localhost; a whole address goes in base_url")
    return value


def _object_schema(value: dict[str, Any]) -> dict[str, Any]:
    if value and value.get("type") != "object" and "properties" not in value:
        raise ValueError("give a JSON Schema, such as {type: object, properties: {city: {type: string}}}")
    return {"type": "object", "properties": {}, **value}


HttpAddress = Annotated[str, AfterValidator(_http_address)]


class Service(Section):
    host: Annotated[str, AfterValidator(_host_name)] | None = None
    """The machine that it runs on. The default is localhost."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """With `host`, where the service listens."""
    base_url: HttpAddress | None = None
    """Where callers reach it, in place of http://HOST:PORT."""

    @property
    def url(self) -> str | None:
        """Where callers reach it, or None when the file does not say."""
        if self.base_url:
            return self.base_url.rstrip("/")
        if self.port is None and self.host in (None, "localhost", "127.0.0.1"):
            return None
        host = "localhost" if self.host in (None, "0.0.0.0", "::") else str(self.host)
        return f"http://{f'[{host}]' if ':' in host else host}{f':{self.port}' if self.port else ''}"


class OAuthClient(Section):
    """An outside caller, or the credentials of the agent with this name."""

    oauth_scopes: list[str] = []
    """The scopes that an outside caller holds. An agent's are in its own entry."""
    client_id: str | None = None
    """The default is the entry's name."""
    client_secret: str | None = Field(default=None, repr=False)
    """Write it as ${VARIABLE}. By default one is generated."""


class OAuthService(Service):
    """The service that issues each agent's tokens."""

    issuer: HttpAddress | None = None
    """The identifier of an outside issuer, which then replaces Retinue's own."""
    clients: dict[str, OAuthClient] = {}
    """Callers that are not agents, and the agents' credentials at an outside issuer."""
    token_seconds: int = Field(default=300, ge=1, le=MAX_TOKEN_SECONDS)
    """How long a token lasts."""
    key_days: PositiveFloat = 30
    """How long a key signs before a new one takes over."""

    @property
    def url(self) -> str:
        return self.issuer or super().url or f"http://localhost:{DEFAULT_TOKEN_PORT}"


class ToolService(Service):
    """A tool behind an HTTP endpoint."""

    endpoint: str | None = None
    """The path that calls are posted to. The default is /tools/NAME."""
    description: str | None = None
    """What the model is told of the tool."""
    parameters: Annotated[dict[str, Any], AfterValidator(_object_schema)] | None = None
    """A JSON Schema of the arguments. By default it is read from the service's /openapi.json."""
    oauth_scopes: list[str] | None = None
    """Scopes that an agent must hold to call it. The default is NAME:use."""
    approval: Approval = False
    """Whether a person must approve a call: true, an expression over its arguments, or FILE.py:NAME."""
    sequential: bool = False
    """Whether it runs alone, in its place among the calls of one reply."""
    idempotent: bool = False
    """Whether a call that a crash interrupted may simply run again. Stock tools always may."""
    timeout: PositiveFloat = 120
    """Seconds for one call."""
    fallback: str | None = None
    """A tool to call with the same arguments when this one fails."""
    stock: bool | None = None
    """Say false for a service of your own that has a stock tool's name."""
    root: Path = Path("data")
    """The folder that the stock file_reader reads."""
    database: Path = Path("data/data.db")
    """The SQLite file, or .sql script, that the stock database_query reads."""

    def is_stock(self, name: str) -> bool:
        return name in STOCK_TOOLS and self.parameters is None and self.stock is not False

    def scopes(self, name: str) -> frozenset[str]:
        return frozenset([f"{name}:use"] if self.oauth_scopes is None else self.oauth_scopes)

    def path(self, name: str) -> str:
        return "/" + (f"tools/{name}" if self.endpoint is None else self.endpoint).lstrip("/")


class MemoryService(Service):
    """Keeps each agent's history across runs. With no address, it is embedded in the run."""

    compression_threshold: PositiveInt = 10
    """Past this many remembered turns, the model summarises the older ones."""
    per_session: bool = False
    """Whether each session has a memory of its own."""


def service_faults(tool_services: dict[str, ToolService]) -> list[tuple[tuple[str, ...], str]]:
    """What is wrong with entries in the light of their names, as (place in the file, message)."""
    faults: list[tuple[tuple[str, ...], str]] = []
    endpoints: dict[tuple[str | None, str], str] = {}
    for name, entry in tool_services.items():
        place, is_stock = ("tool_services", name), entry.is_stock(name)
        if entry.stock and not is_stock:
            faults.append(
                ((*place, "stock"), f"a stock tool has no parameters and is one of {', '.join(STOCK_TOOLS)}")
            )
        elif not is_stock and entry.url is None:
            faults.append((place, f"'{name}' is not a stock tool, so it needs a port or a base_url"))
        for key, reader in (("root", "file_reader"), ("database", "database_query")):
            if key in entry.model_fields_set and not (is_stock and name == reader):
                faults.append(((*place, key), f"only the stock {reader} uses this, so remove it"))
        if any(len(scope.split()) != 1 for scope in entry.scopes(name)):
            faults.append((place, "a scope cannot hold a space, so set oauth_scopes to single words"))
        if is_stock and (first := endpoints.setdefault((entry.url, entry.path(name)), name)) != name:
            faults.append(((*place, "endpoint"), f"{first} has the same address, so choose another"))
    return faults
