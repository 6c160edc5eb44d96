"""Reads an operation of an OpenAPI document as a tool, and a call to that tool as a request."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from multidict import CIMultiDict
from yarl import URL

from retinue.tools.schemas import checked_arguments
from retinue.tools.sources.base import BadCall
from retinue.tools.sources.openapi.bodies import Body
from retinue.tools.sources.openapi.document import Node, followed
from retinue.tools.sources.openapi.request_schema import for_model, request_schema
from retinue.tools.sources.openapi.styles import Parameter, is_json

METHODS = ("get", "put", "post", "delete", "patch", "head", "options")

_PLACEHOLDER = re.compile(r"{(.+?)}")
# The specification has the first three ignored as parameters; the others are the HTTP client's business.
_RESERVED_HEADERS = {"accept", "content-type", "authorization", "host", "content-length", "transfer-encoding"}


@dataclass(slots=True)
class Request:
    url: URL
    headers: CIMultiDict[str]
    data: bytes | None


@dataclass(slots=True)
class Operation:
    """Its parameters and its body's fields are one flat set of arguments."""

    name: str
    description: str
    method: str
    server: str
    path: str
    schemes: tuple[str, ...]
    """The security schemes whose credentials it is sent."""
    accept: str = ""
    answer_headers: tuple[str, ...] = ()
    schema: Node = field(default_factory=lambda: {"properties": {}, "required": []})
    parameters: dict[str, Parameter] = field(default_factory=dict)
    body: Body | None = None
    body_argument: str | None = None
    """The argument that is the whole body. Without one, each field of the body is an argument."""
    sends_empty_body: bool = False

    @property
    def is_read_only(self) -> bool:
        return self.method in ("GET", "HEAD")

    def request(self, arguments: dict[str, Any], own: Iterable[tuple[Parameter, str]] = ()) -> Request:
        """`own` are the team's credentials and headers, which no argument can replace."""
        known = self.schema["properties"].keys() | self.parameters.keys()
        if (unknown := arguments.keys() - known) and "additionalProperties" not in self.schema:
            names = ", ".join(self.schema["properties"]) or "none"
            raise BadCall(f"There is no argument '{min(unknown)}'. They are: {names}.")
        given = [
            (self.parameters[name], value) for name, value in arguments.items() if name in self.parameters
        ]
        values = {_identity(each.place, each.name): (each, value) for each, value in (*given, *own)}.values()
        headers = CIMultiDict({"Accept": self.accept} if self.accept else {})
        data = None
        if self.body and (content := self._body_of(arguments)):
            data, headers["Content-Type"] = self.body.encode(content[0])
        headers.update({each.name: each.text(value) for each, value in _in("header", values)})
        if cookies := [*headers.getall("Cookie", ()), *_joined(_in("cookie", values))]:
            headers["Cookie"] = "; ".join(cookies)
        for name, text in headers.items():
            if re.search(r"[\0-\x08\n-\x1f\x7f]", text):
                raise BadCall(f"The header {name} cannot hold a line break or a control character.")
        template, _, fixed_query = self.path.partition("#")[0].partition("?")
        texts = {each.name: each.text(value) for each, value in _in("path", values)}
        query = "&".join(filter(None, [_filled(fixed_query, texts), *_joined(_in("query", values))]))
        path = _filled(template, texts)
        return Request(URL(f"{self.server}{path}{query and '?'}{query}", encoded=True), headers, data)

    def _body_of(self, arguments: dict[str, Any]) -> list[Any]:
        """The body's value alone in a list, or an empty list if none is sent."""
        if self.body_argument in arguments:
            return [arguments[self.body_argument]]
        fields = {name: value for name, value in arguments.items() if name not in self.parameters}
        return [fields] if fields or self.sends_empty_body else []

    def add_parameter(self, declared: Node, document: Node, supplied: Collection[tuple[str, str]]) -> None:
        place, name = declared["in"], str(declared["name"])
        parameter = Parameter.of(place, name, declared)
        if place == "header" and name.lower() in _RESERVED_HEADERS:
            return
        argument = self._free_name(name, place)
        self.parameters[argument] = parameter
        if _identity(place, name) not in supplied:
            holder = declared["content"][parameter.media_type] or {} if parameter.media_type else declared
            schema = for_model(request_schema(holder.get("schema") or {}, document))
            notes = {
                key: declared[key] for key in ("description", "example", "deprecated") if declared.get(key)
            }
            self._add(argument, schema | notes, place == "path" or declared.get("required", False))

    def add_body(self, declared: Node, document: Node) -> None:
        self.body = Body.of(declared["content"], document)
        schema = self.body.argument
        fields, required = schema.get("properties", {}), schema.get("required", [])
        is_closed = schema.get("additionalProperties") is False
        is_flat = (fields or is_closed) and not schema.keys() & {"allOf", "anyOf", "oneOf"}
        may_be_empty = (
            not required and schema.get("type", "object") == "object" and self.body.format == "json"
        )
        self.sends_empty_body = declared.get("required") or (may_be_empty and not self.is_read_only)
        if not is_flat or fields.keys() & self.parameters.keys():
            self.body_argument = self._free_name("body", "body")
            notes = {"description": declared["description"]} if declared.get("description") else {}
            self._add(self.body_argument, notes | schema, declared.get("required", False))
            return
        # Many documents never say whether a body is required, so only an explicit `false` frees its fields.
        is_optional = declared.get("required") is False
        for name in dict.fromkeys([*fields, *required]):
            self._add(name, fields.get(name, {}), name in required and not is_optional)
        if is_optional and required:
            self.schema["dependentRequired"] = dict.fromkeys(fields, required)
        if schema.get("additionalProperties", False) is not False:
            self.schema["additionalProperties"] = schema["additionalProperties"]

    def add_answers(self, responses: Node, document: Node) -> None:
        successes = [
            followed(document, response or {})
            for status, response in responses.items()
            if status.startswith("2")
        ]
        offered = dict.fromkeys(kind for response in successes for kind in response.get("content") or ())
        self.accept = "application/json" if "application/json" in offered else ""
        self.accept = self.accept or next(filter(is_json, offered), ", ".join(offered))
        self.answer_headers = tuple(name for response in successes for name in response.get("headers") or ())

    def _free_name(self, name: str, place: str) -> str:
        return self._free_name(f"{place}_{name}", place) if name in self.parameters else name

    def _add(self, argument: str, schema: Any, is_required: bool) -> None:
        self.schema["properties"][argument] = schema
        if is_required:
            self.schema["required"].append(argument)


