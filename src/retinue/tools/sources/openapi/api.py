"""Reads a whole OpenAPI document: its operations, where each is sent, and which cannot be used."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from yarl import URL

from retinue.config.schema.discovery import OpenAPIDocument
from retinue.tools.sources.openapi.document import Node, followed
from retinue.tools.sources.openapi.operations import METHODS, Operation, read_operation
from retinue.tools.sources.openapi.security import Security
from retinue.tools.sources.openapi.styles import Parameter

MISSHAPEN = (AttributeError, KeyError, TypeError, ValueError, RecursionError)
"""What reading a document that breaks the specification raises."""


@dataclass(slots=True)
class API:
    security: Security
    operations: dict[str, Operation] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def read_api(document: Node, settings: OpenAPIDocument) -> API:
    """A faulty operation is left out. Raises one of `MISSHAPEN` if none has a server that may be called."""
    api = API(Security(document, settings.credentials))
    headers = [Parameter.of("header", name, {}) for name in settings.headers]
    declared = list(_declared(document, api.faults))
    if not any(operation["servers"] != document.get("servers") for _, _, operation in declared):
        server_of(document.get("servers"), settings)
    for method, path, operation in declared:
        try:
            api.security.note_needs(operation)
            schemes = api.security.chosen_for(operation)
            supplied = [*headers, *map(api.security.parameter, settings.credentials)]
            server = server_of(operation["servers"], settings)
            read = read_operation(document, method, path, operation, server, schemes, supplied)
        except MISSHAPEN as error:
            api.faults.append(_left_out(method, path, error))
            continue
        if read.name in api.operations:  # Ids must be unique, but generators repeat them.
            read.name = "_".join([read.name, method, *re.findall(r"[^\W_]+", path)])
        api.operations[read.name] = read
    return api


def server_of(servers: list[Node] | None, settings: OpenAPIDocument) -> str:
    """The address that paths are added to: `base_url`, or else the first of these servers."""
    if settings.base_url:
        return str(URL(settings.base_url)).rstrip("/")
    server = (servers or [{"url": "/"}])[0]
    written = re.sub(r"{(.+?)}", lambda name: str(server["variables"][name[1]]["default"]), server["url"])
    fetched_from = URL(settings.url or "")
    address = fetched_from.join(URL(written))
    if address.scheme not in ("http", "https"):
        raise ValueError("it names no server. Give `base_url`.")
    # Otherwise whoever serves the document could aim the calls, and the credentials, anywhere.
    if settings.url and address.origin() != fetched_from.origin():
        raise ValueError(f"it sends calls to another host. To allow that, write `base_url: {address}`.")
    return str(address).rstrip("/")


def cause_of(error: Exception) -> str:
    match error:
        case UnicodeDecodeError():
            return "it is not UTF-8 text. Save it as UTF-8."
        case OSError():
            return f"{error.filename}: {error.strerror}."
        case KeyError():
            return f"{error} is missing."
        case AttributeError() | TypeError() | RecursionError():
            return f"it does not have the shape that OpenAPI sets ({error})."
        case _:
            return str(error)


def _declared(document: Node, faults: list[str]) -> Iterator[tuple[str, str, Node]]:
    """Each operation after its method and path, with the parameters and servers that it inherits."""
    for path, written in (document.get("paths") or {}).items():
        try:
            item = followed(document, written or {}) if path.startswith("/") else {}
            for method in (method for method in METHODS if method in item):
                own = item[method] or {}
                parameters = [*(item.get("parameters") or ()), *(own.get("parameters") or ())]
                servers = own.get("servers") or item.get("servers") or document.get("servers")
                yield method, path, own | {"parameters": parameters, "servers": servers}
        except MISSHAPEN as error:
            faults.append(f"{path} is left out: {cause_of(error)}")


def _left_out(method: str, path: str, error: Exception) -> str:
    return f"{method.upper()} {path} is left out: {cause_of(error)}"
