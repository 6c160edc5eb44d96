"""What a person can do from the page. The run service does the work."""

from retinue.console import requests as asks
from retinue.console.teams import (
    BASE_LABEL,
    TeamFile,
    check_new_agents,
    find_file,
    read_context,
    read_overlays,
)
from retinue.errors import InputError
from retinue.journal.events import CallDecided, CallWaiting
from retinue.journal.store import RunHeld
from retinue.run.core.approval import NotWaiting
from retinue.run.runner import Runner
from retinue.run.service import RunService
from retinue.run.statuses import check_can_be
from retinue.run.stored import store_team, stored_team


class Actions:
    """`named` is the team on the console's command line, if any."""

    def __init__(self, service: RunService, named: TeamFile | None) -> None:
        self._service, self._store, self._named = service, service.store, named

    async def start(self, ask: asks.NewRun) -> str:
        context, overlays = read_context(ask.context), read_overlays(ask.overlay)
        if (file := await find_file(self._store, self._named, ask.team)) is None:
            raise InputError(
                "The team's file is not known here. Start the console with it: retinue console TEAM"
            )
        team, labels = await file.load(), {}
        if overlays:
            base, team = team, await file.load(*overlays)
            check_new_agents(base.config, team.config)
            labels[BASE_LABEL] = (await store_team(self._store, base))[0] or ""
        if ask.team not in (None, team.config.name):
            raise InputError(f"The team is now named '{team.config.name}', so this session cannot go on.")
        runner = Runner(team, self._store)
        run = await runner.begin(
            ask.text, session=ask.session, user=ask.user, caller=ask.caller, context=context, labels=labels
        )
        run.streams_text = True
        return await self._service.submit(runner, run)

    async def fork(self, ask: asks.Fork) -> str:
        if overlays := read_overlays(ask.overlay):
            before = await stored_team(self._store, ask.id)
            after = await stored_team(self._store, ask.id, read_overlays(ask.overlay))
            check_new_agents(before.config, after.config)
        return await self._service.fork(ask.id, ask.after, overlays)

    async def decide(self, ask: asks.Decision) -> None:
        try:
            await self._service.decide(
                ask.id, **ask.model_dump(exclude={"id"}), by="console", then_restart=True
            )
        except (NotWaiting, RunHeld):
            if (earlier := await self._decision_on(ask.id, ask.call)) is None:
                raise
            if earlier.expired:
                raise NotWaiting("Its time for a decision had run out.") from None
            verdict = "approved" if earlier.approved else "denied"
            raise NotWaiting(f"It had already been {verdict} by {earlier.by or 'someone else'}.") from None

    async def _decision_on(self, run_id: str, name: str) -> CallDecided | None:
        call = None
        for event in await self._store.events(run_id):
            if isinstance(event, CallWaiting) and event.call == name:
                call = event.call_id
            elif isinstance(event, CallDecided) and event.call == call:
                return event
        return None

    async def pause(self, ask: asks.Named) -> None:
        await self._service.pause(ask.id)

    async def resume(self, ask: asks.Named) -> None:
        check_can_be("resumed", await self._service.summary(ask.id))
        await self._service.restart(ask.id)

    async def cancel(self, ask: asks.Named) -> None:
        check_can_be("cancelled", await self._service.summary(ask.id))
        if not await self._service.cancel(ask.id):
            raise InputError(f"Run {ask.id} completed before it could be cancelled.")

    async def message(self, ask: asks.NewMessage) -> None:
        await self._service.add_message(ask.id, ask.text)

    async def feedback(self, ask: asks.Feedback) -> None:
        await self._service.feedback(ask.id, good=ask.good, note=ask.note, expected=ask.expected or None)