def read_operation(
    document: Node,
    method: str,
    path: str,
    declared: Node,
    server: str,
    schemes: tuple[str, ...],
    supplied: Iterable[Parameter],
) -> Operation:
    """`declared` includes its path's parameters. Those that the team has `supplied` are not offered."""
    name = declared.get("operationId") or "_".join([method, *re.findall(r"[^\W_]+", path)])
    texts = dict.fromkeys(str(declared[key]) for key in ("summary", "description") if declared.get(key))
    description = ("Deprecated. " if declared.get("deprecated") else "") + "\n".join(texts)
    operation = Operation(
        str(name), description or f"{method.upper()} {path}", method.upper(), server, path, schemes
    )
    parameters = [followed(document, each) for each in declared["parameters"]]
    hidden = {_identity(each.place, each.name) for each in supplied}
    for parameter in {_identity(each["in"], str(each["name"])): each for each in parameters}.values():
        operation.add_parameter(parameter, document, hidden)
    in_path = {each.name for each in operation.parameters.values() if each.place == "path"}
    if unfilled := set(_PLACEHOLDER.findall(path)) - in_path:
        raise ValueError(f"its path has {{{min(unfilled)}}}, but it has no such parameter")
    if (body := followed(document, declared.get("requestBody") or {})).get("content"):
        operation.add_body(body, document)
    operation.add_answers(declared.get("responses") or {}, document)
    operation.schema = checked_arguments(operation.schema)
    return operation


def _identity(place: str, name: str) -> tuple[str, str]:
    return place, name.lower() if place == "header" else name


def _in(place: str, values: Iterable[tuple[Parameter, Any]]) -> list[tuple[Parameter, Any]]:
    return [(each, value) for each, value in values if each.place == place and value is not None]


def _joined(values: Iterable[tuple[Parameter, Any]]) -> list[str]:
    return ["=".join(pair) for each, value in values for pair in each.pairs(value)]


def _filled(template: str, texts: dict[str, str]) -> str:
    """The path with its parameters, which are already escaped. None of them can change its shape."""
    segments = []
    for segment in template.split("/"):
        pieces = _PLACEHOLDER.split(segment)
        pieces[::2] = [quote(fixed, safe="%:,@=;$()'*!+&") for fixed in pieces[::2]]
        names, pieces[1::2] = pieces[1::2], [texts.get(name, "") for name in pieces[1::2]]
        segments.append("".join(pieces))
        if names and segments[-1] in ("", ".", ".."):
            raise BadCall(f"'{segments[-1]}' cannot be the value of {names[0]}, which is part of a path.")
    return "/".join(segments)
