"""Takes a team's secrets out of text and events, however they are encoded."""

import base64
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from retinue.config.secrets import is_worth_redacting
from retinue.models.presets import PRESETS

REDACTED = "[secret]"


class Redactor:
    """Also knows the vendors' keys in the environment, which a model may use though no file names them."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: list[str] = []
        keys = (os.environ.get(preset.key_variable or "", "").strip() for preset in PRESETS.values())
        self.add([*secrets, *filter(is_worth_redacting, keys)])

    def add(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _forms_of(secret)}
        self._forms = sorted({*self._forms, *forms}, key=len, reverse=True)

    def finds_any(self, text: str) -> bool:
        return any(map(text.__contains__, self._forms))

    def text(self, text: str) -> str:
        """Text from outside, made fit for a prompt and the journal: no secrets, and valid Unicode."""
        if not text.isascii():
            text = text.encode(errors="replace").decode()
        for form in self._forms:
            text = text.replace(form, REDACTED)
        return text

    def value(self, value: Any) -> Any:
        """A copy of a JSON value in which every string, keys too, has passed `text`."""
        if isinstance(value, dict):
            return {self.value(key): self.value(entry) for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def _forms_of(secret: str) -> Iterator[str]:
    """As written, and as it stands in JSON, in an address, in hexadecimal and in Base64."""
    raw = secret.encode(errors="replace")
    in_json = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    yield from (secret, *in_json, *(json.dumps(form, ensure_ascii=False)[1:-1] for form in in_json))
    yield from (quote(raw), quote(raw, safe=""), quote_plus(raw), raw.hex(), raw.hex().upper())
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode()
        for shift in range(3):  # inside a longer text, the characters at its ends depend on its neighbours
            yield encode(bytes(shift) + raw).decode()[(shift * 4 + 2) // 3 : (shift + len(raw)) * 4 // 3]
