"""Reruns a stored run from its recorded replies and results, and says where a team departs from them."""

from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from retinue.config.load import LoadedTeam
from retinue.journal.events import RunResumed
from retinue.journal.sqlite import SQLiteStore
from retinue.journal.store import Lease, Store
from retinue.run.capabilities.delegation import Delegation
from retinue.run.capabilities.documents import Citations
from retinue.run.core.result import Result
from retinue.run.core.run import Run
from retinue.run.core.sessions import earlier_of
from retinue.run.core.state import RunState
from retinue.run.core.team_runtime import TeamRuntime
from retinue.run.replay.departures import Departures
from retinue.run.replay.player import Player
from retinue.run.replay.recording import Recording
from retinue.run.runner import Runner
from retinue.run.stored import DEFINITIONS


async def replay(store: Store, run_id: str, team: LoadedTeam) -> tuple[Result, list[str]]:
    """The replayed result and the departures. No model or tool is called, and the journal is not written."""
    events = await store.events(run_id)
    earlier = await earlier_of(store, events)
    recording = Recording(events, earlier)
    state = RunState(replace(recording.state.started, team=team.config.name, session=None), earlier)
    definition = await store.get(DEFINITIONS, recording.state.definition or "")
    before = definition["team"] if definition else {}
    departures = Departures(recording, before, now=team.definition["team"] if team.definition else {})
    player = Player(recording, before, departures)
    with TemporaryDirectory() as folder:
        async with aclosing(SQLiteStore(Path(folder) / "replay.db")) as scratch:
            result = await _play(Runner(team, scratch), state, player)
    departures.compare_ending(result, unused_replies=player.unused_replies, ran_out=player.ran_out)
    return result, list(departures)


async def _play(runner: Runner, state: RunState, player: Player) -> Result:
    runner.team = TeamRuntime(
        runner.config, [Delegation(), Citations(runner.config), player], runner.loaded.secrets
    )
    for agent in runner.team.agents.values():
        agent.model = player
    run = Run(
        runner.team, runner.store, Lease(state.started.run_id), state, deps=player
    )  # no tool looks at them
    run.executor = player
    run.record(state.started)
    while player.may_go_on(result := await runner.drive(run)):
        run.lease = await runner.store.claim(run.id)
        if result.pending and not await player.decide(run):
            break
        run.record(RunResumed())
    return result
