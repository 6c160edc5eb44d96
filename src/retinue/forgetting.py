"""Erases all that a journal holds of a user or a session."""

from collections.abc import Callable
from dataclasses import replace

from retinue.auth.logins import erase_credentials
from retinue.dialogue.persistence import KIND as DIALOGUE_KIND
from retinue.errors import InputError
from retinue.experiments.erasing import erase_from_reports, erase_proposals, trials_made_from
from retinue.journal.events import TurnBegan
from retinue.journal.store import RunFilter, RunSummary, Store
from retinue.memory.erasing import erase_memory
from retinue.run.archive import pages
from retinue.run.capabilities.long_results import forget_long_results
from retinue.run.fork import ORIGIN_LABEL
from retinue.run.service import RunService

Runs = dict[str, RunSummary]


async def forget(service: RunService, *, user: str | None, session: str | None, **within: str | None) -> int:
    """Erase a user, or one session, and return how many runs went. Runs at work are cancelled first.

    `within` takes `team` and `caller`. What is given must match, so `caller=None` means runs with no caller.
    The runs go after what is found through them, so calling this again finishes what a crash cut short.
    """
    if not (user or session) or "" in (user, session):
        raise InputError("Name the user or the session to forget.")
    store = service.store
    whose = within | {name: value for name, value in (("user", user), ("session", session)) if value}
    runs = await _runs_of(store, whose)
    if user is None and runs:
        whose["user"] = _owner_of_session(runs)
        runs = await _runs_of(store, whose)
    runs |= await _forks_of(store, runs)
    runs |= await trials_made_from(store, runs)
    for run in runs.values():
        await service.abandon(run)
    runs |= await _dialogues_opened_by(store, runs)
    await erase_from_reports(store, runs)
    await erase_proposals(store, runs)
    await erase_memory(store, runs, **whose)
    if user and session is None:
        await erase_credentials(store, user, within.get("caller"), any_caller="caller" not in within)
    for run_id in runs:
        await forget_long_results(store, run_id, if_gone=False)
    await service.remove(list(reversed(runs)))
    await store.scrub()
    return len(runs)


async def _matching(store: Store, where: RunFilter, test: Callable[[RunSummary], bool]) -> Runs:
    return {run.run_id: run async for page in pages(store, where) for run in page if test(run)}


async def _runs_of(store: Store, whose: dict[str, str | None]) -> Runs:
    where = RunFilter(team=whose.get("team"), caller=whose.get("caller"))
    where = replace(where, user=whose.get("user"), session=whose.get("session"))
    return await _matching(store, where, lambda run: all(getattr(run, key) == whose[key] for key in whose))


def _owner_of_session(runs: Runs) -> str | None:
    """Users choose the same names for their sessions, and only one of them is meant."""
    users = {run.user for run in runs.values()}
    if len(users) > 1 and None not in users:
        raise InputError(f"{len(users):,} users have a session of this name. Name the user too.")
    return None if None in users else users.pop()


async def _forks_of(store: Store, runs: Runs) -> Runs:
    forks = await _matching(store, RunFilter(label=ORIGIN_LABEL), lambda _: True)
    found: Runs = {}
    for fork in reversed(forks.values()):  # oldest first, for forks of forks
        if (origin := fork.labels[ORIGIN_LABEL]) in runs or origin in found:
            found[fork.run_id] = fork
    return found


async def _dialogues_opened_by(store: Store, runs: Runs) -> Runs:
    """Each agent in a dialogue keeps the messages in a run of its own."""
    if not await store.runs(where := RunFilter(kind=DIALOGUE_KIND), limit=1):
        return {}
    opened = {
        event.dialogue
        for run_id in runs
        for event in await store.events(run_id)
        if isinstance(event, TurnBegan) and event.dialogue
    }
    return await _matching(store, where, lambda run: run.labels.get("conversation") in opened)
