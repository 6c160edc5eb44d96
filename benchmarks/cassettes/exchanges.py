"""Finds the exchanges with chat completions, Responses and Messages APIs in a folder of VCR cassettes."""

import gzip
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

import yaml

APIS = {"/chat/completions": "chat", "/responses": "responses", "/v1/messages": "anthropic"}


@dataclass
class Exchange:
    cassette: str
    host: str
    api: str
    request: dict
    status: int
    body: str

    @property
    def is_stream(self):
        return not self.body.lstrip().startswith(("{", "["))

    @property
    def events(self):
        data = (line[5:].strip() for line in self.body.split("\n") if line.startswith("data:"))
        return [json.loads(event) for event in data if event != "[DONE]"]


class Loader(yaml.CSafeLoader):
    """Skips the Python objects that a few cassettes hold."""


Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)


def read_exchanges(folder):
    for path in sorted(folder.rglob("*.yaml")):
        data = path.read_bytes()
        if not any(route.encode() in data for route in APIS):
            continue
        cassette = yaml.load(data, Loader)
        for recorded in cassette.get("interactions", ()) if isinstance(cassette, dict) else ():
            request, response = recorded["request"], recorded["response"]
            address = urlsplit(request.get("uri", ""))
            api = next((api for route, api in APIS.items() if address.path.endswith(route)), None)
            if api and "parsed_body" in request:
                name, status = str(path.relative_to(folder)), response["status"]["code"]
                yield Exchange(name, address.hostname, api, request["parsed_body"], status, _body(response))


def _body(response):
    if "parsed_body" in response:
        return json.dumps(response["parsed_body"], default=str)
    body = response["body"]["string"]
    if isinstance(body, bytes):
        body = (gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body).decode()
    return body
