"""The guide to a coding assistant can be followed."""

import json
import re
import shutil
from pathlib import Path

import pytest

from retinue.testing import call
from tests.support import ROOT, retinue

GUIDE = (ROOT / "docs/coding-assistant.md").read_text(encoding="utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
def test_a_failing_test_is_fixed_through_an_approved_diff(model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model_server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    Path("team.yaml").write_text(block("yaml"))
    Path("project").mkdir()
    Path("project/shop.py").write_text("def discounted(price, percent):\n    return price * percent / 100\n")
    Path("project/test_shop.py").write_text("import shop\nexit(shop.discounted(200, 10) != 180)\n")
    test = call("run_command", command="python test_shop.py")
    edit = call("edit_file", path="shop.py", old="* percent", new="* (100 - percent)")
    replies = iter([[test, edit, test], "Fixed."])
    model_server.otherwise = lambda body: next(replies)

    waiting = retinue("run", "team.yaml", "Fix it.", "--session", "discounts", "--json")
    assert block("text") in waiting.stderr
    run_id = json.loads(waiting.stdout)["run_id"]
    retinue("approve", run_id)
    result = json.loads(retinue("resume", run_id, "--json").stdout)
    results = [message["content"] for message in result["messages"] if message["role"] == "tool"]
    assert [each.split("\n")[-1] for each in results] == [
        "[Exit code 1.]",
        "Saved shop.py.",
        "[Exit code 0.]",
    ]
