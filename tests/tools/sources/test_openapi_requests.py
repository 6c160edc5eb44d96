"""What the specification says that a request and an answer look like, seen from a server."""

import base64
import json
from email import message_from_bytes
from pathlib import Path
from urllib.parse import parse_qsl, unquote

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue.testing import call
from retinue.tools.sources.openapi import source
from retinue.tools.sources.openapi.document import parse
from retinue.tools.sources.openapi.styles import Parameter
from retinue.tools.sources.track_record import FAILURES_BEFORE_REST
from tests.support.registry import notes, results, scout_team

FORM = "application/x-www-form-urlencoded"
TEXT = {"type": "string"}
COLOURS, RGB = ["blue", "black"], {"R": 100, "G": 200}


class Service:
    def __init__(self):
        self.request, self.body, self.reply = None, b"", {"text": "fine"}

    async def answer(self, request):
        self.request, self.body = request, await request.read()
        return web.Response(**self.reply)

    def team(self, operation, *replies, path="/a", keys=None, **more):
        paths = {path: {"post": {"operationId": "op", **operation}}}
        document = {"openapi": "3.0.3", "servers": [{"url": self.url}], "paths": paths, **more}
        Path("api.json").write_text(json.dumps(document))
        api = {"file": "api.json", "oauth_scopes": [], **(keys or {})}
        return scout_team(*replies, "ok", agent={"tools": ["api"], "discover": False}, openapi={"api": api})

    async def call(self, operation, arguments, **more):
        team, model = self.team(operation, call("op", **arguments), **more)
        [result] = results(await team.run("go"))
        self.offered = model.requests[0].tools[0].parameters
        return result


@pytest.fixture
async def service():
    service, app = Service(), web.Application()
    app.router.add_route("*", "/{rest:.*}", service.answer)
    async with TestServer(app) as server:
        service.url = str(server.make_url("/"))
        yield service


def body(media_type, schema, **more):
    return {"requestBody": {"content": {media_type: {"schema": schema, **more}}}}


def fields(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("place", "style", "explode", "of_list", "of_object"),
    [
        ("path", "simple", False, "blue,black", "R,100,G,200"),
        ("path", "simple", True, "blue,black", "R=100,G=200"),
        ("path", "label", False, ".blue,black", ".R,100,G,200"),
        ("path", "label", True, ".blue.black", ".R=100.G=200"),
        ("path", "matrix", False, ";c=blue,black", ";c=R,100,G,200"),
        ("path", "matrix", True, ";c=blue;c=black", ";R=100;G=200"),
        ("query", "form", False, "c=blue,black", "c=R,100,G,200"),
        ("query", "form", True, "c=blue&c=black", "R=100&G=200"),
        ("query", "spaceDelimited", False, "c=blue%20black", "c=R%20100%20G%20200"),
        ("query", "pipeDelimited", False, "c=blue%7Cblack", "c=R%7C100%7CG%7C200"),
        ("query", "deepObject", True, "c%5B0%5D=blue&c%5B1%5D=black", "c%5BR%5D=100&c%5BG%5D=200"),
    ],
)
def test_each_style(place, style, explode, of_list, of_object):
    parameter = Parameter.of(place, "c", {"style": style, "explode": explode})
    written = [
        parameter.text(value) if place == "path" else "&".join(map("=".join, parameter.pairs(value)))
        for value in (COLOURS, RGB)
    ]
    assert written == [of_list, of_object]


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.lists(st.text(), min_size=1))
def test_any_text_arrives_as_it_was_given(items):
    query = "&".join(map("=".join, Parameter.of("query", "q", {}).pairs(items)))
    assert parse_qsl(query, keep_blank_values=True) == [("q", item) for item in items]
    assert list(map(unquote, Parameter.of("path", "p", {}).text(items).split(","))) == items


