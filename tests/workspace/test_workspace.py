import asyncio
import os
import shutil
import socket
from pathlib import Path

import pytest

from retinue import Agent, InputError, Team
from retinue.config.load import load_team
from retinue.testing import ScriptedModel, call

sandboxed = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
MAIN = Path("project/src/main.py")


@pytest.fixture(autouse=True)
def project():
    for name, text in {
        "project/src/main.py": "a = 1\nb = 2\n",
        "project/.gitignore": "build/\n",
        "project/build/out.py": "a = 0\n",
        "project/.git/config": "[core]\n",
        "project/src/.env": "KEY=private\n",
        "outside/notes.txt": "private\n",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def coder(model, scopes=(), sandbox="on", **settings):
    agents = [Agent(name="coder", tools=["workspace"], oauth_scopes=scopes)]
    return Team(llm=model, agents=agents, sandbox=sandbox, workspace={"path": "project"} | settings)


def results_of(result):
    return [message["content"] for message in result.messages if message["role"] == "tool"]


async def results(*calls, **settings):
    return results_of(await coder(ScriptedModel(list(calls), "Done."), **settings).run("Work."))


def edit(old, new, **more):
    return call("edit_file", **{"path": "src/main.py", "old": old, "new": new} | more)


def shell(command):
    return call("run_command", command=command)


async def test_listing_and_searching_pass_over_what_is_ignored_or_hidden():
    assert await results(
        call("list_files"),
        call("list_files", glob="*.py"),
        call("list_files", path="build"),
        call("search_files", pattern=r"^a = \d|private"),
        call("search_files", pattern="b = ("),
        call("read_file", path="src/main.py", start_line=2),
    ) == [
        ".gitignore\nsrc/\nsrc/main.py",
        "src/main.py",
        "build/out.py",
        "src/main.py:1: a = 1",
        "Nothing matches.",
        "b = 2\n\n[Lines 2 to 2 of 2.]",
    ]


async def test_a_pattern_cannot_take_exponential_time():
    MAIN.write_text("a" * 100 + "!")
    assert await results(call("search_files", pattern="(a+)+$")) == ["Nothing matches."]


async def test_only_what_is_switched_on_and_within_scope_is_offered():
    async def offered(**settings):
        team = coder(model := ScriptedModel("Done."), **settings)
        await team.run("Work.")
        return [tool.name for tool in model.requests[0].tools]

    reading, guarded = ["list_files", "read_file", "search_files"], {"oauth_scopes": ["edit"]}
    assert await offered() == await offered(write=False) == await offered(write=guarded) == reading
    assert await offered(write=guarded, scopes=["edit"], commands=True) == [
        *reading,
        *("write_file", "edit_file", "run_command"),
    ]
    assert (await results(edit("a", "c")))[0].startswith("Refused")


@pytest.mark.parametrize(
    "path", ["../outside/notes.txt", "door/notes.txt", "link", "src/.env", "alias", "ABSOLUTE"]
)
async def test_no_path_leads_out_or_to_a_hidden_file(path):
    Path("project/door").symlink_to("../outside")
    Path("project/link").symlink_to("../outside/notes.txt")
    Path("project/alias").symlink_to("src/.env")
    path = path.replace("ABSOLUTE", str(Path("outside/notes.txt").resolve()))
    *refused, searched = await results(
        call("read_file", path=path),
        call("write_file", path=path, text="x"),
        edit("private", "x", path=path),
        call("list_files", path=path),
        call("search_files", pattern="private"),
        write=True,
    )
    assert all(each.startswith("Refused") for each in refused)
    assert searched.startswith("Nothing matches.")
    assert Path("outside/notes.txt").read_text() == "private\n"


async def test_changes_in_one_reply_run_in_order_and_none_is_lost():
    said = await results(
        edit("a = 1", "a = 3"),
        edit("b = 2", "b = 4"),
        edit("a = 3", "a = 5"),
        call("read_file", path="src/main.py"),
        call("write_file", path="new/deep/file.txt", text="hi"),
        write=True,
    )
    assert said[3] == MAIN.read_text() == "a = 5\nb = 4\n"
    assert Path("project/new/deep/file.txt").read_text() == "hi"


async def test_runs_side_by_side_lose_no_edit():
    MAIN.write_text("".join(f"<{n}>\n" for n in range(12)))
    await asyncio.gather(*(results(edit(f"<{n}>", "done"), write=True) for n in range(12)))
    assert MAIN.read_text() == "done\n" * 12


async def test_an_edit_keeps_line_ends_and_mode_and_a_bad_one_changes_nothing():
    MAIN.write_bytes(b"\xef\xbb\xbfa = 1\r\nb = 2\r\n")
    MAIN.chmod(0o755)
    os.mkfifo("project/pipe")
    said = await results(
        edit("1\nb", "1\nc"),
        edit(" = ", "="),
        edit("zebra", "z"),
        edit("a", "b", path="no/such.py"),
        call("write_file", path=".git/config", text="x"),
        call("read_file", path="pipe"),
        write=True,
    )
    assert [each.split()[0] for each in said] == ["Saved", *["Error:"] * 3, "Refused:", "Error:"]
    assert (MAIN.read_bytes(), MAIN.stat().st_mode & 0o777) == (b"\xef\xbb\xbfa = 1\r\nc = 2\r\n", 0o755)
    assert not Path("project/no").exists()


async def test_an_approval_shows_the_diff_and_holds_only_for_that_text():
    model = ScriptedModel([edit("a = 1", "a = 3"), edit("a = 3", "a = 4")], "Done.")
    team = coder(model, write={"approval": True})
    result = await team.run("Work.")
    (asked,) = result.pending
    assert asked.note == "--- a/src/main.py\n+++ b/src/main.py\n@@ -1,2 +1,2 @@\n-a = 1\n+a = 3\n b = 2"
    MAIN.write_text("a = 1\n")
    notes = []
    while result.status == "waiting":
        await team.approve(result.run_id)
        result = await team.resume(result.run_id)
        notes += [asked.note.partition("@@\n")[2] for asked in result.pending]
    assert notes == ["-a = 1\n+a = 3", "-a = 3\n+a = 4"]
    assert MAIN.read_text() == "a = 4\n"


@sandboxed
async def test_a_command_works_in_the_folder_and_reaches_nothing_else(monkeypatch):
    monkeypatch.setenv("SOME_KEY", "private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        made, *failed = await results(
            shell("echo src >> .gitignore; python -c 'import pytest; print(6 * 7)' | tee made.txt"),
            shell("cat ../outside/notes.txt"),
            shell("cat src/.env"),
            shell("printenv SOME_KEY"),
            shell("echo x > .git/config"),
            shell(f'python -c "{connect}"'),
            write=True,
            commands=True,
        )
    assert (made, Path("project/made.txt").read_text()) == ("42\n[Exit code 0.]", "42\n")
    assert all("[Exit code 1." in each and "private" not in each for each in failed), failed


@sandboxed
@pytest.mark.parametrize("write", [False, {"approval": True}, {"oauth_scopes": ["edit"]}])
async def test_a_command_is_no_way_around_what_guards_writing(write):
    (said,) = await results(shell("rm src/main.py"), write=write, commands=True)
    assert "Commands cannot change the workspace." in said
    assert MAIN.exists()


@sandboxed
async def test_time_and_output_are_bounded():
    (slow,) = await results(shell("sleep 60"), commands={"timeout": 0.3})
    long, endless = await results(shell("seq 100000"), shell("yes"), commands=True)
    assert slow.startswith("Error: The command was stopped after 0.3 seconds.")
    assert (long[:4], long[-21:], len(long) < 21_000) == ("1\n2\n", "100000\n[Exit code 0.]", True)
    assert endless.startswith("Error: The command was stopped after 64 MB")


async def test_without_the_sandbox_every_command_needs_approval():
    team = coder(ScriptedModel(shell("cat src/main.py"), "Done."), sandbox="off", commands=True)
    result = await team.run("Work.")
    assert "no sandbox" in result.pending[0].note
    await team.approve(result.run_id)
    assert results_of(await team.resume(result.run_id)) == ["a = 1\nb = 2\n[Exit code 0.]"]


def test_a_team_file_switches_them_on_and_is_checked():
    text = "workspace: {path: project/, write: true, commands: {timeout: 5}}\n"
    Path("team.yaml").write_text(text + "agents: [{name: a, tools: [workspace]}]")
    assert len(load_team("team.yaml").config.workspace.tool_names) == 6
    Path("team.yaml").write_text(text.replace("project/", "projet/") + "agents: [{name: a}]")
    with pytest.raises(InputError, match="Did you mean 'project'"):
        Team.load("team.yaml")


async def test_any_tool_can_be_sequential():
    log = []

    async def work(name: str):
        log.append(f"+{name}")
        await asyncio.sleep(0.2 if name in "ab" else 0.01)
        log.append(f"-{name}")

    calls = [call("alone" if name.isupper() else "any", name=name) for name in "abCDe"]
    tools = {"any": work, "alone": {"function": work, "sequential": True}}
    await Team(llm=ScriptedModel(calls, "Done."), tools=tools, agents=[Agent(name="a", tools=[*tools])]).run(
        "Go."
    )
    assert log == ["+a", "+b", "-a", "-b", "+C", "-C", "+D", "-D", "+e", "-e"]


async def test_a_glob_may_have_alternatives():
    Path("project/src/app.js").write_text("a = 3\n")
    assert await results(call("list_files", glob="{src,lib}/*.{js,py}")) == ["src/app.js\nsrc/main.py"]


async def test_a_match_far_into_a_line_is_shown():
    MAIN.write_text("x" * 5000 + "needle" + "y" * 5000)
    (found,) = await results(call("search_files", pattern="needle"))
    assert found.startswith("src/main.py:1: …x") and "xneedley" in found and found.endswith("y…")
