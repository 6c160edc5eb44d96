"""`retinue documents`: search a team's documents as an agent would."""

from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from retinue.cli.options import AsJson, Overlays, Settings, TeamArgument, load
from retinue.cli.terminal import say, say_warning, write, write_json
from retinue.cli.tools import queries_from
from retinue.errors import InputError

app = typer.Typer(no_args_is_help=True)


@app.command()
def search(
    team: TeamArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="An entry under the team's `documents`.")],
    query: Annotated[str | None, typer.Argument(metavar="[QUERY]", help="The question.")] = None,
    count: Annotated[
        int | None, typer.Option("-k", min=1, metavar="N", help="How many passages to show.")
    ] = None,
    queries: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="JSON Lines with `query`. Prints a line of JSON for each."),
    ] = None,
    as_json: AsJson = False,
    overlays: Overlays = None,
    settings: Settings = None,
) -> None:
    """Show the passages that best answer a question, and name the files that cannot be read."""
    from retinue.config.faults import suggest
    from retinue.tools.documents.collection import Collection

    asked = queries_from(query, queries)
    documents = load(team, overlays, settings).config.documents
    if name not in documents:
        remedy = suggest(name, documents) if documents else f"Add `documents: {{{name}: {{path: FOLDER}}}}`."
        raise InputError(f"The team has no documents named '{name}'. {remedy}")
    collection = Collection(documents[name].path, documents[name].embedding_model)
    for each in asked:
        found = collection.search(each, count or documents[name].passages)
        if queries or as_json:
            passages = [{"source": one.source, "place": one.place, "text": one.text} for one in found]
            write_json({"query": each, "passages": passages})
        elif found:
            write("\n\n".join(f"{one.source}: {one.place}\n{indent(one.text, '  ')}" for one in found))
        else:
            say("No passage matches.")
    for fault in collection.faults:
        say_warning(fault)