async def test_parameters_in_every_place(service):
    parameters = [
        {"name": "id", "in": "path"},
        {"name": "id", "in": "query"},
        {"name": "where", "in": "query", "content": {"application/json": {"schema": {"type": "object"}}}},
        {"name": "to", "in": "query", "allowReserved": True},
        {"name": "X-Tags", "in": "header"},
        {"name": "theme", "in": "cookie"},
    ]
    arguments = {
        "id": 7.0,
        "query_id": 8,
        "where": {"a": 1},
        "to": "a/b&c",
        "X-Tags": COLOURS,
        "theme": "a;b",
    }
    await service.call({"parameters": parameters}, arguments, path="/a/{id}.json")
    assert service.request.raw_path == "/a/7.json?id=8&where=%7B%22a%22%3A1%7D&to=a/b%26c"
    assert (service.request.headers["X-Tags"], service.request.cookies) == ("blue,black", {"theme": "a%3Bb"})
    assert "line break" in await service.call({"parameters": parameters[4:]}, {"X-Tags": "a\r\nb: c"})


async def test_a_form_follows_its_encodings(service):
    encoding = {"items": {"style": "deepObject"}, "tags": {"explode": False}}
    arguments = {"items": [{"price": "p", "tax": True}], "tags": COLOURS, "urls": COLOURS, "note": RGB}
    await service.call(body(FORM, fields(**dict.fromkeys(arguments, True)), encoding=encoding), arguments)
    assert parse_qsl(service.body.decode()) == [
        ("items[0][price]", "p"),
        ("items[0][tax]", "true"),
        ("tags", "blue,black"),
        ("urls", "blue"),
        ("urls", "black"),
        ("note", '{"R":100,"G":200}'),
    ]


async def test_multipart_holds_text_json_and_files(service):
    schema = fields(title=TEXT, about={"type": "object"}, logo={"type": "string", "format": "binary"})
    arguments = {"title": "Zoë", "about": RGB, "logo": "data:image/png;name=a.png;base64,AAH/"}
    await service.call(body("multipart/form-data", schema), arguments)
    head = f"Content-Type: {service.request.headers['Content-Type']}\r\n\r\n".encode()
    parts = message_from_bytes(head + service.body).get_payload()
    assert [
        (part.get_content_type(), part.get_filename(), part.get_payload(decode=True)) for part in parts
    ] == [
        ("text/plain", None, "Zoë".encode()),
        ("application/json", None, b'{"R":100,"G":200}'),
        ("image/png", "a.png", b"\0\1\xff"),
    ]


PET = fields(
    id={"xml": {"attribute": True}}, tags={"items": {"xml": {"name": "tag"}}, "xml": {"wrapped": True}}
)


@pytest.mark.parametrize(
    ("media_type", "schema", "arguments", "sent"),
    [
        ("application/merge-patch+json", fields(a=True), {"a": None}, b'{"a": null}'),
        ("application/x-ndjson", {"type": "array"}, {"body": [1, {}]}, b"1\n{}\n"),
        ("text/markdown", TEXT, {"body": "# é"}, "# é".encode()),
        ("image/png", {}, {"body": "data:;base64,AAH/"}, b"\0\1\xff"),
        (
            "application/xml",
            PET,
            {"id": 1, "tags": ["<"]},
            b'<root id="1"><tags><tag>&lt;</tag></tags></root>',
        ),
    ],
)
async def test_other_bodies(service, media_type, schema, arguments, sent):
    await service.call(body(media_type, schema), arguments)
    assert (service.request.content_type, service.body) == (media_type, sent)


async def test_what_only_an_answer_has_is_not_asked_for(service):
    rota = {"allOf": [fields(id={"readOnly": True}, name=TEXT), {"required": ["id", "name"]}]}
    await service.call(body("application/json", fields(rota=rota)), {"rota": {"name": "Nights"}})
    assert json.loads(service.body) == {"rota": {"name": "Nights"}}
    assert '"id"' not in json.dumps(service.offered)


async def test_a_discriminator_tells_the_model_its_values(service):
    options = [{"$ref": f"#/components/schemas/{name}"} for name in ("Cat", "Dog")]
    schema = {"oneOf": options, "discriminator": {"propertyName": "kind", "mapping": {"dog": "Dog"}}}
    components = {"schemas": {"Cat": fields(), "Dog": fields()}}
    await service.call(body("application/json", schema), {"body": {"kind": "dog"}}, components=components)
    offered = service.offered["properties"]["body"]["anyOf"]
    assert [option["properties"]["kind"]["enum"] for option in offered] == [["Cat"], ["dog"]]


