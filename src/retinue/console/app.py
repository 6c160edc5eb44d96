"""The console's addresses: the page, its files, and the API behind it."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from retinue.config.faults import ConfigError, Fault, Place
from retinue.config.overlays import Overlay
from retinue.config.reader import parse
from retinue.config.schema import TeamConfig
from retinue.console import requests as asks
from retinue.console.dialogues import dialogue
from retinue.console.graph import team_graph
from retinue.console.guard import Guard
from retinue.console.runs import run_since
from retinue.console.timeline import entry, prompt_at
from retinue.dialogue.reputation import standings
from retinue.errors import InputError, RetinueError
from retinue.experiments.records import list_experiments, load_experiment
from retinue.journal.store import JournalUnavailable, RunFilter, Store, UnknownRun
from retinue.run.service import RunService
from retinue.run.statuses import check_can_be

STATIC = Path(__file__).with_name("static")
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
"""Not left to the system, whose registry on Windows may call a script plain text."""

PAGE_SIZE = 50
REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'"
STATUSES: dict[type, int] = {UnknownRun: 404, InputError: 400, JournalUnavailable: 503, RetinueError: 409}


def console_app(store: Store, team: TeamConfig | None = None) -> Starlette:
    token, service = secrets.token_urlsafe(32), RunService(store)
    api = _Api(service, team)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with aclosing(store), aclosing(service):
            yield

    routes = [
        _fixed("/", _page(token).encode(), "text/html"),
        *(
            _fixed(f"/static/{file.name}", file.read_bytes(), media_type)
            for suffix, media_type in MEDIA_TYPES.items()
            for file in STATIC.glob(f"*{suffix}")
        ),
        Route("/report", api.report),
        _json("GET", "/api/runs", asks.RunsWanted, api.runs),
        _json("GET", "/api/run", asks.Since, lambda ask: run_since(store, ask.id, ask.after)),
        _json("GET", "/api/event", asks.Step, api.event),
        _json("GET", "/api/prompt", asks.Step, lambda ask: prompt_at(store, ask.id, ask.seq)),
        _json("GET", "/api/team", asks.Nothing, api.team),
        _json("GET", "/api/dialogue", asks.Named, lambda ask: dialogue(store, ask.id)),
        _json("GET", "/api/standings", asks.Nothing, lambda _: standings(store)),
        _json("GET", "/api/experiments", asks.Nothing, lambda _: list_experiments(store)),
        _json("POST", "/api/decide", asks.Decision, api.decide),
        _json("POST", "/api/pause", asks.Named, lambda ask: service.pause(ask.id)),
        _json("POST", "/api/resume", asks.Named, api.resume),
        _json("POST", "/api/cancel", asks.Named, api.cancel),
        _json("POST", "/api/message", asks.NewMessage, lambda ask: service.add_message(ask.id, ask.text)),
        _json(
            "POST",
            "/api/fork",
            asks.Fork,
            lambda ask: service.fork(ask.id, ask.after, _overlays(ask.overlay)),
        ),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(Guard, token)],
        exception_handlers={RetinueError: _explain},
        lifespan=lifespan,
    )


class _Api:
    def __init__(self, service: RunService, team: TeamConfig | None) -> None:
        self._store, self._service, self._team = service.store, service, team

    async def runs(self, wanted: asks.RunsWanted) -> dict[str, Any]:
        found = await self._store.runs(RunFilter(**wanted.model_dump()), PAGE_SIZE + 1)
        return {"runs": found[:PAGE_SIZE], "has_more": len(found) > PAGE_SIZE}

    async def event(self, step: asks.Step) -> dict[str, Any]:
        if events := await self._store.events(step.id, after=step.seq - 1):
            return entry(events[0], length=None)
        raise InputError(f"Run {step.id} has no event {step.seq}.")

    async def team(self, _: asks.Nothing) -> dict[str, Any] | None:
        return {"name": self._team.name, "graph": team_graph(self._team).to_dict()} if self._team else None

    async def decide(self, ask: asks.Decision) -> None:
        decision = ask.model_dump(exclude={"id"})
        await self._service.decide(ask.id, **decision, by="console", then_restart=True)

    async def resume(self, ask: asks.Named) -> None:
        check_can_be("resumed", await self._service.summary(ask.id))
        await self._service.restart(ask.id)

    async def cancel(self, ask: asks.Named) -> None:
        check_can_be("cancelled", await self._service.summary(ask.id))
        await self._service.cancel(ask.id)

    async def report(self, request: Request) -> Response:
        from retinue.experiments.page import render_page

        name = (await asks.read(request, asks.Named)).id
        if (findings := await load_experiment(self._store, name)) is None:
            raise InputError(f"There is no experiment '{name}' in this journal.")
        page = render_page(findings, run_url=lambda run_id: f"/#/runs/{quote(run_id, safe='')}")
        return HTMLResponse(page, headers={"content-security-policy": REPORT_POLICY})


def _overlays(text: str) -> list[Overlay]:
    """What was typed into the fork form: nothing, an overlay's YAML, or the path of an overlay file."""
    faults: list[Fault] = []
    node = parse(text, Place(origin="overlay"), faults)
    if faults:
        raise ConfigError(faults)
    if node.value is None:
        return []
    return [node.value if isinstance(node.value, str) else node]


def _page(token: str) -> str:
    """It names every module, so that the browser need not find them one import at a time."""
    links = (f'<link rel="modulepreload" href="/static/{file.name}">' for file in STATIC.glob("*.js"))
    return (STATIC / "index.html").read_text(encoding="utf-8").format(token=token, preloads="".join(links))


def _fixed(path: str, body: bytes, media_type: str) -> Route:
    async def endpoint(_: Request) -> Response:
        return Response(body, media_type=media_type)

    return Route(path, endpoint)


def _json(
    method: str, path: str, shape: type[asks.Asked], answer: Callable[[asks.Asked], Awaitable[Any]]
) -> Route:
    async def endpoint(request: Request) -> Response:
        value = await answer(await asks.read(request, shape))
        return Response(to_json(value, inf_nan_mode="null"), media_type="application/json")

    return Route(path, endpoint, methods=[method])


async def _explain(_: Request, error: Exception) -> Response:
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"error": str(error)}, status)
