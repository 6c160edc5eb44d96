import json
from pathlib import Path

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from retinue.testing import call
from tests.support.registry import notes, offered, results, scout_team

PET = {
    "type": "object",
    "required": ["id", "name"],
    "properties": {
        "id": {"type": "integer", "readOnly": True},
        "name": {"type": "string", "nullable": True},
        "age": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
        "mother": {"$ref": "#/components/schemas/Pet"},
    },
}


def body(media_type, schema):
    return {"requestBody": {"content": {media_type: {"schema": schema}}}}


def document():
    lookup = [
        {"name": "tag", "in": "query", "schema": {"type": "array"}},
        {"name": "full", "in": "query", "schema": {"type": "boolean"}},
        {"name": "X-Shop", "in": "header", "schema": {"type": "string"}},
    ]
    pet = {"$ref": "#/components/schemas/Pet"}
    return {
        "openapi": "3.0.3",
        "servers": [{"url": "/{version}", "variables": {"version": {"default": "v1"}}}],
        "components": {"schemas": {"Pet": PET}, "parameters": {"Key": {"name": "key", "in": "path"}}},
        "paths": {
            "/pets/{key}": {
                "parameters": [{"$ref": "#/components/parameters/Key"}],
                "get": {"operationId": "getPet", "summary": "Look up a pet.", "parameters": lookup},
            },
            "/pets": {
                "post": body("application/json", pet),
                "put": body("application/x-www-form-urlencoded", pet),
                "patch": body("application/json", {"type": "array"}),
            },
            "/photos": {"post": {"parameters": [{"name": "size", "in": "body"}]}},
        },
    }


@pytest.fixture
async def shop():
    async def answer(request):
        if request.path == "/openapi.json":
            return web.json_response(server.document)
        server.headers = request.headers
        text = f"{request.method} {request.raw_path} {await request.text()}".strip()
        return web.Response(text=text, status=404 if "absent" in request.path else 200)

    app = web.Application()
    app.router.add_route("*", "/{rest:.*}", answer)
    async with TestServer(app) as server:
        server.document = document()
        server.settings = {"url": str(server.make_url("/openapi.json"))}
        yield server


def team_with(settings, *replies):
    return scout_team(
        *replies, agent={"tools": ["shop"], "oauth_scopes": ["shop:use"]}, openapi={"shop": settings}
    )


@pytest.mark.parametrize(
    ("made", "sent"),
    [
        (call("getPet", key=7, tag=["a", "b&c"], full=True), "GET /v1/pets/7?tag=a&tag=b%26c&full=true"),
        (call("getPet", key="../x?y#z"), "GET /v1/pets/..%2Fx%3Fy%23z"),
        (call("getPet", key=".."), "Error: '..' cannot be the value"),
        (call("getPet", key=1, colour=2), "Error: There is no argument 'colour'"),
        (call("getPet", key="absent"), "Error: The service answered 404"),
        (call("post_pets", name=None, age=1), 'POST /v1/pets {"name": null, "age": 1}'),
        (call("post_pets", name="Rex", age=0), "Error: Invalid arguments: age"),
        (call("put_pets", name="Rex & co"), "PUT /v1/pets name=Rex+%26+co"),
        (call("patch_pets", body=[1]), "PATCH /v1/pets [1]"),
    ],
)
async def test_a_call_becomes_a_request(shop, made, sent):
    [result] = results(await team_with(shop.settings, made, "ok")[0].run("go"))
    assert result.startswith(sent)


async def test_headers_and_the_agents_token_are_sent(shop):
    team, _ = team_with(shop.settings, call("getPet", key=1, **{"X-Shop": "north"}), "ok")
    await team.run("go")
    claims = jwt.decode(shop.headers["Authorization"].split()[1], options={"verify_signature": False})
    assert (claims["sub"], claims["aud"], shop.headers["X-Shop"]) == (
        "scout",
        str(shop.make_url("/v1")),
        "north",
    )


async def test_an_operation_that_is_deployed_during_the_run_is_found(shop):
    def deploy(request):
        shop.document["paths"]["/vets"] = {"get": {"summary": "Find a veterinarian."}}
        return call("search_tools", query="veterinarian")

    settings = shop.settings | {"interval": 1e-9, "oauth_scopes": []}
    team, _ = scout_team(
        call("search_tools", query="pet"), deploy, call("get_vets"), "ok", openapi={"s": settings}
    )
    assert results(await team.run("go"))[1:] == [
        "You can now call:\n- get_vets: Find a veterinarian.",
        "GET /v1/vets",
    ]


async def test_a_yaml_file_is_read_again_when_it_changes(shop):
    file = Path("api.yaml")
    file.write_text(
        "openapi: 3.1.0\npaths:\n  /a:\n    get:\n      responses: {200: {}}\n", encoding="utf-8-sig"
    )

    def edit(request):
        file.write_text("openapi: 3.1.0\npaths:\n  /other:\n    get: {}\n")
        return call("get_other")

    team, model = team_with({"file": file, "base_url": str(shop.make_url("/"))}, edit, "ok")
    assert results(await team.run("go")) == ["GET /other"]
    assert "get_a" in offered(model.requests[0])


async def test_an_operation_that_cannot_be_called_is_reported(shop):
    [note] = await notes(team_with(shop.settings, "ok")[0])
    assert "POST /photos is left out: the parameter 'size' is in 'body'" in note


async def test_a_document_cannot_send_calls_to_another_host(shop, model_server):
    shop.document["servers"] = [{"url": model_server.url}]
    assert f"write `base_url: {model_server.url}`" in (await notes(team_with(shop.settings, "ok")[0]))[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"swagger": "2.0"}', "Swagger 2"),
        ('{"a": nope', "line 1"),
        ("a: [", "YAML"),
        ('{"openapi": "3.0.0", "paths": [1]}', "shape"),
        (json.dumps(document()), "Give `base_url`"),
        ("[" * 201, "nested more than 200"),
        ("\n".join(f"l{n}: &l{n} [{f'*l{n - 1}, ' * 10 if n else 0}]" for n in range(7)), "aliases"),
    ],
    ids=lambda value: value[:15],
)
async def test_a_broken_document_is_reported_with_its_file(text, cause):
    Path("api.json").write_text(text)
    [note] = await notes(team_with({"file": "api.json"}, "ok")[0])
    assert "api.json" in note
    assert cause in note