@pytest.mark.parametrize(
    ("scheme", "path", "header"),
    [
        ({"type": "apiKey", "in": "query", "name": "key"}, "/a?key=ann%3Aopen-sesame", None),
        ({"type": "http", "scheme": "Basic"}, "/a", f"Basic {base64.b64encode(b'ann:open-sesame').decode()}"),
        ({"type": "oauth2", "flows": {}}, "/a", "Bearer ann:open-sesame"),
    ],
)
async def test_credentials_go_where_their_scheme_says_and_only_where_asked(service, scheme, path, header):
    more = {
        "components": {"securitySchemes": {"s": scheme}},
        "keys": {"credentials": {"s": "ann:open-sesame"}},
    }
    await service.call({}, {}, security=[{"s": []}], **more)
    assert (service.request.raw_path, service.request.headers.get("Authorization")) == (path, header)
    await service.call({"security": []}, {}, security=[{"s": []}], **more)
    assert (service.request.raw_path, service.request.headers.get("Authorization")) == ("/a", None)


async def test_an_operation_has_its_own_server_unless_there_is_a_base_url(service):
    operation = {"servers": [{"url": f"{service.url}uploads"}]}
    await service.call(operation, {})
    assert service.request.path == "/uploads/a"
    await service.call(operation, {}, keys={"base_url": f"{service.url}test"})
    assert service.request.path == "/test/a"


async def test_answers_with_headers_pictures_and_other_bytes(service):
    operation = {"responses": {"201": {"headers": {"X-Next": {}}, "content": {"text/csv": {}}}}}
    service.reply = {"status": 201, "headers": {"Location": "/a/7", "X-Next": "b", "X-Other": "c"}}
    assert await service.call(operation, {}) == "Done (201).\nLocation: /a/7\nX-Next: b"
    assert service.request.headers["Accept"] == "text/csv"
    service.reply = {"body": b"hi", "content_type": "image/png"}
    assert (await service.call({}, {}))[1]["image_url"]["url"] == "data:image/png;base64,aGk="
    service.reply = {"body": b"%PDF\xff\0", "content_type": "application/pdf"}
    assert "6 bytes of application/pdf" in await service.call({}, {})


async def test_the_details_of_an_error_reach_the_model(service):
    error = {"message": "Validation Failed", "errors": [{"field": "milestone"}]}
    service.reply = {"status": 422, "text": json.dumps(error)}
    assert "milestone" in await service.call({}, {})


@pytest.mark.parametrize(("status", "stays_in_use"), [(404, True), (503, False)])
async def test_wrong_calls_do_not_take_a_tool_from_everyone(service, status, stays_in_use):
    service.reply = {"status": status}
    for _ in range(FAILURES_BEFORE_REST):
        await service.call({}, {})
    assert (f"answered {status}" in await service.call({}, {})) == stays_in_use


async def test_references_reach_files_beside_the_document_and_no_others(service):
    Path("parts").mkdir()
    Path("parts/id.yaml").write_text("name: id\nin: query\nschema: {$ref: 'types.yaml#/Id'}")
    Path("parts/types.yaml").write_text("Id: {type: integer}")
    await service.call({"parameters": [{"$ref": "parts/id.yaml"}]}, {"id": 1})
    assert service.offered["properties"] == {"id": {"type": "integer"}}
    [note] = await notes(service.team({"parameters": [{"$ref": "../id.yaml"}]})[0])
    assert "../id.yaml is neither in the document nor in a file beside it" in note


async def test_a_document_past_the_limit_is_refused(service):
    team, _ = service.team({})
    with Path("api.json").open("ab") as file:
        file.truncate(source.MAX_DOCUMENT_BYTES + 1)
    assert "larger than 64,000,000 bytes" in (await notes(team))[0]


def test_yaml_is_read_as_version_1_2():
    text = "200: [no, 2024-01-31, 010, 1e3, ~, True, '7']\nb: &b {x: 1}\nc: {<<: *b, y: =}"
    values = ["no", "2024-01-31", "010", 1000.0, None, True, "7"]
    assert parse(text) == {"200": values, "b": {"x": 1}, "c": {"x": 1, "y": "="}}
    large = {"enum": [f"c{number}" for number in range(60_000)]}
    assert parse(yaml.dump(large, Dumper=yaml.CSafeDumper)) == large
