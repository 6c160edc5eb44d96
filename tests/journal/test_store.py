"""The contract of `Store`, held against both stores."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue.config.schema import Database
from retinue.journal.events import Noted, RunResumed, RunStarted, RunStopped
from retinue.journal.open import open_store
from retinue.journal.store import (
    Lease,
    LeaseLost,
    RunExists,
    RunFilter,
    RunHeld,
    RunSummary,
    SessionKey,
    Signal,
    UnknownRun,
)

AWKWARD = "nul \0, one \1\1\2, quote '\", backslash \\u0000, %s %(x)s :x, é 🙂"

OWNER = """
import asyncio, sys
from retinue.config.schema import Database
from retinue.journal.events import RunStarted
from retinue.journal.open import open_store
from retinue.journal.store import Lease

store = open_store(Database.model_validate_json(sys.argv[1]))
asyncio.run(store.append(Lease("a"), [RunStarted(seq=1, run_id="a", team="t")]))
print("stored", flush=True)
sys.stdin.read()
"""


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return Database(path=tmp_path / "runs.db")
    return Database(url=request.getfixturevalue("postgres_url"))


@pytest.fixture
async def store(database):
    async with aclosing(open_store(database)) as store:
        yield store


@pytest.fixture
async def other(database):
    """The same journal, as another process has it."""
    async with aclosing(open_store(database)) as store:
        yield store


async def start(store, run_id, **keys):
    await store.append(Lease(run_id), [RunStarted(seq=1, run_id=run_id, **{"team": "t"} | keys)])
    return Lease(run_id)


async def finish(store, run_id, status="completed", output=None, error=None, at=0, **keys):
    stopped = RunStopped(seq=2, at=at, status=status, output=output or run_id, error=error)
    await store.append(await start(store, run_id, **keys), [stopped])


def note(seq):
    return Noted(seq=seq, text=f"note {seq}")


async def ids(store, limit=100, **where):
    return [summary.run_id for summary in await store.runs(RunFilter(**where), limit)]


async def seqs(store, run_id="a"):
    return [event.seq for event in await store.events(run_id)]


@pytest.mark.parametrize("sync", [False, True])
async def test_events_come_back_as_they_were_appended(store, other, sync):
    events = [
        RunStarted(seq=1, at=1.1, run_id="a", team="t", context={"n": [1, 2.5, None]}),
        note(2),
        note(3),
    ]
    assert await store.append(Lease("a"), events, sync=sync) == []
    assert await other.events("a") == events
    assert await other.events("a", after=2) == [note(3)]
    assert await other.events("a", after=3) == []


async def test_an_append_is_all_or_none(store):
    lease = await start(store, "a")
    with pytest.raises(Exception, match="journal"):
        await store.append(lease, [note(2), note(2)])
    assert await seqs(store) == [1]


async def test_an_id_is_used_once(store, other):
    outcomes = await asyncio.gather(*(start(s, "a") for s in (store, other, store)), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["Lease", "RunExists", "RunExists"]
    with pytest.raises(RunExists):
        await store.append(Lease("a"), [RunStarted(seq=1, run_id="a", team="t"), note(2)])
    assert await seqs(store) == [1]


async def test_stopping_gives_up_the_lease(store, other):
    await finish(store, "a", "waiting")
    with pytest.raises(LeaseLost):
        await store.append(Lease("a"), [note(3)])
    assert await other.claim("a") == Lease("a", 1)


async def test_appends_keep_their_order_and_survive_cancellation(store):
    events = [RunStarted(seq=1, run_id="a", team="t"), *map(note, range(2, 200))]
    appends = [asyncio.create_task(store.append(Lease("a"), [event])) for event in events]
    await asyncio.sleep(0)
    for append in appends:
        append.cancel()
    await store.append(Lease("a"), [RunStopped(seq=200, status="interrupted")])
    assert await seqs(store) == list(range(1, 201))


async def test_a_void_lease_does_not_harm_the_appends_beside_it(store):
    lease = await start(store, "a")
    appends = [store.append(held, [note(2)]) for held in (Lease("a", 7), Lease("none"), lease)]
    outcomes = await asyncio.gather(*appends, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [LeaseLost, LeaseLost, list]


async def test_a_living_owner_keeps_its_run_unless_forced(store, other):
    old = await start(store, "a")
    for claimant in (store, other):
        with pytest.raises(RunHeld):
            await claimant.claim("a")
    new = await other.claim("a", force=True)
    for events in ([note(2)], []):
        with pytest.raises(LeaseLost):
            await store.append(old, events, sync=True)
    await store.release(old)
    await other.append(new, [note(2)])
    assert await seqs(store) == [1, 2]


async def test_one_of_many_claimants_wins(store, other):
    await finish(store, "a", "waiting")
    outcomes = await asyncio.gather(*(s.claim("a") for s in (store, other) * 4), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["Lease"] + ["RunHeld"] * 7


async def test_a_killed_owner_leaves_its_events_and_frees_its_run(store, database):
    command = [sys.executable, "-c", OWNER, database.model_dump_json()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline().strip() == b"stored"
        assert (await store.summary("a")).status == "running"
        with pytest.raises(RunHeld):
            await store.claim("a")
        owner.kill()
    async with asyncio.timeout(5):  # far less than the idle timeout that frees a frozen owner's runs
        while await ids(store, status="interrupted") != ["a"]:
            await asyncio.sleep(0.01)
    await store.append(await store.claim("a"), [RunResumed(seq=2)])
    assert (await store.summary("a")).status == "running"
    assert await seqs(store) == [1, 2]


async def test_release_leaves_the_status_as_it_was(store, other):
    await finish(store, "a", "waiting")
    lease = await store.claim("a")
    await store.release(lease)
    assert (await store.summary("a")).status == "waiting"
    with pytest.raises(LeaseLost):
        await store.append(lease, [note(3)])
    assert await other.claim("a") == Lease("a", 2)


async def test_each_append_returns_every_signal(store, other):
    lease = await start(store, "a")
    signals = [Signal("message", AWKWARD), Signal("pause"), Signal("pause")]
    for signal in signals:
        await other.signal("a", signal)
    assert await store.append(lease, [note(2)]) == signals
    assert await store.append(lease, [note(3)]) == signals


async def test_an_unknown_run_is_named(store):
    for asked in (
        store.events("x"),
        store.summary("x"),
        store.claim("x"),
        store.signal("x", Signal("pause")),
    ):
        with pytest.raises(UnknownRun, match="no run 'x'"):
            await asked


async def test_the_summary_follows_the_run(store):
    begun = {"kind": "swarm", "team": "t", "session": "s", "caller": "c", "labels": {"k": "v"}}
    totals = {"agent": "x", "error": "no", "input_tokens": 2**40, "output_tokens": 4, "cost": 0.1, "steps": 2}
    lease = await start(store, "a", input="i" * 600, at=1766000000.123456, **begun)
    await store.append(
        lease, [RunStopped(seq=2, at=9.5, status="failed", output={"é": 1}, seconds=3, **totals)]
    )
    assert await store.summary("a") == RunSummary(
        run_id="a",
        number=1,
        status="failed",
        input="i" * 500,
        output='{"é": 1}',
        started_at=1766000000.123456,
        stopped_at=9.5,
        seconds=3,
        **begun,
        **totals,
    )
    await store.append(await store.claim("a"), [RunResumed(seq=3)])
    resumed = await store.summary("a")
    assert (resumed.status, resumed.error) == ("running", None)


async def test_runs_are_listed_newest_first_and_filtered(store):
    await finish(store, "one", input="Élan 100%", session="s", caller="ada", at=10)
    await finish(store, "two", "failed", output="Second", error="Out of TEA", team="u", at=20)
    await start(store, "three", kind="dialogue")
    assert [summary.run_id for summary in await store.runs()] == ["three", "two", "one"]
    assert await ids(store, limit=2) == ["three", "two"]
    assert await ids(store, before=(await store.summary("two")).number) == ["one"]
    for where in ({"session": "s"}, {"caller": "ada"}, {"team": "t", "kind": "run"}, {"stopped_before": 20}):
        assert await ids(store, **where) == ["one"]
    assert await ids(store, status="failed") == ["two"]
    assert await ids(store, status="running") == ["three"]
    for text, found in {"éLAN": "one", "%": "one", "sECOND": "two", "tea": "two", "THR": "three"}.items():
        assert await ids(store, text=text) == [found]


async def test_a_session_is_its_completed_runs(store):
    async def session(caller=None, before=None, limit=10):
        entries = await store.session(
            SessionKey("t", "s", caller), limit=limit, last=before and (before, None)
        )
        return [entry.stopped.output for entry in entries]

    for run_id in "abc":
        await finish(store, run_id, session="s")
    await finish(store, "failed", "failed", session="s")
    await finish(store, "ada's", session="s", caller="ada")
    await finish(store, "another team's", session="s", team="u")
    await finish(store, "another session's", session="z")
    assert await session() == ["a", "b", "c"]
    assert await session(limit=2) == ["b", "c"]
    assert await session(before="c") == ["a", "b"]
    assert await session("ada") == ["ada's"]


async def test_only_idle_old_runs_are_removed(store):
    for run_id, at in {"old": 1, "unnamed": 1, "claimed": 1, "resumed": 1, "new": 9}.items():
        await finish(store, run_id, "failed", at=at)
    await store.claim("claimed")
    await store.append(lease := await store.claim("resumed"), [RunResumed(seq=3)])
    await store.release(lease)
    assert await store.remove(["old", "claimed", "resumed", "new", "unknown"], stopped_before=5) == 1
    assert await ids(store) == ["new", "resumed", "claimed", "unnamed"]
    await start(store, "old")
    assert await seqs(store, "old") == [1]


async def test_any_text_survives(store):
    await finish(store, AWKWARD, input=AWKWARD, error=AWKWARD, team=AWKWARD, session=AWKWARD, caller=AWKWARD)
    summary = await store.summary(AWKWARD)
    assert {summary.run_id, summary.input, summary.output, summary.error, summary.session} == {AWKWARD}
    assert (await store.events(AWKWARD))[0].input == AWKWARD
    assert await ids(store, text="\0, ONE", team=AWKWARD) == [AWKWARD]
    assert len(await store.session(SessionKey(AWKWARD, AWKWARD, AWKWARD), limit=1)) == 1
    assert await store.remove([AWKWARD], stopped_before=1) == 1


async def test_a_search_finds_words_in_any_order_and_anywhere(store):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,hidden"}}
    await finish(
        store, "a", input="filler " * 200 + "Große ÄPFEL 退款申请", error="Too late", session="Shop-7"
    )
    await finish(store, "b", input=[{"type": "text", "text": "late\nagain"}, image])
    for query, found in {
        "late äpfel": ["a"],
        "LATE": ["b", "a"],
        "shop-7 退款": ["a"],
        "again late äpfel": [],
        "hidden": [],
        " ": ["b", "a"],
    }.items():
        assert await ids(store, text=query) == found, query


async def test_signals_can_be_read_without_a_lease(store):
    await finish(store, "a", "paused")
    await store.signal("a", Signal("message", "Hi\0"))
    assert await store.signals("a") == [Signal("message", "Hi\0")]


async def test_records(store, other):
    assert await store.get("space", "k") is None
    assert await store.put("space", "k", {"b": [1, AWKWARD], "a": None}, replace=False)
    assert not await other.put("space", "k", 2, replace=False)
    assert list((await other.get("space", "k")).items()) == [("b", [1, AWKWARD]), ("a", None)]
    assert await store.get("elsewhere", "k") is None
    assert await store.put("space", "k", 3)
    assert await store.get("space", "k") == 3
    await store.delete("space", "k")
    await store.delete("space", "k")
    assert await store.scan("space") == []


def test_scans_go_by_code_point(database):
    store, spaces = open_store(database), iter(range(10_000))
    keys = st.text("\0\1\2aB_%é🙂", max_size=3)

    @settings(max_examples=40)
    @given(st.sets(keys, max_size=12), keys.map(lambda key: key[:1]), keys, st.none() | st.integers(0, 5))
    def check(stored, prefix, after, limit):
        async def scan(space):
            for key in stored:
                await store.put(space, key, key)
            return await store.scan(space, prefix, after=after, limit=limit)

        expected = sorted(key for key in stored if key.startswith(prefix) and (key > after or not after))
        assert asyncio.run(scan(str(next(spaces)))) == [(key, key) for key in expected[:limit]]

    check()
    asyncio.run(store.aclose())


def test_a_store_serves_several_threads_and_opens_again_after_closing(database):
    store = open_store(database)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: asyncio.run(finish(store, str(n))), range(20)))
    asyncio.run(store.aclose())
    assert len(asyncio.run(ids(store, status="completed"))) == 20
    asyncio.run(store.aclose())
