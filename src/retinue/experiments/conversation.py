"""Plays one trial: a run for each of the user's turns, with a decision on whatever a run waits for."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from retinue.experiments.cases import Case, UserTurn, as_text
from retinue.experiments.effect import digest
from retinue.experiments.findings import Spent
from retinue.experiments.journaled import Job, JournaledRuns
from retinue.experiments.schema import Approve
from retinue.experiments.user import DONE, GREETING, Decision, decision_on
from retinue.journal.events import TRIAL_LABEL, CallWaiting
from retinue.journal.store import RunFilter, Store
from retinue.run.core.approval import NotWaiting
from retinue.run.core.result import Result, Usage
from retinue.run.runner import Runner


@dataclass
class Conversation:
    """Each run's key follows from the run before, so playing it again reads what is done from the journal."""

    case: Case
    job: Job
    """What all of the team's runs share. Its key is the trial's."""
    runs: JournaledRuns
    store: Store
    default_approve: Approve | None
    """For whatever the case's own `approve` leaves open."""
    simulator: Runner | None
    max_turns: int
    results: list[Result] = field(default_factory=list)
    is_new: bool = False
    """Whether any of it took work now."""
    hit_turn_limit: bool = False
    simulator_error: str | None = None

    async def play(self) -> None:
        for turn in self.case.turns:
            if not await self._take(turn):
                return
        if self.simulator:
            with suppress(_SimulatorFailed):
                await self._simulate()

    async def simulator_usage(self) -> Spent | None:
        if self.simulator is None:
            return None
        where = RunFilter(team=self.simulator.config.name, session=self.job.key)
        runs = await self.store.runs(where, limit=100_000)
        costs = [run.cost for run in runs if run.cost is not None]
        tokens = sum(run.input_tokens + run.output_tokens for run in runs)
        is_known = costs and not any(run.unpriced for run in runs)
        return Spent(tokens=tokens, cost=sum(costs) if is_known else None)

    async def _simulate(self) -> None:
        while len(self.results) < self.max_turns:
            last = self.results[-1] if self.results else None
            message = await self._user_says(as_text(last.output) if last else GREETING, last and last.run_id)
            if DONE in message or not await self._take(UserTurn(message)):
                return
        self.hit_turn_limit = True

    async def _take(self, turn: UserTurn) -> bool:
        """Run one turn. False if it gave no answer, which ends the conversation."""
        job = replace(
            self.job,
            key=digest(self.results[-1].run_id) if self.results else self.job.key,
            session=self.job.key if self.case.is_conversation else None,
            input=turn.input,
            history=turn.history,
            context=({} if self.results else self.job.context) | turn.context,
        )
        self.results.append(await self._result(job))
        with suppress(_SimulatorFailed):
            while self.results[-1].pending and await self._decide(self.results[-1]):
                self.results[-1] = await self._result(job)
        return self.results[-1].status == "completed"

    async def _result(self, job: Job) -> Result:
        # A trial that has begun is finished, whatever the budget.
        result, is_new = await self.runs.result(replace(job, is_admitted=self.job.is_admitted or self.is_new))
        self.is_new |= is_new
        return result

    async def _decide(self, result: Result) -> bool:
        """Decide the first call that waits. False if the case does not say how."""
        asked = result.pending[0]
        events = [event for each in self.results for event in await self.store.events(each.run_id)]
        waits = [event for event in events if isinstance(event, CallWaiting)]
        earlier = waits[: waits.index(asked)]
        decision = decision_on(asked, self.case.approve, earlier)
        decision = decision or decision_on(asked, self.default_approve, earlier)
        if asked.reason == "question" and decision in (None, Decision(True)):
            if self.simulator:
                answer = await self._user_says(asked.arguments["question"], result.run_id, asked.call)
                decision = Decision(False) if DONE in answer else Decision(True, answer)
            elif decision:
                decision = Decision(True, "Yes.")
        if decision is None:
            return False
        with suppress(NotWaiting):  # The wait has expired, and the run goes on as after a denial.
            await self.runs.service.decide(
                result.run_id, call=asked.call, approved=decision.approved, result=decision.result
            )
        return True

    async def _user_says(self, heard: str, *place: Any) -> str:
        """The simulated user has a session of their own, in which the team's answers are the requests."""
        assert self.simulator
        brief = self.case.brief or ""
        if self.case.turns:
            brief += "\n\nYou began by writing:\n" + "\n".join(
                as_text(turn.input) for turn in self.case.turns
            )
        job = Job(
            key=digest(self.job.key, "user", *place),
            runner=self.simulator,
            input=heard.strip() or "(no answer)",
            context={"brief": brief},
            labels={TRIAL_LABEL: self.job.labels[TRIAL_LABEL], "simulates": self.job.key},
            session=self.job.key,
            retries_failure=True,
        )
        result = await self._result(job)
        message = as_text(result.output).strip() or DONE
        if result.status != "completed" or (DONE in message and not self.results):
            self.simulator_error = f"The simulated user failed: {result.error or 'It left without a word.'}"
            # If the team never ran, this run is all that there is to show.
            self.results = self.results or [Result(result.run_id, "failed", None, "", [], Usage())]
            raise _SimulatorFailed
        return message


class _SimulatorFailed(Exception):
    """It ends the conversation."""
