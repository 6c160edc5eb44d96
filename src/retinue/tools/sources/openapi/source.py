"""An OpenAPI document, in a file or at an address, as a source of tools."""

import asyncio
import base64
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import url2pathname

from multidict import CIMultiDict
from yarl import URL

from retinue.config.schema.discovery import OpenAPIDocument
from retinue.errors import Refusal, RetinueError, ToolError
from retinue.tools.base import Content, Context, Entry, Tool
from retinue.tools.http import Answer, Unauthorized, send
from retinue.tools.sources.base import BadCall
from retinue.tools.sources.credentials import Authenticator, Credentials
from retinue.tools.sources.openapi.api import API, MISSHAPEN, cause_of, read_api
from retinue.tools.sources.openapi.document import MAX_DOCUMENT_BYTES, read_document
from retinue.tools.sources.openapi.operations import Operation
from retinue.tools.sources.openapi.styles import Parameter, essence, is_json
from retinue.tools.sources.remote import RemoteSource

SECONDS_TO_FETCH = 30

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ALWAYS_SHOWN = ("Location", "Link")
"""Where a new thing is, and where the next page is."""
_NEVER_SHOWN = re.compile(r"access-control-|set-cookie|content-type|authorization")


class OpenAPISource(RemoteSource):
    api: API

    def __init__(self, name: str, settings: OpenAPIDocument, authenticator: Authenticator) -> None:
        super().__init__(name, settings, authenticator)
        self._document = settings
        self._digests: dict[URL, int] = {}
        """For each file that `api` was read from, a hash of its text."""
        self._file_stamp: tuple[int, int] | None = None

    async def refresh(self, context: Context) -> None:
        if file := self._document.file:
            with suppress(OSError):
                status = file.stat()
                if (stamp := (status.st_ctime_ns, status.st_size)) != self._file_stamp:
                    self._file_stamp = stamp
                    self.mark_stale()
        await super().refresh(context)

    def tool(self, name: str) -> Tool:
        return replace(super().tool(name), idempotent=self.entries[name].read_only)

    async def _list(self, context: Context) -> tuple[dict[str, Entry], list[str]]:
        file = self._document.file
        place = f"The OpenAPI document '{self.name}'" + (f" ({file})" if file else "")
        try:
            await self._read_if_changed(context)
        except (RetinueError, OSError, *MISSHAPEN) as error:
            raise ToolError(f"{place} cannot be used: {cause_of(error)}") from None
        entries = {
            name: Entry(name, each.description, each.schema, self.scopes, read_only=each.is_read_only)
            for name, each in self.api.operations.items()
        }
        return entries, [f"{place}: {fault}" for fault in self.api.faults]

    async def _read_if_changed(self, context: Context) -> None:
        file, texts = self._document.file, {}
        load = _read_file if file else partial(self._fetch, context)

        async def read(address: URL) -> str:
            if address not in texts:
                texts[address] = await load(address)
            return texts[address]

        with suppress(RetinueError, OSError):  # A file that has gone may no longer be needed.
            if self._digests and self._digests == {each: hash(await read(each)) for each in self._digests}:
                return
        address = URL(file.absolute().as_uri() if file else str(self._document.url))
        document = await read_document(address, read)
        self.api = await asyncio.to_thread(read_api, document, self._document)
        self._digests = {each: hash(text) for each, text in texts.items()}

    async def _fetch(self, context: Context, url: URL) -> str:
        base_url = self._document.base_url or str(url.origin())
        credentials = Credentials()
        # The credentials are the service's. A document that is kept elsewhere is fetched without them.
        if URL(base_url).origin() == url.origin():
            with suppress(Refusal):  # Most documents are public, and this user may have nothing to show.
                found = await self.authenticator.credentials(context, base_url)
                if found.bearer:
                    await found.bearer()
                credentials = found
        try:
            answer = await _send(
                "GET",
                url,
                credentials,
                headers=credentials.headers,
                seconds=SECONDS_TO_FETCH,
                max_bytes=MAX_DOCUMENT_BYTES,
            )
        except Refusal:
            if context.user:  # The next user may be let in.
                self.mark_stale()
            raise
        return answer.text

    async def _call(self, name: str, arguments: dict[str, Any], context: Context) -> Content:
        operation, security = self.api.operations[name], self.api.security
        credentials = await self.authenticator.credentials(context, operation.server)
        keys = {each: security.value(each, credentials.keys[each]) for each in operation.schemes}
        credentials.secrets |= {value.rpartition(" ")[2] for value in keys.values()}
        own = [(security.parameter(each), value) for each, value in keys.items()]
        own += [(Parameter.of("header", key, {}), value) for key, value in credentials.headers.items()]
        request = operation.request(arguments, own)
        request.headers.setdefault("Idempotency-Key", quote(context.idempotency_key, safe=":/"))
        answer = await _send(
            operation.method,
            request.url,
            credentials,
            headers=request.headers,
            data=request.data,
            seconds=self._document.timeout,
        )
        return _content(answer, operation)


async def _send(method: str, url: URL, credentials: Credentials, **request: Any) -> Answer:
    """A successful answer, without the credentials if it quotes them."""
    try:
        answer = await send(method, url, bearer=credentials.bearer, secrets=credentials.spellings, **request)
    except Unauthorized as refusal:
        raise Refusal(f"{str(refusal).rstrip('.')}. {credentials.remedy}") from None
    if not answer.ok:
        failure = BadCall if 400 <= answer.status < 500 and answer.status not in (408, 429) else ToolError
        raise failure(f"The service answered {answer.status}: {answer.reason}")
    return replace(answer, headers={name: credentials.redact(text) for name, text in answer.headers.items()})


def _content(answer: Answer, operation: Operation) -> Content:
    """The answer for the model: its body, then the headers that the document declares for it."""
    headers = CIMultiDict(answer.headers)
    media_type = essence(headers.get("Content-Type", ""))
    names = {name.lower(): name for name in (*_ALWAYS_SHOWN, *operation.answer_headers)}
    shown = [
        f"{name}: {headers[name]}"
        for key, name in names.items()
        if name in headers and not _NEVER_SHOWN.match(key)
    ]
    if media_type in _PICTURES and answer.body:
        url = f"data:{media_type};base64,{base64.b64encode(answer.body).decode()}"
        text = "\n".join(["An image.", *shown])
        return [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]
    text = answer.text
    is_text = answer.charset or media_type.startswith("text/") or is_json(media_type)
    if not is_text and ("\0" in text or "\ufffd" in text):
        text = f"[{len(answer.body):,} bytes of {media_type or 'data'}, which cannot be shown as text]"
    return "\n".join([text or f"Done ({answer.status}).", *shown])


async def _read_file(address: URL) -> str:
    file = Path(url2pathname(address.raw_path))
    if file.stat().st_size > MAX_DOCUMENT_BYTES:
        raise ValueError(f"{file.name} is larger than {MAX_DOCUMENT_BYTES:,} bytes.")
    return await asyncio.to_thread(file.read_text, encoding="utf-8-sig")
