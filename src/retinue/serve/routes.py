"""The table of endpoints, and the OpenAPI document that is drawn from it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.requests import Request
from starlette.responses import Response

from retinue.config.schema import TeamConfig
from retinue.config.schema.serving import APPROVE_SCOPE, METRICS_SCOPE, RUN_SCOPE
from retinue.serve import chat, rest, shapes
from retinue.serve.answers import describe
from retinue.serve.identity import USER_HEADER

JSON, EVENTS = "application/json", "text/event-stream"
_SCHEMAS = "#/components/schemas/{model}"


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Callable[[Request], Awaitable[Response]]
    answer: type[BaseModel] | None = None
    body: type[BaseModel] | None = None
    query: type[BaseModel] | None = None
    header: str | None = None
    scope: str | None = RUN_SCOPE
    """None for one that needs no token."""
    statuses: tuple[int, ...] = (200,)
    media: tuple[str, ...] = (JSON,)


_RUN, _KEY = "/v1/runs/{run_id}", "Idempotency-Key"
ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/chat/completions",
        chat.complete_chat,
        body=chat.ChatRequest,
        header=_KEY,
        media=(JSON, EVENTS),
    ),
    Endpoint("GET", "/v1/models", chat.list_models),
    Endpoint("GET", "/v1/models/{model:path}", chat.read_model),
    Endpoint(
        "POST",
        "/v1/runs",
        rest.start_run,
        shapes.Run,
        shapes.NewRun,
        shapes.Waiting,
        _KEY,
        statuses=(200, 202),
    ),
    Endpoint("GET", "/v1/runs", rest.list_runs, shapes.RunPage, query=shapes.RunQuery),
    Endpoint("GET", _RUN, rest.read_run, shapes.Run, query=shapes.Waiting),
    Endpoint("GET", f"{_RUN}/events", rest.follow_run, header="Last-Event-ID", media=(EVENTS,)),
    Endpoint("POST", f"{_RUN}/cancel", rest.cancel_run, shapes.Run),
    Endpoint("POST", f"{_RUN}/resume", rest.resume_run, shapes.Run),
    Endpoint("POST", f"{_RUN}/feedback", rest.give_feedback, shapes.RunLine, shapes.Feedback),
    Endpoint(
        "POST", f"{_RUN}/approve", rest.approve_call, shapes.Decision, shapes.Approval, scope=APPROVE_SCOPE
    ),
    Endpoint("POST", f"{_RUN}/deny", rest.deny_call, shapes.Decision, shapes.Denial, scope=APPROVE_SCOPE),
    Endpoint(
        "GET",
        "/v1/approvals",
        rest.list_approvals,
        shapes.ApprovalPage,
        query=shapes.Paging,
        scope=APPROVE_SCOPE,
    ),
    Endpoint("DELETE", "/v1/users/{user:path}", rest.forget_user, shapes.Erased),
    Endpoint("DELETE", "/v1/sessions/{session:path}", rest.forget_session, shapes.Erased, query=shapes.Whose),
    Endpoint("GET", "/metrics", rest.read_metrics, scope=METRICS_SCOPE, media=("text/plain",)),
    Endpoint("GET", "/health", rest.health, shapes.Health, scope=None),
    Endpoint("GET", "/ready", rest.readiness, shapes.Readiness, scope=None),
]


def openapi_document(config: TeamConfig, url: str) -> dict[str, Any]:
    used: list[type[BaseModel]] = [shapes.Error]
    used += [shape for endpoint in ENDPOINTS for shape in (endpoint.body, endpoint.answer) if shape]
    _, schemas = models_json_schema([(shape, "validation") for shape in used], ref_template=_SCHEMAS)
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in ENDPOINTS:
        operation = _operation(endpoint)
        if endpoint.scope and config.serve.authentication:
            operation["security"] = [{"token": [endpoint.scope]}]
        paths.setdefault(endpoint.path.replace(":path", ""), {})[endpoint.method.lower()] = operation
    token = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
    return {
        "openapi": "3.1.0",
        "info": {"title": config.name, "description": describe(config), "version": version("retinue")},
        "servers": [{"url": url}],
        "paths": paths,
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"token": token}},
    }


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    answer = {
        "description": "Success",
        "content": {kind: _holding(endpoint.answer) for kind in endpoint.media},
    }
    error = {
        "description": "Why not. 429 and 503 carry Retry-After.",
        "content": {JSON: _holding(shapes.Error)},
    }
    operation = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.handler.__doc__,
        "parameters": _parameters(endpoint),
        "responses": {str(status): answer for status in endpoint.statuses} | {"default": error},
    }
    return operation | (
        {"requestBody": {"content": {JSON: _holding(endpoint.body)}}} if endpoint.body else {}
    )


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    text = {"type": "string"}
    in_query = endpoint.query.model_json_schema()["properties"] if endpoint.query else {}
    return [
        *(
            {"name": name, "in": "path", "required": True, "schema": text}
            for name in re.findall(r"{(\w+)", endpoint.path)
        ),
        *({"name": name, "in": "query", "schema": schema} for name, schema in in_query.items()),
        *([{"name": endpoint.header, "in": "header", "schema": text}] if endpoint.header else []),
        *([{"name": USER_HEADER, "in": "header", "schema": text}] if endpoint.scope == RUN_SCOPE else []),
    ]


def _holding(shape: type[BaseModel] | None) -> dict[str, Any]:
    return {"schema": {"$ref": _SCHEMAS.format(model=shape.__name__)} if shape else {}}
