"""Lets the `gepa` package drive a `Search`. It is synchronous, so it gets a thread and sends work back."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from retinue.errors import needs_extra
from retinue.experiments.cases import Case
from retinue.experiments.improve.reflection import Evidence
from retinue.experiments.improve.search import MINIBATCH, Search
from retinue.experiments.improve.texts import Candidate

with needs_extra("improve", "`retinue improve`"):
    from gepa.api import optimize
    from gepa.core.adapter import EvaluationBatch

T = TypeVar("T")


class _Abandoned(BaseException):
    """Ends GEPA's thread. GEPA would log an `Exception` and go on."""


async def optimise(search: Search) -> None:
    """Search until the trials are used up. The work is done in this task, and so can be cancelled."""
    adapter = _Adapter(search)
    thread = asyncio.ensure_future(asyncio.to_thread(adapter.run))
    thread.add_done_callback(lambda _: adapter.requests.put_nowait(None))
    try:
        while request := await adapter.requests.get():
            work, answer = request
            answer.set_result(await work())
    finally:
        adapter.abandoned.set_result(None)
        await asyncio.wait([thread])
    thread.result()


class _Adapter:
    def __init__(self, search: Search) -> None:
        self._search, self._loop = search, asyncio.get_running_loop()
        self.requests: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], Future[Any]] | None] = (
            asyncio.Queue()
        )
        self.abandoned: Future[Any] = Future()

    def run(self) -> None:
        search = self._search
        with suppress(_Abandoned):
            optimize(
                seed_candidate=search.seed,
                trainset=search.training,
                valset=search.validation,
                adapter=cast("Any", self),  # its protocol has `propose_new_texts` as a variable
                module_selector=self._select,
                reflection_minibatch_size=MINIBATCH,
                skip_perfect_score=False,
                # Steps that repeat known trials spend nothing, so the steps need a limit of their own.
                stop_callbacks=lambda gepa_state: (
                    search.is_over or gepa_state.i > search.split.search_trials // 2
                ),
                logger=self,
                seed=0,
            )

    def _ask(self, work: Callable[[], Awaitable[T]]) -> T:
        answer: Future[T] = Future()
        self._loop.call_soon_threadsafe(self.requests.put_nowait, (work, answer))
        wait([answer, self.abandoned], return_when=FIRST_COMPLETED)
        if not answer.done():
            raise _Abandoned
        return answer.result()

    def log(self, message: str) -> None:
        """The search reports its own progress."""

    def evaluate(
        self, batch: list[Case], candidate: Candidate, capture_traces: bool = False
    ) -> EvaluationBatch[Evidence, str]:
        trials = self._ask(lambda: self._search.evaluate(candidate, batch))
        return EvaluationBatch([t.trial.run_id for t in trials], [t.score for t in trials], trials)

    def _select(
        self,
        state: Any,
        trajectories: list[Any],
        subsample_scores: list[float],
        candidate_idx: int,
        candidate: Candidate,
    ) -> list[str]:
        text = self._search.choose(trajectories)
        return [text.name] if text else []

    def make_reflective_dataset(
        self,
        candidate: Candidate,
        eval_batch: EvaluationBatch[Evidence, str],
        components_to_update: list[str],
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        return {
            name: [{"trial": each} for each in eval_batch.trajectories or ()] for name in components_to_update
        }

    def propose_new_texts(
        self,
        candidate: Candidate,
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> Candidate:
        proposed = {}
        for name in components_to_update:
            text, trials = self._search.texts[name], [row["trial"] for row in reflective_dataset[name]]
            if value := self._ask(partial(self._search.propose, candidate, text, trials)):
                proposed[name] = value
        return proposed
