"""Puts a team's credentials where a document's security schemes want them."""

import base64
from collections.abc import Mapping
from typing import Any

from yarl import URL

from retinue.auth.provider import Provider
from retinue.config.faults import suggest
from retinue.tools.sources.openapi.document import Node, followed
from retinue.tools.sources.openapi.styles import Parameter


class Security:
    def __init__(self, document: Node, given: Mapping[str, str]) -> None:
        """`given` is the source's `credentials`. Raises `ValueError` if one of them cannot be sent."""
        declared = (document.get("components") or {}).get("securitySchemes") or {}
        self.schemes = {name: followed(document, scheme) for name, scheme in declared.items()}
        self._default = document.get("security")
        self._given = list(given)
        self._needed: dict[str, dict[str, None]] = {}
        for name in given:
            if name not in self.schemes:
                known = f"It has {', '.join(self.schemes) or 'none'}; use `headers` for any other key."
                raise ValueError(f"it has no security scheme '{name}'. {suggest(name, self.schemes, known)}")
            if self.schemes[name]["type"] == "mutualTLS" or self._http_scheme(name) == "digest":
                raise ValueError(
                    f"'{name}' needs mutual TLS or digest authentication, which are not supported."
                )

    def chosen_for(self, operation: Node) -> tuple[str, ...]:
        """The schemes to use: the first alternative that the credentials fill, or else a part of one."""
        alternatives = operation.get("security", self._default)
        if alternatives is None:  # The document does not say where its schemes apply.
            return tuple(self._given)
        usable = [names for names in alternatives if names.keys() & self._given]
        best: Any = min(usable, key=lambda names: len(names.keys() - self._given), default=())
        return tuple(name for name in best if name in self._given)

    def provider(self, server: str) -> Provider | None:
        """Where a person signs in, by the first scheme that allows it, and for which scopes."""
        for name, scheme in self.schemes.items():
            scopes = tuple(self._needed.get(name, ()))
            if flow := (scheme.get("flows") or {}).get("authorizationCode"):
                page, token = (
                    str(URL(f"{server}/").join(URL(flow[key]))) for key in ("authorizationUrl", "tokenUrl")
                )
                return Provider.at(page, token, scopes or flow.get("scopes") or ())
            if scheme.get("type") == "openIdConnect":
                issuer = str(URL(f"{server}/").join(URL(scheme["openIdConnectUrl"]))).partition(
                    "/.well-known/"
                )[0]
                return Provider(issuer=issuer, scopes=("openid", *scopes))
        return None

    def note_needs(self, operation: Node) -> None:
        for alternative in operation.get("security", self._default) or ():
            for name, scopes in alternative.items():
                self._needed.setdefault(name, {}).update(dict.fromkeys(scopes or ()))

    def parameter(self, name: str) -> Parameter:
        """Where a scheme's credential goes."""
        scheme = self.schemes[name]
        if scheme["type"] == "apiKey":
            return Parameter.of(scheme["in"], scheme["name"], {})
        return Parameter.of("header", "Authorization", {})

    def value(self, name: str, credential: str) -> str:
        if self.schemes[name]["type"] == "apiKey":
            return credential
        if self._http_scheme(name) == "basic":  # A key alone is a user with no password.
            pair = credential if ":" in credential else f"{credential}:"
            return f"Basic {base64.b64encode(pair.encode()).decode()}"
        return f"{self._http_scheme(name).title()} {credential}"

    def _http_scheme(self, name: str) -> str:
        scheme = self.schemes[name]
        return str(scheme["scheme"]).lower() if scheme["type"] == "http" else "bearer"
