import asyncio
import json
import signal
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from retinue.config.schema import Database
from retinue.dialogue import InProcess, Keys, Peer, persistence, validation
from retinue.dialogue.reputation import standings
from retinue.journal.events import decode
from retinue.journal.open import open_store
from retinue.journal.sqlite import SQLiteStore
from retinue.journal.store import Lease, RunFilter
from tests.support.dialogues import Puppet, echo, eventually, haggle, keep_silent, message, write_protocol
from tests.support.postgres import postgres, postgres_url  # noqa: F401

FROZEN = Path(__file__).with_name("journal-format-1.json")


@pytest.fixture
async def store():
    async with aclosing(SQLiteStore(Path("runs.db"))) as opened:
        yield opened


async def test_dialogues_and_standing_outlive_a_restart_on_postgresql(postgres_url):  # noqa: F811
    network = InProcess()
    async with aclosing(open_store(Database(url=postgres_url))) as store:
        async with Peer("asker", network, store=store) as asker:
            await Puppet("answerer", network).join()
            await asker.open("query", "query", to="answerer", conversation_id="c-1")
        asker = Peer("asker", network, store=store)
        asker.play("query", "asker", good_outcomes=["answered"])
        async with asker:
            assert await Puppet("answerer", network).say("asker", "inform")
        assert (await store.summary("c-1@asker")).output == "answered"
        assert [round(each.score, 2) for each in await standings(store)] == [0.67]


async def test_a_last_move_arrives_though_its_receiver_closes_first(store):
    await haggle(store)
    assert [(run.status, run.output) for run in await store.runs()] == [("completed", "agreed")] * 2


async def drops(store):
    runs = await store.runs(RunFilter(kind="dialogue", text="dropped messages"))
    events = [event for run in reversed(runs) for event in await store.events(run.run_id)]
    return [event.reason for event in events if event.type == "dialogue_dropped"]


async def test_each_side_is_a_run_of_the_journal(store):
    network = InProcess()
    asker, answerer = (Peer(name, network, store=store) for name in ("asker", "answerer"))
    answerer.play("query", "answerer", echo)
    async with asker, answerer:
        await (await asker.open("query", "query", "hi", to="answerer", conversation_id="c")).ended()
    runs = await store.runs(RunFilter(kind="dialogue"))
    assert {(run.run_id, run.status, run.output) for run in runs} == {
        ("c@asker", "completed", "answered"),
        ("c@answerer", "completed", "answered"),
    }
    assert [event.type for event in await store.events("c@asker")][1:-1] == [
        "dialogue_sent",
        "dialogue_received",
        "dialogue_ended",
    ]


KILLED_WHILE_THINKING = """
import asyncio, os, pathlib, signal
from retinue.dialogue import InProcess, Peer
from retinue.journal.sqlite import SQLiteStore

async def die(dialogue, message):
    os.kill(os.getpid(), signal.SIGKILL)

async def main():
    network, store = InProcess(), SQLiteStore(pathlib.Path("runs.db"))
    asker, answerer = Peer("asker", network, store=store), Peer("answerer", network, store=store)
    answerer.play("query", "answerer", die)
    async with asker, answerer:
        await (await asker.open("query", "query", "hi", to="answerer", conversation_id="c")).ended()

asyncio.run(main())
"""


async def test_a_dialogue_survives_kill_9(store):
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_THINKING]).returncode == -signal.SIGKILL
    network = InProcess()
    asker, answerer = (Peer(name, network, store=store) for name in ("asker", "answerer"))
    answerer.play("query", "answerer", echo)
    async with asker:
        dialogue = asker.dialogues["c"]
        async with answerer:
            assert (await dialogue.receive()).content == "hi"
    assert [(await store.summary(run)).output for run in ("c@asker", "c@answerer")] == ["answered"] * 2


async def test_a_handled_message_is_not_handled_again_and_the_clock_runs_on(store):
    network, calls, now = InProcess(), [], 0

    async def note(dialogue, arrived):
        calls.append(arrived and arrived.content)

    asker = await Puppet("asker", network).join()
    for now in (1000, 1010, 1061):
        answerer = Peer("answerer", network, store=store, clock=lambda now=now: now)
        answerer.play("query", "answerer", note)
        async with answerer:
            if now == 1000:
                await asker.say("answerer", "query", "hi", sent_at=now)
            await eventually(lambda now=now: len(calls) == (1 if now < 1060 else 2))
    assert calls == ["hi", None]
    assert (await store.summary("c-1@answerer")).output == "expired"


