"""`runs`, `show`, `approve`, `deny` and `cancel`."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli import options
from retinue.cli import run_filters as filters
from retinue.cli.progress import call_in_words, output_in_words, wait_in_words
from retinue.cli.terminal import login_name, one_line, say, write, write_json
from retinue.errors import InputError
from retinue.journal import events as ev
from retinue.journal.step_order import StepTitles, by_step
from retinue.journal.store import RunFilter, RunSummary, Store

if TYPE_CHECKING:
    from retinue.run.service import RunService

CallOption = Annotated[
    str | None, typer.Option(metavar="ID", help="Only this call. Without it, each call that waits.")
]
ByOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", parser=options.text, help="Who decided. The default is your login name."),
]


@filters.with_filters
def runs(
    where: RunFilter,
    limit: filters.Limit = 1000,
    database: options.DatabaseOption = None,
    as_json: options.AsJson = False,
) -> None:
    """List the runs in the journal, newest first."""
    found = options.with_store(database, lambda store: store.runs(where, limit))
    if as_json:
        write_json([asdict(summary) for summary in found])
        return
    for summary in found:
        when = datetime.fromtimestamp(summary.started_at).strftime("%Y-%m-%d %H:%M")
        name, rated = one_line(summary.team, 14), f"[{summary.feedback}] " if summary.feedback else ""
        request = rated + one_line(summary.input, 50)
        write(f"{summary.run_id}  {when}  {summary.status:<11}  {name:<14}  {request}")
    if not found:
        say("No runs here. --database names another journal.")
    elif len(found) == limit:
        say(f"These are the newest {limit}. --limit shows more.", dim=True)


def show(
    run_id: options.RunArgument, database: options.DatabaseOption = None, as_json: options.AsJson = False
) -> None:
    """Show what happened in a run. --json prints its events."""

    async def read(store: Store) -> tuple[list[ev.Event], RunSummary]:
        return await store.events(run_id), await store.summary(run_id)

    events, summary = options.with_store(database, read)
    if as_json:
        write_json([event.to_dict() for event in events])
        return
    titles, heading = StepTitles(events), ""
    for event in by_step(events):
        if text := _in_words(event) or _step_in_words(event, titles):
            if event.step and event.step != heading:
                write(f"{' ' * 12}[{one_line(titles[event.step], 200)}]")
            heading = event.step
            write(f"{event.at - events[0].at:8.2f} s  " + text.replace("\n", "\n" + " " * 14))
    if summary.feedback:
        expected = "" if summary.expected is None else f"Expected: {summary.expected}"
        write(" ".join(filter(None, [f"Feedback: {summary.feedback}.", summary.feedback_note, expected])))


def approve(
    run_id: options.RunArgument,
    call: CallOption = None,
    result: Annotated[
        str | None,
        typer.Option(
            parser=options.text, help="The answer to a question, or a result to use without running the tool."
        ),
    ] = None,
    arguments: Annotated[
        str | None,
        typer.Option(metavar="JSON", parser=options.text, help="Run the call with these arguments instead."),
    ] = None,
    by: ByOption = None,
    database: options.DatabaseOption = None,
) -> None:
    """Approve what a run waits for. `resume` then goes on."""
    edited = None if arguments is None else _json_object(arguments)
    decided = options.with_store(
        database,
        lambda store: _service(store).decide(
            run_id, approved=True, call=call, result=result, arguments=edited, by=by or login_name()
        ),
    )
    decided = decided if edited is None else [replace(asked, arguments=edited) for asked in decided]
    _say_decided("Approved", decided, run_id)


def deny(
    run_id: options.RunArgument,
    call: CallOption = None,
    reason: Annotated[str, typer.Option(parser=options.text, help="What to tell the model.")] = "",
    by: ByOption = None,
    database: options.DatabaseOption = None,
) -> None:
    """Refuse what a run waits for. `resume` then goes on."""
    decided = options.with_store(
        database,
        lambda store: _service(store).decide(
            run_id, approved=False, call=call, reason=reason, by=by or login_name()
        ),
    )
    _say_decided("Denied", decided, run_id)


def cancel(run_id: options.RunArgument, database: options.DatabaseOption = None) -> None:
    """End a run for good, wherever it is at work. No tool starts after this."""
    if not options.with_store(database, lambda store: _service(store).cancel(run_id)):
        raise InputError(f"Run {run_id} has completed, so there is nothing to cancel.")
    say(f"Run {run_id} is cancelled.")


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise InputError("""--arguments takes a JSON object with all of them, such as '{"amount": 50}'.""")


def _service(store: Store) -> "RunService":
    from retinue.run.service import RunService  # which `runs` and `show` need not wait for

    return RunService(store)


def _say_decided(verb: str, decided: list[ev.CallWaiting], run_id: str) -> None:
    for asked in decided:
        say(f"{verb} {call_in_words(asked.tool, asked.arguments)}.")
    for note in {asked.note for asked in decided if asked.note}:
        say(note, "yellow")
    is_lone_move = decided[0].turn.startswith(ev.MOVE_TURN)
    say("The move goes on by itself." if is_lone_move else f"Continue with: retinue resume {run_id}")


def _step_in_words(event: ev.Event, titles: StepTitles) -> str | None:
    """What the step's other events do not say."""
    match event:
        case ev.StepFailed() if titles.kind(event.step) not in ("group", "for_each"):
            return f"failed{', and is tried again' if event.will_retry else ''}: {event.error}"
        case ev.StepEnded() if titles.kind(event.step) == "call":
            return f"-> {one_line(event.value, 500)}"
    return None


def _in_words(event: ev.Event) -> str | None:
    match event:
        case ev.RunStarted():
            return f"{event.team} started: {one_line(event.input, 2000)}"
        case ev.RunResumed():
            return "resumed"
        case ev.ModelReplied() if event.message["content"]:
            mark = " [truncated]" if "truncated" in event.message else ""
            return f"{event.agent}: {event.message['content']}{mark}"
        case ev.MessageAdded():
            return f"{event.source}: {event.message['content']}"
        case ev.CallStarted():
            return f"{event.agent} calls {call_in_words(event.tool, event.arguments, 500)}"
        case ev.CallEnded(handoff=None):
            return f"{event.tool} -> {one_line(event.content, 500)}"
        case ev.CallWaiting():
            return f"{wait_in_words(event)} (call {event.call})"
        case ev.CallDecided():
            verdict = "approved" if event.approved else "expired" if event.expired else "denied"
            edit = "" if event.arguments is None else f", with the arguments {one_line(event.arguments, 500)}"
            return f"call {event.call} {verdict}{f' by {event.by}' if event.by else ''}{edit}"
        case ev.HandedOff():
            return f"{event.agent} hands off to {event.to}"
        case ev.FlowEnded(reason=str()):
            return f"the rounds ended by {event.reason}"
        case ev.Noted():
            return f"note: {event.text}"
        case ev.RunStopped():
            tokens = f"{event.input_tokens:,} tokens in, {event.output_tokens:,} out"
            outcome = event.error or ("" if event.output is None else output_in_words(event.output))
            return f"{event.status} ({event.steps} steps, {tokens}) {outcome}".strip()
        case _ if type(event).__module__ != ev.__name__:
            details = {
                key: value for key, value in vars(event).items() if key not in ("seq", "at", "turn", "step")
            }
            return f"{event.type} {one_line(details, 500)}"
    return None
