import asyncio

from retinue.journal.events import RunStarted, RunStopped
from retinue.journal.store import Lease, RunFilter
from tests.journal.test_store import database, other, store

__all__ = ["database", "other", "store"]


async def add(store, run_id, cost, status="completed", at=0, **keys):
    activity = [
        ["model", "clerk", "small", 1, 0, 10, 1, cost, 0],
        ["model", "clerk", "large", 2, 0, 20, 2, None, 2],
        ["tool", "clerk", "pay", 3, 1, 0, 0, None, 0],
    ]
    spent = {"input_tokens": 30, "output_tokens": 3, "cost": cost, "unpriced": 2, "seconds": cost}
    stopped = RunStopped(seq=2, at=at + 1, status=status, activity=activity, **spent)
    await store.append(Lease(run_id), [RunStarted(seq=1, at=at, run_id=run_id, team="t", **keys), stopped])


async def test_runs_add_up_by_anything_and_under_any_filter(store):
    await add(store, "a", 1.0, user="ada")
    await add(store, "b", 2.0, "failed", at=86_400, user="ada")
    await add(store, "c", 4.0, user="ada", caller="shop", labels={"note": '"experiment": '})
    await add(store, "d", 8000.0, labels={"experiment": "x"})

    async def totals(by, *figures, **where):
        found = await store.usage(by, RunFilter(**where))
        return {(each.key, *(getattr(each, name) for name in figures)) for each in found}

    assert await totals("user", "caller", "cost", is_trial=False) == {("ada", None, 3), ("ada", "shop", 4)}
    assert await totals("day", "runs", "failed") == {("1970-01-01", 3, 0), ("1970-01-02", 1, 1)}
    assert await totals("agent", "runs", "input_tokens", "seconds", user="ada") == {("clerk", 3, 90, 7)}
    assert await totals("model", "cost", "unpriced", since=5) == {("small", 2, 0), ("large", None, 2)}
    assert await totals("tool", "calls", "failures", kind="run", agent="clerk") == {("pay", 12, 4)}
    assert await totals("status", "first_stop") == {("completed", 1), ("failed", 86_401)}
    assert await totals("duration", status="completed") == {("1.0",), ("5.0",), (None,)}
    assert await totals("team", "output_tokens") == {("t", 12)}
    assert await totals("team", team="other") == await totals("team", has_ended=False) == set()


async def test_two_processes_together_let_in_exactly_so_many(store, other):
    waits = await asyncio.gather(*(each.add_start("ada", 100, 7) for each in [store, other] * 10))

    assert sorted(waits) == [0] * 7 + [60] * 13
    assert [await store.add_start("ada", now, 7) for now in (159, 160)] == [1, 0]
    assert await store.add_start("bob", 100, 7) == 0


async def test_cost_adds_up_within_a_day(store, other):
    await asyncio.gather(*(each.add_cost("ada", 1, 0.5) for each in [store, other] * 3))

    assert [await store.add_cost("ada", day, 1) for day in (1, 2, 1)] == [4, 1, 2]