async def test_a_dialogue_whose_protocol_has_changed_fails_with_the_reason(store):
    network = InProcess()
    await Puppet("b", network).join()
    protocol = write_protocol("open a request asked", "asked b inform done", final="done")
    async with Peer("a", network, store=store) as peer:
        await peer.open(protocol, "request", to="b", conversation_id="c")
    write_protocol("open a request renamed", "renamed b inform done", final="done")
    async with Peer("a", network, store=store) as peer:
        assert peer.dialogues == {}
    assert "protocol has changed" in (await store.summary("c@a")).error


async def test_forged_altered_and_replayed_messages_are_dropped_without_blame(store):
    network, keys, forger, calls = InProcess(), Keys(), Keys(), []
    for name in ("asker", "answerer", "other"):
        keys.generate(name)
    for name in ("asker", "nobody"):
        forger.generate(name)

    async def answer(dialogue, arrived):
        calls.append(arrived.content)
        await echo(dialogue, arrived)

    def frame(signer=keys, sender="asker", receiver="answerer", **more):
        return signer.sign(sender, message(sender, receiver, "query", "pay 1", **more).encode())

    genuine = frame()
    first_life = {
        "forged or altered": [frame(forger), frame().replace(b"pay 1", b"pay 9")],
        "unsigned": [genuine[129:]],
        "unknown key": [frame(forger, "nobody")],
        "misaddressed": [frame(receiver="other")],
        "stale": [frame(sent_at=1), frame(sent_at=None)],
        "unreadable": [b"", b"\xff" * 200, b'{"message_id": 1}', b'{"content":' + b"[" * 100_000],
        "too large": [b"{" + b" " * 600_000],
        None: [genuine],
        "replayed": [genuine],
    }
    await Puppet("asker", network).join()
    for life in (first_life, {"replayed": [genuine]}):
        answerer = Peer("answerer", network, keys=keys, store=store)
        answerer.play("query", "answerer", answer, bad_outcomes=["error", "expired"])
        async with answerer:
            for each in (each for frames in life.values() for each in frames):
                assert await network.send("", "answerer", each)
        assert answerer.reputation.standings() == []
    assert calls == ["pay 1"]
    expected = [reason for reason, frames in first_life.items() if reason for _ in frames]
    assert await drops(store) == [*expected, "replayed"]


async def test_forgetting_old_ids_lets_no_replay_in_and_rubbish_cannot_fill_the_journal(store, monkeypatch):
    monkeypatch.setattr(validation, "MAX_REMEMBERED", 2)
    monkeypatch.setattr(persistence, "MAX_DROPS_PER_MINUTE", 3)
    network, heard = InProcess(), []
    listener = Peer("listener", network, store=store, clock=lambda: 100)

    async def hear(broadcast):
        heard.append(broadcast.content)

    listener.listen("news", hear)
    frames = [message("a", None, "inform", n, topic="news", sent_at=n).encode() for n in range(5)]
    async with listener:
        for frame in frames * 2:
            await network.publish("a", "news", frame)
        await asyncio.sleep(0)
    assert (heard, await drops(store)) == ([0, 1, 2, 3, 4], ["replayed"] * 3)


async def test_format_1_is_still_read(store):
    frozen = json.loads(FROZEN.read_text(encoding="utf-8"))
    events = [decode(event.pop("type"), json.dumps(event)) for event in frozen["events"]]
    await store.append(Lease(events[0].run_id), events)
    await store.put("reputation", *frozen["reputation"])
    buyer = Peer("buyer", InProcess(), store=store, team="shop", clock=lambda: 1000)
    buyer.play("negotiation", "proposer", keep_silent)
    async with buyer:
        dialogue = buyer.dialogues["c-1"]
        assert (dialogue.state, dialogue.messages[-1].content, dialogue.goal) == ("countered", 12, "under 15")
        assert buyer.reputation.standing("seller") == pytest.approx(3 / 4.5)
    (standing,) = await standings(store, lambda: 1000)
    assert (standing.agent, standing.peer, standing.score) == ("buyer", "seller", pytest.approx(3 / 4.5))
