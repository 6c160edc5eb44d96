"""The list of dialogues, below the browser."""

import asyncio

from retinue.config.schema import Database
from retinue.console import dialogues, requests
from retinue.dialogue import InProcess, Peer
from retinue.journal.open import open_store
from tests.support.dialogues import haggle


async def refuse(dialogue, arrived):
    await dialogue.send("refuse")


async def test_each_dialogue_is_one_row_with_one_outcome_whatever_the_search(monkeypatch):
    store, network = open_store(Database()), InProcess()
    buyer, seller = (Peer(name, network, store=store) for name in ("buyer", "seller"))
    seller.play("negotiation", "responder", refuse)
    async with buyer, seller:
        opening = (buyer.open("negotiation", "propose", {"price": n}, to="seller") for n in range(5))
        await asyncio.gather(*(dialogue.receive() for dialogue in await asyncio.gather(*opening)))
    await haggle(store, note="a Walnut table")
    monkeypatch.setattr(dialogues, "PAGE_SIZE", 2)

    async def rows(**wanted):
        found = await dialogues.list_dialogues(store, requests.DialoguesWanted(**wanted))
        return found["runs"] + (await rows(**wanted | found["older"]) if found["older"] else [])

    everything = await rows()
    assert len({row["conversation"] for row in everything}) == len(everything) == 6
    outcomes = [{(side["label"], side["tone"]) for side in row["outcomes"]} for row in everything]
    assert outcomes == [{("agreed", "good")}, *[{("refused", "caution")}] * 5]
    assert await rows(text="table walnut") == await rows(text="as responder walnut") == everything[:1]
    assert len(await rows(agent="buyer", peer="seller")) == 6
    assert await rows(agent="buyer", peer="sell") == []
