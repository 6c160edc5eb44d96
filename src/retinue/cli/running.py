"""`run`, `chat` and `resume`."""

import asyncio
import base64
import codecs
import mimetypes
import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from retinue.cli import options
from retinue.cli.person import ask_at_terminal, read_line
from retinue.cli.progress import Progress, wait_in_words
from retinue.cli.terminal import reserve_stdout, say, say_error, write_json
from retinue.errors import InputError
from retinue.journal.events import Event, RunStarted
from retinue.journal.store import RunHeld
from retinue.run.blocking import run_until_signalled
from retinue.run.core.admission import MAX_INPUT_CHARACTERS
from retinue.run.core.result import Result
from retinue.run.core.run import random_id
from retinue.run.runner import Runner
from retinue.run.service import RunService
from retinue.run.stored import stored_team
from retinue.tools.base import Content

EXIT_STATUS = {"completed": 0, "waiting": 3, "paused": 3}

Variables = Annotated[
    list[str] | None,
    typer.Option("--var", metavar="NAME=VALUE", parser=options.text, help="Set a context variable."),
]
SessionOption = Annotated[
    str | None,
    typer.Option(
        "--session", metavar="ID", parser=options.text, help="Continue the conversation of this name."
    ),
]
UserOption = Annotated[
    str | None,
    typer.Option("--user", metavar="NAME", parser=options.text, help="The end user whom the team works for."),
]


def run(
    team: options.TeamArgument,
    input: Annotated[str | None, typer.Argument(help="The request. A dash reads it from stdin.")] = None,
    overlays: options.Overlays = None,
    settings: options.Settings = None,
    var: Variables = None,
    session: SessionOption = None,
    user: UserOption = None,
    image: Annotated[
        list[Path] | None, typer.Option(exists=True, dir_okay=False, help="Attach a picture to the input.")
    ] = None,
    database: options.DatabaseOption = None,
    as_json: options.AsJson = False,
) -> None:
    """Give a team some input and print its answer."""
    runner = _runner(team, overlays, settings, database)
    service = RunService(runner.store, runner)
    content, context = _content(input, image or []), _context(var)

    async def work() -> int:
        async with aclosing(runner.store):
            begin = partial(service.run, content, session=session, user=user, context=context)
            return await _attend(service, begin, as_json, _place(runner, team, database))

    exit_after(work())


def chat(
    team: options.TeamArgument,
    overlays: options.Overlays = None,
    settings: options.Settings = None,
    var: Variables = None,
    session: SessionOption = None,
    user: UserOption = None,
    database: options.DatabaseOption = None,
) -> None:
    """Talk with a team. Ctrl-D ends the chat, and --session continues it later."""
    runner = _runner(team, overlays, settings, database)
    service = RunService(runner.store, runner)
    name, context = session or random_id(), _context(var)

    async def work() -> int:
        nonlocal context
        say(f"Session {name}. Ctrl-D ends it.", dim=True)
        status = 0
        async with aclosing(runner.store), runner.team.at_work():
            while (line := await read_line("> ")) is not None:
                if line.strip():
                    begin = partial(service.run, line, session=name, user=user, context=context)
                    status = await _attend(service, begin, False, _place(runner, team, database))
                    context = {} if status == 0 else context  # the session carries them from here on
        return status

    exit_after(work())


def resume(
    run_id: options.RunArgument,
    overlays: options.Overlays = None,
    settings: options.Settings = None,
    database: options.DatabaseOption = None,
    as_json: options.AsJson = False,
) -> None:
    """Continue a run that waits, failed or was interrupted, with the team as it was when the run began."""
    reserve_stdout()

    async def work() -> int:
        async with aclosing(options.store_at(database)) as store:
            loaded = options.warned(await stored_team(store, run_id, overlays or (), settings or ()))
            service, place = RunService(store, Runner(loaded, store)), _database_flag(database)
            started, *earlier = await store.events(run_id)
            with suppress(OSError):  # the folder may be gone, or on another machine
                os.chdir((isinstance(started, RunStarted) and started.folder) or ".")
            return await _attend(service, partial(service.resume, run_id), as_json, place, run_id, earlier)

    exit_after(work())


