"""Which of a team's services Retinue itself can run, and on which ports."""

import hmac
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from retinue.auth.grants import MEMORY, Grants, is_loopback
from retinue.auth.vault import secret_in
from retinue.config.schema import Database, TeamConfig
from retinue.config.schema.services import Service, ToolService
from retinue.journal.open import home

OAUTH = "oauth_service"


@dataclass(frozen=True)
class Entry:
    """A service as the team file lists it."""

    name: str
    section: Service
    is_ours: bool
    """Whether its code is Retinue's, as opposed to a user's tool or an outside issuer."""

    @property
    def is_startable(self) -> bool:
        """Whether it is ours and belongs on this machine."""
        return self.is_ours and (self.section.url is None or is_loopback(self.section.url))


@dataclass
class Server:
    """One port and all that is served on it. `retinue up` sends it to a new process as JSON."""

    host: str
    port: int
    """0 for any that is free."""
    team: str
    grants: Grants
    home: Path
    names: list[str] = field(default_factory=list)
    tools: dict[str, ToolService] = field(default_factory=dict)
    database: Database | None = None
    """Where memory is kept, if it serves memory."""
    fingerprint: str = ""
    """Equal for two servers that would behave alike, so that runs know what they can share."""

    @property
    def origin(self) -> str:
        return origin(self.host, self.port)

    def audience(self, name: str) -> str:
        return self.grants.trust.issuer if name == OAUTH else self.grants.audience(name) or name


def origin(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def prefix_of(url: str) -> str:
    """The path in a service's address, under which all its endpoints lie."""
    return urlsplit(url).path if url.startswith("http") else ""


def entries(config: TeamConfig) -> list[Entry]:
    oauth, memory = config.oauth_service, config.memory_service
    found = [Entry(OAUTH, oauth, not oauth.issuer)] if oauth else []
    found += [Entry(name, tool, tool.is_stock(name)) for name, tool in config.tool_services.items()]
    if memory and memory.url and config.uses_memory:
        found.append(Entry(MEMORY, memory, True))
    return found


def servers(config: TeamConfig, chosen: list[Entry], *, exposed: bool = False) -> list[Server]:
    """Entries that name the same port share a server. Unless `exposed`, each listens on loopback."""
    grants = Grants.of(config)
    found: dict[tuple[str, int], Server] = {}
    for entry in chosen:
        place = place_of(entry.section, exposed)
        server = found.setdefault(place, Server(*place, config.name, grants, home().resolve()))
        server.names.append(entry.name)
        if isinstance(entry.section, ToolService):
            server.tools[entry.name] = entry.section
        elif entry.name == MEMORY:
            server.database = config.database
    for server in found.values():
        server.fingerprint = _fingerprint(server)
    return list(found.values())


def place_of(section: Service, exposed: bool) -> tuple[str, int]:
    address = urlsplit(section.url or "http://localhost:0")
    host, port = address.hostname or "", 80 if address.port is None else address.port
    if exposed:  # base_url may be a proxy's or a published port's
        host, port = section.host or host, section.port or port
    return "127.0.0.1" if host == "localhost" else host, port


def _fingerprint(server: Server) -> str:
    # Tools know nothing of who holds what, so overlays that only change the agents share them.
    facts: list[Any] = [server.grants.trust, [server.audience(name) for name in server.names]]
    facts += [
        [name, tool.path(name), sorted(tool.scopes(name)), tool.root, tool.database, tool.timeout]
        for name, tool in server.tools.items()
    ]
    if OAUTH in server.names:
        facts.append(asdict(server.grants))
    if server.database:
        facts += [server.database.model_dump(), {name: c.id for name, c in server.grants.clients.items()}]
    # Keyed, because /health shows it and the facts may hold a password.
    key = secret_in(server.grants.folder / "fingerprint-key")
    return hmac.new(key.encode(), json.dumps(facts, default=str).encode(), "sha256").hexdigest()[:32]
