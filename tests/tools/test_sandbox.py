import asyncio
import socket
from pathlib import Path

import pytest

from retinue.errors import Refusal, ToolError
from retinue.tools.sandbox import pool
from retinue.tools.sandbox.jail import Grants
from retinue.tools.sandbox.pool import SandboxedCall
from retinue.tools.sandbox.worker import Program
from tests.support.registry import needs_sandbox

needs_sandbox()


def call(body, seconds=30, confined=True, named=None, **grants):
    code = f"import os, socket, time\nseen = []\ndef tool(**named):\n    {body}\n".encode()
    program = Program("tool", code, Path("tool.py"), Grants(**grants), seconds, 256, confined)
    return SandboxedCall(program, named or {}, {})


def test_a_worker_stays_warm_and_printing_does_not_disturb_it():
    body = "print('noise'); os.write(1, b'more'); seen.append(1); return len(seen)"
    assert [call(body).run_sync() for _ in range(3)] == [1, 2, 3]


def test_a_result_is_whole_or_an_error():
    rows = "import sqlite3; db = sqlite3.connect(':memory:'); db.row_factory = sqlite3.Row"
    assert call(f"{rows}; return [db.execute('select 1 as n'), range(2)]").run_sync() == [[{"n": 1}], [0, 1]]
    assert call("async def pages():\n        yield 1\n    return pages()").run_sync() == [1]
    with pytest.raises(ToolError, match="no JSON form"):
        call("return [object()]").run_sync()


def test_only_declared_folders_can_be_read_or_written(tmp_path):
    note = tmp_path / "note"
    note.write_text("hello")
    read, write = f"return open({str(note)!r}).read()", f"open({str(note)!r}, 'w').write('changed')"
    with pytest.raises(ToolError, match="FileNotFoundError"):
        call(read).run_sync()
    assert call(read, read=(tmp_path,)).run_sync() == "hello"
    with pytest.raises(ToolError, match="Read-only"):
        call(write, read=(tmp_path,)).run_sync()
    call(write, write=(tmp_path,)).run_sync()
    assert note.read_text() == "changed"


def test_only_declared_variables_are_seen(monkeypatch):
    monkeypatch.setenv("DECLARED", "yes")
    monkeypatch.setenv("UNDECLARED", "no")
    assert call("return dict(os.environ)", variables=("DECLARED",)).run_sync() == {"DECLARED": "yes"}


def test_the_network_is_closed_unless_declared():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        body = f"socket.create_connection({listener.getsockname()}).close(); return 'connected'"
        with pytest.raises(ToolError, match="refused"):
            call(body).run_sync()
        assert call(body, network=True).run_sync() == "connected"


def test_installed_packages_can_be_imported_and_a_model_is_returned_as_data():
    body = "import pydantic; return pydantic.create_model('Pet', legs=(int, 4))()"
    assert call(body).run_sync() == {"legs": 4}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("raise ValueError('no')", "ValueError: no"),
        ("raise SystemExit(2)", "SystemExit"),
        ("os._exit(7)", "crashed with exit code 7"),
        ("return len(bytearray(2**30))", "256 MB of memory"),
        ("return 'x' * 9 * 2**20", "more than 8 MB"),
        ("open('big', 'wb').write(bytes(70 * 2**20))", "No space"),
        ("open('big', 'wb').truncate(2**30 + 1)", "File too large"),
    ],
)
def test_a_fault_is_a_tool_error_and_the_next_call_works(body, cause):
    either = f"if not named: return 'fine'\n    {body}"
    with pytest.raises(ToolError, match=cause):
        call(either, named={"fail": True}).run_sync()
    assert call(either).run_sync() == "fine"


@pytest.mark.parametrize("confined", [True, False])
def test_a_hang_is_stopped(confined):
    with pytest.raises(ToolError, match=r"timed out after 0\.3 seconds"):
        call("time.sleep(600)", seconds=0.3, confined=confined).run_sync()


async def test_cancelling_a_call_ends_its_process(tmp_path):
    beats = tmp_path / "beats"
    body = f"while True: open({str(beats)!r}, 'a').write('.'); time.sleep(0.01)"
    running = asyncio.create_task(call(body, write=(tmp_path,)).run())
    while not beats.exists():
        await asyncio.sleep(0.01)
    running.cancel()
    async with asyncio.timeout(20):
        while beats.exists():
            beats.unlink()
            await asyncio.sleep(0.3)


def test_without_bubblewrap_it_refuses_unless_the_sandbox_is_off(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Refusal, match="apt install bubblewrap"):
        call("return 'unconfined'").run_sync()
    assert call("return 'unconfined'", confined=False).run_sync() == "unconfined"


def test_the_number_of_processes_is_limited():
    assert call("import resource; return resource.getrlimit(resource.RLIMIT_NPROC)").run_sync() == [256, 256]


def test_the_worker_that_was_idle_longest_makes_room(monkeypatch):
    pool.close_idle_workers()
    monkeypatch.setattr(pool, "MAX_IDLE_WORKERS", 2)
    calls = [call(f"seen.append({name!r}); return len(seen)") for name in "abcba"]
    assert [each.run_sync() for each in calls] == [1, 1, 1, 2, 1]


async def test_calls_wait_while_sixteen_workers_are_busy(tmp_path):
    body = (
        f"os.chdir({str(tmp_path)!r}); os.mkdir(named['name'])\n"
        "    while not os.path.exists('go'): time.sleep(0.1)"
    )
    calls = [call(body, seconds=120, named={"name": str(number)}, write=(tmp_path,)) for number in range(17)]
    running = asyncio.gather(*(each.run() for each in calls))
    while len(list(tmp_path.iterdir())) < 16:
        await asyncio.sleep(0.05)
    await asyncio.sleep(0.5)
    busy = len(list(tmp_path.iterdir()))
    (tmp_path / "go").touch()
    assert (busy, len(await running)) == (16, 17)
