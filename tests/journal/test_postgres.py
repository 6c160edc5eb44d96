"""What only the PostgreSQL store has to live with. Its contract is in test_store.py."""

import asyncio
import time
from contextlib import aclosing, suppress
from pathlib import Path

import pytest

from retinue.errors import InputError, RetinueError
from retinue.journal.events import Noted, RunStarted, RunStopped
from retinue.journal.postgres import PostgresStore
from retinue.journal.postgres_backlog import Backlog
from retinue.journal.postgres_schema import FORMAT_VERSION
from retinue.journal.store import JournalUnavailable, Lease, LeaseLost, RunHeld, Signal
from tests.support import free_port

A = Lease("a")
STARTED = RunStarted(seq=1, run_id="a", team="t")


@pytest.fixture
async def store(postgres_url):
    async with aclosing(PostgresStore(postgres_url)) as store:
        yield store


def note(seq):
    return Noted(seq=seq, text="note")


class LossyProxy:
    """Stands before the test's server, and cuts a connection in place of passing on a committed answer."""

    def __init__(self, port):
        self.port, self.lose_after, self.lost = port, None, 0

    async def serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
        is_doomed = False

        async def forward():
            nonlocal is_doomed
            while data := await from_client.read(65536):
                if self.lose_after and self.lose_after in data:
                    is_doomed, self.lose_after = True, None
                to_server.write(data)
            to_server.close()

        forwarding = asyncio.create_task(forward())
        with suppress(ConnectionError):
            while data := await from_server.read(65536):
                if not is_doomed:
                    to_client.write(data)
                elif data.endswith(b"Z\0\0\0\5I"):  # ready for the next statement, so this one is committed
                    self.lost += 1
                    break
        forwarding.cancel()
        to_client.close()
        to_server.close()


async def test_a_write_whose_answer_was_lost_happens_once(postgres, postgres_url):
    proxy = LossyProxy(postgres.port)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1") as server:
        url = postgres_url.replace(str(postgres.port), str(server.sockets[0].getsockname()[1]), 1)
        async with aclosing(PostgresStore(url)) as store:

            async def unanswered(statement, write):
                proxy.lose_after = statement
                return await write

            await unanswered(b"SELECT append", store.append(A, [STARTED]))
            await unanswered(b"SET signals", store.signal("a", Signal("message", "once")))
            assert await unanswered(b"SELECT append", store.append(A, [note(2)])) == [
                Signal("message", "once")
            ]
            await unanswered(b"SELECT append", store.append(A, [RunStopped(seq=3, status="waiting")]))
            await store.append(await unanswered(b"SET epoch", store.claim("a")), [note(4)])
            assert await unanswered(b"INTO records", store.put("space", "key", 1, replace=False))
            assert [event.seq for event in await store.events("a")] == [1, 2, 3, 4]
    assert proxy.lost == 6


@pytest.mark.parametrize("crash", [False, True])
async def test_appends_go_on_through_a_restart(store, postgres, crash):
    restarting = None

    async def write(run_id):
        await store.append(Lease(run_id), [RunStarted(seq=1, run_id=run_id, team="t")])
        written = 1
        while restarting is None or not restarting.done():
            await store.append(Lease(run_id), [note(written := written + 1)])
        assert [event.seq for event in await store.events(run_id)] == list(range(1, written + 1))
        with pytest.raises(RunHeld):
            await store.claim(run_id)

    await store.append(A, [STARTED])
    writing = asyncio.gather(*(write(str(number)) for number in range(20)))
    await asyncio.sleep(0.1)
    restarting = asyncio.create_task(
        asyncio.to_thread(lambda: (postgres.stop(crash=crash), postgres.start()))
    )
    await writing


async def test_an_owner_that_was_cut_off_shows_itself_before_it_writes(store, postgres, postgres_url):
    await store.append(A, [STARTED])
    for seq in range(2, 5):
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        postgres.execute(
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}", postgres_url
        )
        await store.append(A, [note(seq)])
        assert postgres.execute(
            "SELECT retinue.is_held(owner, claimed_at) FROM retinue.runs", postgres_url
        ) == [(True,)]


async def test_a_worker_that_has_only_just_connected_takes_nobody_for_dead(store, postgres_url):
    await store.append(A, [STARTED, RunStopped(seq=2, status="queued")])
    await store.claim("a")
    await store.aclose()
    async with aclosing(PostgresStore(postgres_url, idle_timeout=2)) as newcomer:
        backlog = Backlog(newcomer, "t")
        with pytest.raises(RunHeld):
            await backlog.take("a")
        await asyncio.sleep(2)
        assert await backlog.take("a") == Lease("a", 2)