async def _attend(
    service: RunService,
    work: Callable[..., Awaitable[Result]],
    as_json: bool,
    place: str,
    run_id: str = "",
    earlier: Iterable[Event] = (),
) -> int:
    """Show a run as it works, asking at the terminal when it needs a person. Returns the exit status."""
    progress, seen = Progress(as_json=as_json, earlier=earlier), 0
    can_ask = os.isatty(0) and os.isatty(2) and not as_json

    def show(event: Event) -> None:
        nonlocal run_id, seen
        run_id, seen = event.run_id if isinstance(event, RunStarted) else run_id, event.seq or seen
        progress(event)

    try:
        result = await work(listener=show, streams_text=progress.streams_text)
        while result.status == "waiting" and can_ask and await ask_at_terminal(service, result):
            try:
                result = await service.resume(run_id, listener=show, streams_text=progress.streams_text)
            except RunHeld:  # whoever decided has resumed it too
                async for event in service.follow(run_id, seen):
                    show(event)
                result = await service.result(run_id)
    except asyncio.CancelledError:
        if run_id:
            say(f"\nInterrupted. Continue with: retinue resume {run_id}{place}", "yellow")
        raise
    if as_json:
        write_json(result.to_dict())
    elif result.status == "completed":
        progress.print_answer(result)
    _say_how_it_stands(result, place)
    return EXIT_STATUS.get(result.status, 1)


def _say_how_it_stands(result: Result, place: str) -> None:
    run, usage = result.run_id + place, result.usage
    if result.status == "completed":
        for source in result.sources:
            if source.cited:
                say(f"[{source.label}] {source.place}", dim=True)
        cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
        if cost and usage.unpriced:
            cost += f" plus {usage.unpriced} call{'s' * (usage.unpriced > 1)} of unknown price"
        tokens = usage.input_tokens + usage.output_tokens
        say(
            f"run {result.run_id}: {usage.steps} steps, {tokens:,} tokens{cost}, {usage.seconds:.1f} s",
            dim=True,
        )
    elif result.status in ("waiting", "paused"):
        for asked in result.pending:
            which = f" --call {asked.call}" if len(result.pending) > 1 else ""
            answer = ' --result "..."' if asked.reason == "question" else ""
            say(wait_in_words(asked), "yellow")
            say(f"  retinue approve {run}{which}{answer}\n  retinue deny {run}{which}")
        say(f"The run is {result.status}. Continue with: retinue resume {run}")
    else:
        say_error(result.error or result.status)
        say(f"See it with: retinue show {run}", dim=True)


def exit_after(work: Coroutine[Any, Any, int]) -> None:
    raise typer.Exit(run_until_signalled(work))


def _runner(
    team: Path, overlays: list[Path] | None, settings: list[str] | None, database: str | None
) -> Runner:
    reserve_stdout()
    store = options.store_at(database, must_exist=False) if database else None
    return Runner(options.load(team, overlays, settings), store)


def _place(runner: Runner, team: Path, database: str | None) -> str:
    """What a later command needs in order to find this journal."""
    own = runner.config.database
    return _database_flag(database or str(team if own.url else own.path or ""))


def _database_flag(database: str | None) -> str:
    if not database:
        return ""
    return f" --database {'URL' if '://' in database else shlex.quote(database)}"  # a URL may hold a password


def _context(variables: list[str] | None) -> dict[str, Any]:
    for variable in variables or ():
        if "=" not in variable[1:]:
            raise InputError(f"--var {variable} has no value. Write it as --var NAME=VALUE.")
    return dict(variable.split("=", 1) for variable in variables or ())


def _content(text: str | None, images: list[Path]) -> Content:
    if text == "-":
        stdin = codecs.getreader("utf-8-sig")(sys.stdin.buffer, "replace")
        if len(text := stdin.read(MAX_INPUT_CHARACTERS + 1)) > MAX_INPUT_CHARACTERS:
            raise InputError(f"The input is over {MAX_INPUT_CHARACTERS:,} characters. Let a tool read it.")
    text = options.text(text or "")
    return [{"type": "text", "text": text}, *map(_image_part, images)] if images else text


def _image_part(path: Path) -> dict[str, Any]:
    media_type = mimetypes.guess_type(path)[0] or ""
    if not media_type.startswith("image/"):
        raise InputError(f"{path} is not named like a picture. --image takes PNG, JPEG, GIF or WebP files.")
    if path.stat().st_size > (most := MAX_INPUT_CHARACTERS * 3 // 4):  # as Base64 it grows by a third
        raise InputError(f"{path} is over {most:,} bytes. Scale the picture down.")
    url = f"data:{media_type};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
