"""Keys and frames of the first version still work. The key in `frozen/` is RFC 8032's published one."""

import json
from pathlib import Path

import aiohttp
import pytest

from retinue.dialogue import InProcess, Keys, Message, Peer, WebSocket, open_journal
from retinue.dialogue.keys import body_of
from retinue.errors import InputError
from tests.support import free_port
from tests.support.dialogues import Puppet, echo, eventually, keep_silent

FROZEN = Path(__file__).with_name("frozen")
FRAME = (FROZEN / "frame-v1.txt").read_bytes()


def test_the_same_message_still_makes_the_same_frame_but_for_its_version():
    assert Keys.load(FROZEN).sign("asker", body_of(FRAME)) == FRAME
    assert Message.decode(body_of(FRAME)).encode() == body_of(FRAME)[:-1] + b',"version":1}'


def test_key_files_say_their_version_and_a_newer_one_is_refused():
    Keys().generate("a", "keys")
    public = Path("keys/a.pub")
    assert public.read_text().splitlines()[1] == "version: 1"
    public.write_bytes(public.read_bytes().replace(b"\n", b"\r\n"))
    assert Keys.load("keys").can_sign("a")
    public.write_text(public.read_text().replace("version: 1", "version: 2"))
    with pytest.raises(InputError, match=r"a.pub is a key file of version 2"):
        Keys.load("keys")


async def test_a_bad_frame_is_refused_by_the_name_of_its_field():
    keys, port = Keys.load(FROZEN), free_port()
    keys.generate("answerer")
    answerer = Peer("answerer", WebSocket(port), keys=keys, clock=lambda: 1799051401)
    answerer.play("query", "answerer", keep_silent)
    whole = json.loads(body_of(FRAME))

    def signed(fields):
        return keys.sign("asker", json.dumps(fields).encode())

    required = ("message_id", "sender_id", "receiver_id", "performative", "conversation_id", "sent_at")
    bad = {f"`{name}`": signed({key: whole[key] for key in whole if key != name}) for name in required}
    bad |= {"no signature": body_of(FRAME), "`version` must be 1": signed({"version": 2})}
    bad |= {"`sequence`": signed(whole | {"sequence": "first"})}
    async with answerer, aiohttp.ClientSession() as http, http.ws_connect(f"ws://127.0.0.1:{port}") as socket:

        async def answer_to(frame):
            await socket.send_json({"id": 1, "op": "send", "to": "answerer", "frame": frame.decode()})
            return await socket.receive_json()

        for named, frame in bad.items():
            answer = await answer_to(frame)
            assert answer["accepted"] is False and named in answer["error"]
        assert not answerer.dialogues
        assert [await answer_to(FRAME) for _ in range(2)] == [{"id": 1, "accepted": True}] * 2


async def test_a_sender_logs_a_refusal_and_does_not_repeat_the_frame(caplog):
    ours, theirs, near, far = Keys.load(FROZEN), Keys(), free_port(), free_port()
    theirs.generate("answerer")
    asker = Peer("asker", WebSocket(near, [f"ws://127.0.0.1:{far}"]), keys=ours)
    async with asker, Peer("answerer", WebSocket(far), keys=theirs):
        dialogue = await asker.open("query", "query", "Well?", to="answerer")
        await eventually(lambda: not dialogue.is_sending, seconds=20)
    assert caplog.text.count("answerer has no public key") == 1


async def test_a_frame_of_version_1_is_answered_and_journaled():
    keys, network, store = Keys.load(FROZEN), InProcess(), open_journal("dialogues.db")
    keys.generate("answerer")
    answerer = Peer("answerer", network, keys=keys, store=store, clock=lambda: 1799051401)
    answerer.play("query", "answerer", echo)
    asker = await Puppet("asker", network).join()
    async with answerer:
        await network.send("asker", "answerer", FRAME)
        await eventually(lambda: asker.heard)
    await store.aclose()
    assert (asker.heard[0].reply_to, asker.heard[0].content) == ("m-1", {"item": "café"})
    assert Path("dialogues.db").is_file()