async def test_a_lease_is_given_up_after_too_long_an_outage(postgres, postgres_url):
    async with aclosing(PostgresStore(postgres_url, reconnect_timeout=0.3)) as store:
        await store.append(A, [STARTED])
        postgres.stop()
        try:
            with pytest.raises(JournalUnavailable, match="does not answer"):
                await store.append(A, [note(2)])
        finally:
            postgres.start()
        with pytest.raises(JournalUnavailable):
            await store.append(A, [note(3)])  # it would leave a gap
        await store.append(Lease("b"), [RunStarted(seq=1, run_id="b", team="t")])
        await store.append(await store.claim("a"), [note(2)])


async def test_reads_that_pile_up_in_an_outage_give_up_together(postgres, postgres_url):
    async with aclosing(PostgresStore(postgres_url, reconnect_timeout=1)) as store:
        await store.get("space", "key")
        postgres.stop()
        try:
            reads = asyncio.gather(*(store.get("space", "key") for _ in range(80)), return_exceptions=True)
            outcomes = await asyncio.wait_for(reads, 15)  # in turns, they would take 20 s
        finally:
            postgres.start()
    assert all(isinstance(outcome, JournalUnavailable) for outcome in outcomes)


async def test_an_append_that_is_answered_after_a_takeover_fails(postgres, postgres_url):
    async with aclosing(PostgresStore(postgres_url, idle_timeout=0.5)) as frozen:
        await frozen.append(A, [STARTED])
        appending = asyncio.create_task(frozen.append(A, [note(2)]))
        await asyncio.sleep(0)
        while not postgres.execute("SELECT 1 FROM retinue.events WHERE seq = 2", postgres_url):
            pass
        postgres.execute("UPDATE retinue.runs SET epoch = 1", postgres_url)
        time.sleep(0.3)  # the event loop stands still, as in a frozen process
        with pytest.raises(LeaseLost):
            await appending


async def test_a_refused_append_does_not_sink_its_batch(store):
    await store.append(A, [STARTED])
    appends = [store.append(A, events) for events in ([note(2)], [note(3)], [note(1)], [note(4)])]
    outcomes = await asyncio.gather(*appends, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [list, list, RetinueError, list]


async def test_many_may_create_the_journal_at_once(postgres_url):
    stores = [PostgresStore(postgres_url) for _ in range(6)]
    assert await asyncio.gather(*(store.runs() for store in stores)) == [[]] * 6
    await asyncio.gather(*(store.aclose() for store in stores))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
async def test_a_journal_of_every_format_is_read_and_written(store, postgres, postgres_url, version):
    postgres.execute((Path(__file__).parent / f"frozen/postgres-v{version}.sql").read_text(), postgres_url)
    assert (await store.summary("a")).input == (await store.events("a"))[0].input == "nul \0"
    assert await store.append(await store.claim("a"), [note(3)]) == [Signal("pause")]
    assert await store.scan("space") == [("key", {"n": 1})]


async def test_a_newer_format_is_refused(store, postgres, postgres_url):
    await store.runs()
    await store.aclose()
    postgres.execute("UPDATE retinue.format SET version = 99", postgres_url)
    with pytest.raises(InputError, match="has format 99"):
        await store.runs()


async def test_a_wrong_address_is_named_without_its_password(postgres):
    here = f"127.0.0.1:{postgres.port}"
    causes = {
        f"postgresql://retinue:hunter2@127.0.0.1:{free_port()}/runs": "refused",
        f"postgresql://retinue:hunter2@{here}/missing": "does not exist",
        f"postgresql://retinue:hunter2%@{here}/runs": "percent-encoded",
        f"postgresql://retinue:my@hunter2@{here}/runs": "percent-encoded",
        f"postgresql://retinue:hunter2/3@{here}/runs": "percent-encoded",
        f"mysql://retinue:hunter2@{here}/runs": "not a PostgreSQL address",
        "runs.db": "database.path",
        postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0"): "UTF-8",
    }
    for url, cause in causes.items():
        with pytest.raises(InputError, match=cause) as raised:
            await PostgresStore(url).append(A, [STARTED])
        assert "hunter2" not in str(raised.value)
