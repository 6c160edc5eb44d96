import asyncio
from contextlib import aclosing
from pathlib import Path

import pytest

from retinue.dialogue import InProcess, Peer, Trust
from retinue.dialogue.reputation import Reputation
from retinue.journal.sqlite import SQLiteStore
from tests.support.dialogues import echo, keep_silent, on_virtual_time


class Clock:
    now = 0

    def __call__(self):
        return self.now


def test_old_evidence_fades():
    clock = Clock()
    book = Reputation("me", Trust(half_life=100), clock=clock)
    book.record("peer", good=False)
    assert book.standing("peer") == 1 / 4
    clock.now = 100
    assert book.standing("peer") == 1 / 3
    clock.now = 5000
    assert book.standing("peer") == pytest.approx(0.5)


def test_the_most_trusted_come_first_and_a_blacklisting_ends():
    clock = Clock()
    book = Reputation("me", Trust(blacklist_seconds=60), clock=clock)
    book.record("good", good=True)
    book.record("unlucky", good=False)
    assert not book.check_claim("liar", claimed="busy", observed="idle")
    assert book.standing("liar") == 1 / 6 and not book.is_blacklisted("liar")
    book.check_claim("liar", claimed="busy", observed="idle")
    everyone = ["liar", "unlucky", "stranger", "good"]
    assert book.rank(everyone) == ["good", "stranger", "unlucky"]
    clock.now = 61
    assert book.rank(everyone) == ["good", "stranger", "unlucky", "liar"]


def test_feedback_counts_by_the_standing_of_who_gives_it():
    book = Reputation("me", clock=Clock())
    for _ in range(5):
        book.record("friend", good=True)
    for _ in range(2):
        book.check_claim("liar", "busy", "idle")
    for witness in ("friend", "stranger", "liar"):
        book.hear(witness, f"blamed by {witness}", good=False)
    assert book.standing("blamed by friend") < book.standing("blamed by stranger") < 0.5
    assert book.standing("blamed by liar") == 0.5


def test_slander_is_bounded_and_never_blacklists_and_self_praise_is_ignored():
    book = Reputation("me", clock=Clock())
    for _ in range(1000):
        book.hear("slanderer", "victim", good=False)
        book.hear("slanderer", "slanderer", good=True)
    assert book.standing("victim") == pytest.approx(1 / 3)
    assert book.standing("slanderer") == 0.5
    for number in range(100):
        book.hear(f"crony-{number}", "victim", good=False)
    book.record("victim", good=False)
    assert not book.is_blacklisted("victim")


async def test_each_agent_keeps_its_own_across_restarts():
    async with aclosing(SQLiteStore(Path("runs.db"))) as store:
        async with Peer("a", InProcess(), store=store) as peer:
            for _ in range(2):
                peer.reputation.check_claim("liar", "busy", "idle")
        async with Peer("a", InProcess(), store=store) as a, Peer("ab", InProcess(), store=store) as other:
            assert a.reputation.is_blacklisted("liar")
            assert other.reputation.standing("liar") == 0.5


@on_virtual_time
async def test_outcomes_and_shared_feedback_decide_who_is_asked_first():
    network = InProcess()
    asker, listener = (Peer(name, network, trust=Trust(share=True)) for name in ("asker", "listener"))
    silent, sound = Peer("silent", network), Peer("sound", network)
    asker.play("query", "asker", good_outcomes=["answered"], bad_outcomes=["expired"])
    silent.play("query", "answerer", keep_silent, bad_outcomes=["expired"])
    sound.play("query", "answerer", echo)
    async with asker, listener, silent, sound:
        for name in await asker.find("query.answerer"):
            await (await asker.open("query", "query", to=name)).ended()
        await asyncio.sleep(1)
        assert (
            await asker.find("query.answerer") == await listener.find("query.answerer") == ["sound", "silent"]
        )
        assert silent.reputation.standing("asker") == 0.5, "its own silence is not the asker's fault"
