"""What a team file grants, in the form that the issuer and its clients work from."""

from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import quote, urlsplit

from retinue.auth.vault import file_name, secret_in
from retinue.config.schema import TeamConfig
from retinue.config.schema.services import OAuthClient, OAuthService, Service
from retinue.journal.open import home

TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
MEMORY = "memory_service"


@dataclass(frozen=True)
class Client:
    id: str
    scopes: tuple[str, ...]
    secret_file: Path
    given_secret: str | None = field(default=None, repr=False)
    actors: tuple[str, ...] = ()
    """The ids of the clients that may act on its behalf."""
    is_agent: bool = False

    @property
    def secret(self) -> str:
        return self.given_secret or secret_in(self.secret_file)


@dataclass(frozen=True)
class Resource:
    """Something that tokens can be bound to."""

    name: str
    audience: str
    scopes: tuple[str, ...] = ()
    path: str = ""


@dataclass(frozen=True)
class Trust:
    """Whose tokens a service accepts."""

    issuer: str
    keys: Path | None
    """The folder of the signing keys, when the issuer runs on this machine."""


@dataclass(frozen=True)
class Grants:
    trust: Trust
    folder: Path
    team_audience: str
    clients: dict[str, Client]
    resources: tuple[Resource, ...]
    token_seconds: int
    key_days: float
    outside: bool
    """Whether the issuer is someone else's."""

    @classmethod
    def of(cls, config: TeamConfig) -> "Grants":
        oauth = config.oauth_service or OAuthService()
        folder = secrets_folder(config)
        team = f"urn:retinue:team:{quote(config.name, safe='')}"
        issuer = oauth.url if config.oauth_service else f"{team}:issuer"
        is_here = config.oauth_service is None or (not oauth.issuer and is_loopback(issuer))
        return cls(
            trust=Trust(issuer, folder / "keys" if is_here else None),
            folder=folder,
            team_audience=team,
            clients=_clients(config, oauth, folder),
            resources=_resources(config, team),
            token_seconds=oauth.token_seconds,
            key_days=oauth.key_days,
            outside=bool(oauth.issuer),
        )

    def audience(self, target: str) -> str | None:
        """The audience of one of the team's services, given its name, address or endpoint."""
        for resource in self.resources:
            if target.rstrip("/") in (resource.name, resource.audience, resource.audience + resource.path):
                return resource.audience
        return target if target == self.team_audience else None

    def audiences_using(self, scopes: frozenset[str]) -> list[str]:
        return list(dict.fromkeys(item.audience for item in self.resources if scopes & set(item.scopes)))


def secrets_folder(config: TeamConfig) -> Path:
    return home().resolve() / "auth" / file_name(config.name)


def is_loopback(url: str) -> bool:
    """Whether it is a plain HTTP address on this machine, which Retinue may therefore serve itself."""
    parts = urlsplit(url)
    try:
        on_this_machine = ip_address(parts.hostname or "").is_loopback
    except ValueError:
        on_this_machine = parts.hostname == "localhost"
    return on_this_machine and parts.scheme == "http"


def _resources(config: TeamConfig, team: str) -> tuple[Resource, ...]:
    def audience(name: str, service: Service) -> str:
        return service.url or f"{team}:service:{quote(name, safe='')}"

    tools = [
        Resource(name, audience(name, entry), tuple(sorted(entry.scopes(name))), entry.path(name))
        for name, entry in config.tool_services.items()
    ]
    memory = [Resource(MEMORY, audience(MEMORY, config.memory_service))] if config.memory_service else []
    return (*tools, *memory)


def _clients(config: TeamConfig, oauth: OAuthService, folder: Path) -> dict[str, Client]:
    held = {name: entry.oauth_scopes for name, entry in oauth.clients.items()}
    held |= {agent.name: agent.oauth_scopes for agent in config.agents}
    entries = {name: oauth.clients.get(name) or OAuthClient() for name in held}
    ids = {name: entry.client_id or name for name, entry in entries.items()}
    handoffs = {agent.name: agent.handoffs for agent in config.agents}
    actors = {agent.name: _with_handoffs(agent.delegates, handoffs) for agent in config.agents}
    return {
        name: Client(
            id=ids[name],
            scopes=tuple(sorted(set(scopes))),
            secret_file=folder / "clients" / file_name(name),
            given_secret=entries[name].client_secret,
            actors=tuple(sorted(ids[actor] for actor in actors.get(name, ()) if actor in ids)),
            is_agent=name in actors,
        )
        for name, scopes in held.items()
    }


def _with_handoffs(delegates: list[str], handoffs: dict[str, list[str]]) -> set[str]:
    """A delegate may pass its request on, and whoever takes it still acts for the asker."""
    reached: set[str] = set()
    waiting = list(delegates)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += handoffs.get(name, ())
    return reached
