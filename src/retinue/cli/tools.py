"""`retinue tools`: search a catalogue as an agent would, and approve a tool."""

import asyncio
import json
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import AsJson, Overlays, Settings, TeamArgument, load
from retinue.cli.terminal import say, say_warning, write, write_json
from retinue.errors import InputError, ToolError

if TYPE_CHECKING:
    from retinue.config.load import LoadedTeam
    from retinue.tools.sources.catalogue import Catalogue

app = typer.Typer(no_args_is_help=True)


@app.command()
def search(
    registry: Annotated[
        Path,
        typer.Argument(metavar="REGISTRY", help="A team file, a registry folder, or JSON Lines of tools."),
    ],
    query: Annotated[str | None, typer.Argument(metavar="[QUERY]", help="What the tool should do.")] = None,
    count: Annotated[int, typer.Option("-k", min=1, metavar="N", help="How many tools to show.")] = 5,
    queries: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="JSON Lines with `query`. Prints a line of JSON for each."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The embedding model, or `off` for keywords alone.")
    ] = None,
    as_json: AsJson = False,
    overlays: Overlays = None,
    settings: Settings = None,
) -> None:
    """Show the tools that best match a query."""
    asked = queries_from(query, queries)
    if _is_team(registry):
        catalogue = asyncio.run(_team_catalogue(load(registry, overlays, settings), model))
    elif overlays or settings:
        raise InputError(f"--overlay and --set change a team, and {registry} is not one.")
    else:
        catalogue = asyncio.run(_plain_catalogue(registry, model))
    found = [[match.name for match in catalogue.search(each, count)] for each in asked]
    for fault in catalogue.faults:
        say_warning(fault)
    for each, names in zip(asked, found, strict=True):
        if queries or as_json:
            write_json({"query": each, "tools": names})
        else:
            _print_matches(names, catalogue)


@app.command()
def approve(
    team: TeamArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The tool's name.")],
    overlays: Overlays = None,
    settings: Settings = None,
) -> None:
    """Trust a registry tool's present code, or an MCP tool's present description, until it changes."""
    asyncio.run(_approve(load(team, overlays, settings), name))


async def _approve(loaded: "LoadedTeam", name: str) -> None:
    from retinue.config.faults import suggest
    from retinue.journal.open import open_store
    from retinue.tools.sources.approvals import Approvals

    catalogue = await _team_catalogue(loaded)
    if name not in catalogue.entries:
        for fault in catalogue.faults:
            say_warning(fault)
        rivals = catalogue.contested.get(name)
        remedy = f"Name {' or '.join(rivals)}." if rivals else suggest(name, catalogue.entries)
        raise InputError(f"The team's sources have no tool '{name}'. {remedy}")
    try:
        tool, source, own_name = catalogue.open(name)
    except ToolError as fault:
        raise InputError(str(fault)) from None
    if source.trust == "always":
        raise InputError(f"'{name}' comes from an OpenAPI document, and needs no approval.")
    async with aclosing(open_store(loaded.config.database)) as store:
        await Approvals(store, loaded.config.name).approve(tool, source, own_name)
    write(f"Approved {name}, until it changes. {tool.approval_note or tool.description}")


def _print_matches(names: list[str], catalogue: "Catalogue") -> None:
    from retinue.tools.sources.base import summary

    if not names:
        say(f"None of the {len(catalogue.entries)} tools matches.")
    width = max(map(len, names), default=0)
    for name in names:
        write(f"{name:{width}}  {summary(catalogue.entries[name].description)}")


def _is_team(path: Path) -> bool:
    from retinue.config.load import TEAM_FILES

    if path.is_dir():
        return any((path / name).is_file() for name in TEAM_FILES)
    return path.suffix.lower() in (".yaml", ".yml", ".json")


async def _team_catalogue(loaded: "LoadedTeam", model: str | None = None) -> "Catalogue":
    """Each source is listed as the first agent that may use it."""
    from retinue.journal.open import open_store
    from retinue.run.capabilities.sources import catalogue_for
    from retinue.tools.base import Context

    config = loaded.config
    async with aclosing(open_store(config.database)) as store:
        shared = catalogue_for(config, store, model)
        if not shared.sources:
            raise InputError(f"{loaded.path} has no `tool_registry`, `mcp_servers` or `openapi`. Add one.")
        async with aclosing(await shared.seen_by(Context())) as catalogue:
            for agent in config.agents:
                await catalogue.refresh(Context(agent=agent.name, scopes=frozenset(agent.oauth_scopes)))
    for source in catalogue.sources:
        if not any(source.scopes <= set(agent.oauth_scopes) for agent in config.agents):
            say_warning(f"'{source.name}' is left out: no agent holds {', '.join(sorted(source.scopes))}.")
    return catalogue


async def _plain_catalogue(path: Path, model: str | None) -> "Catalogue":
    from retinue.tools.base import Context
    from retinue.tools.sources.catalogue import Catalogue
    from retinue.tools.sources.listing import Listing
    from retinue.tools.sources.registry import Registry

    if (path / "tools_registry").is_dir():  # The usual layout has the entries there, beside the code.
        path /= "tools_registry"
    catalogue = Catalogue([Registry(path) if path.is_dir() else Listing(path)], embedding_model=model)
    await catalogue.refresh(Context())
    if not catalogue.entries and not catalogue.faults:
        raise InputError(f"{path} holds no tools. Name a folder with a JSON file for each, or JSON Lines.")
    return catalogue


def queries_from(query: str | None, path: Path | None) -> list[str]:
    """What a search command is asked: one query, or those in a file."""
    from retinue.tools.sources.listing import json_lines

    if bool(query and query.strip()) == bool(path):
        raise InputError("Give either a QUERY or --queries FILE.")
    if path is None:
        return [str(query)]
    queries = []
    for place, line in json_lines(path):
        try:
            query = json.loads(line)["query"]
        except (ValueError, KeyError, TypeError, RecursionError):
            query = None
        if not isinstance(query, str):
            raise InputError(f'{place}: each line must be a JSON object such as {{"query": "count words"}}.')
        queries.append(query)
    return queries
