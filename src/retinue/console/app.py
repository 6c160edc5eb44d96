"""The console's addresses: the page, its files, and the API behind it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from retinue.console import dialogues, runs
from retinue.console import requests as asks
from retinue.console.actions import Actions
from retinue.console.compare import compare
from retinue.console.drafts import Drafts
from retinue.console.guard import Guard
from retinue.console.teams import TeamFile, describe_team
from retinue.console.timeline import prompt_at, whole_event
from retinue.errors import InputError, RetinueError
from retinue.experiments.progress import under_way
from retinue.experiments.records import list_experiments, load_experiment
from retinue.journal.store import JournalUnavailable, Store, UnknownRun
from retinue.run.service import RunService

STATIC = Path(__file__).with_name("static")
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
"""Not left to the system, whose registry on Windows may call a script plain text."""

REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'"
STATUSES: dict[type, int] = {UnknownRun: 404, InputError: 400, JournalUnavailable: 503, RetinueError: 409}


def console_app(
    store: Store, token: str, team: TeamFile | None = None, *, is_private: bool = False
) -> Starlette:
    service = RunService(store)
    actions, drafts = Actions(service, team), Drafts(service)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with aclosing(store), aclosing(service), aclosing(drafts):
            yield

    routes = [
        _fixed("/", _page().encode(), "text/html"),
        *(
            _fixed(f"/static/{file.name}", file.read_bytes(), media_type)
            for suffix, media_type in MEDIA_TYPES.items()
            for file in STATIC.glob(f"*{suffix}")
        ),
        Route("/report", partial(_report, store)),
        _get("runs", asks.RunsWanted, partial(runs.list_runs, service)),
        _get("waiting", asks.RunsWanted, partial(runs.waiting_runs, store)),
        _get("usage", asks.UsageWanted, lambda ask: store.usage(ask.by, ask.as_filter())),
        _get("run", asks.Since, partial(runs.run_since, service, drafts)),
        _get("forks", asks.Named, partial(runs.forks_of, store)),
        _get("event", asks.Step, lambda ask: whole_event(store, ask.id, ask.seq)),
        _get("prompt", asks.Step, lambda ask: prompt_at(store, ask.id, ask.seq)),
        _get("session", asks.Session, partial(runs.session, service)),
        _get("compare", asks.Pair, partial(compare, store)),
        _get("team", asks.OfTeam, lambda ask: describe_team(store, team, ask.team)),
        _get("dialogues", asks.DialoguesWanted, partial(dialogues.list_dialogues, store)),
        _get("dialogue", asks.Named, partial(dialogues.dialogue, store)),
        _get("standings", asks.OfTeam, partial(dialogues.team_standings, store)),
        _get("experiments", asks.Nothing, lambda _: list_experiments(store)),
        _get("progress", asks.Nothing, lambda _: under_way(store)),
        _post("login", asks.Nothing, _logged_in),
        _post("start", asks.NewRun, actions.start),
        _post("decide", asks.Decision, actions.decide),
        _post("pause", asks.Named, actions.pause),
        _post("resume", asks.Named, actions.resume),
        _post("cancel", asks.Named, actions.cancel),
        _post("message", asks.NewMessage, actions.message),
        _post("fork", asks.Fork, actions.fork),
        _post("feedback", asks.Feedback, actions.feedback),
        _post("cases", asks.Selection, partial(runs.cases, store)),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(Guard, token, is_private)],
        exception_handlers={RetinueError: _explain},
        lifespan=lifespan,
    )


async def _logged_in(_: asks.Nothing) -> bool:
    """Only a request with the token gets this far."""
    return True


async def _report(store: Store, request: Request) -> Response:
    from retinue.experiments.page import render_page

    name = (await asks.read(request, asks.Named)).id
    if (findings := await load_experiment(store, name)) is None:
        raise InputError(f"There is no experiment '{name}' in this journal.")
    page = render_page(findings, run_url=lambda run_id: f"/#/runs/{quote(run_id, safe='')}")
    return HTMLResponse(page, headers={"content-security-policy": REPORT_POLICY})


def _page() -> str:
    """It names every module, so that the browser need not find them one import at a time."""
    links = (f'<link rel="modulepreload" href="/static/{file.name}">' for file in STATIC.glob("*.js"))
    return (STATIC / "index.html").read_text(encoding="utf-8").format(preloads="".join(links))


def _fixed(path: str, body: bytes, media_type: str) -> Route:
    async def endpoint(_: Request) -> Response:
        return Response(body, media_type=media_type)

    return Route(path, endpoint)


def _get(name: str, shape: type[asks.Asked], answer: Callable[[asks.Asked], Awaitable[Any]]) -> Route:
    return _json("GET", f"/api/{name}", shape, answer)


def _post(name: str, shape: type[asks.Asked], answer: Callable[[asks.Asked], Awaitable[Any]]) -> Route:
    return _json("POST", f"/api/{name}", shape, answer)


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
