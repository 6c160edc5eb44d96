"""`replay`."""

from pathlib import Path
from typing import Annotated

import typer

from retinue.cli import options
from retinue.cli.progress import output_in_words
from retinue.cli.terminal import reserve_stdout, say, write, write_json
from retinue.journal.store import Store
from retinue.run.core.result import Result
from retinue.run.replay import replay as replay_run
from retinue.run.stored import present_team


def replay(
    run_id: options.RunArgument,
    team: Annotated[Path | None, typer.Option(help="Another team file than the run's own.")] = None,
    overlays: options.Overlays = None,
    settings: options.Settings = None,
    database: options.DatabaseOption = None,
    as_json: options.AsJson = False,
) -> None:
    """Rerun from the recorded replies with the team file as it is now. Exits 1 if the team departs from them.

    No model or tool is called.
    """
    reserve_stdout()

    async def work(store: Store) -> tuple[Result, list[str]]:
        if team:
            loaded = options.load(team, overlays, settings)
        else:
            loaded = options.warned(await present_team(store, run_id, overlays or (), settings or ()))
        return await replay_run(store, run_id, loaded)

    result, departures = options.with_store(database, work)
    if as_json:
        write_json(result.to_dict() | {"departures": departures})
    elif departures:
        write("\n".join([f"The team departs from run {run_id}:", *departures]))
    else:
        say(f"The team does just what run {run_id} recorded, in {result.usage.steps} steps.")
        if result.status == "completed":
            write(output_in_words(result.to_dict()["output"]))
    raise typer.Exit(1 if departures else 0)
