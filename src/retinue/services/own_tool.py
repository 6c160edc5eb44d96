"""Serves a function of your own as a tool service, behind the team's token check."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from retinue.auth.grants import Grants, Trust
from retinue.auth.verifier import Verifier
from retinue.config.faults import suggest
from retinue.config.load import load_team
from retinue.config.schema import FunctionTool
from retinue.config.schema.agent import name_of_tool
from retinue.errors import InputError
from retinue.services.plan import place_of, prefix_of
from retinue.services.tool_routes import ServedTool, tool_routes
from retinue.services.web import application, listen, serve_until_stopped
from retinue.tools.functions import function_tool


def serve_tool(
    function: Callable[..., Any],
    team: str | os.PathLike[str],
    *,
    name: str | None = None,
    overlays: Iterable[str | os.PathLike[str]] = (),
) -> None:
    """Serve `function` until Ctrl-C, as the entry of its name under the team's `tool_services`.

    The entry gives the address, the endpoint and the scopes. The function's type hints and docstring
    become /openapi.json, and a parameter annotated `Context` says who is calling.
    """
    config, name = load_team(team, overlays).config, name or name_of_tool(function)
    entry = config.tool_services.get(name)
    if entry is None or entry.url is None:
        remedy = suggest(name, config.tool_services.keys() - {name}, f"Add `{name}: {{port: 8010}}` there.")
        raise InputError(f"{team} gives no address for '{name}' under tool_services. {remedy}")
    trust = Grants.of(config).trust
    if config.oauth_service:  # Ask the issuer for its keys, as this process may have another home.
        trust = Trust(trust.issuer, keys=None)
    declared = FunctionTool(
        function=function,
        description=entry.description,
        oauth_scopes=sorted(entry.scopes(name)),
        timeout=entry.timeout,
    )
    verifier, prefix = Verifier.trusting(trust, entry.url), prefix_of(entry.url)
    served = ServedTool(function_tool(name, declared), entry.path(name), verifier, prefix)
    app = application(tool_routes([served]), {"services": [name]}, [prefix])
    serve_until_stopped([(app, listen(*place_of(entry, exposed=True), [name]))])
