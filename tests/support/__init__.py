"""What the tests share: a scripted model server, a way to run the command, and skipping with a reason."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RETINUE = [sys.executable, "-m", "retinue"]


def needs(is_there, what):
    """Skip on a machine that lacks something. CI installs everything, so there it is a failure."""
    if is_there:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def retinue(*arguments, input="", env=None, timeout=120):
    """Run the command in a process of its own. Whatever it was given, it must not show a traceback."""
    done = subprocess.run(
        [*RETINUE, *map(str, arguments)],
        input=input,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        timeout=timeout,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def write_team(folder=".", **keys):
    """JSON is YAML, so this is a team file."""
    path = Path(folder) / "team.yaml"
    path.write_text(json.dumps(keys, indent=2), encoding="utf-8")
    return path


def in_journal_files(text):
    files = [file for file in Path(".retinue").rglob("runs.db*") if file.is_file()]
    assert files
    return any(text.encode() in file.read_bytes() for file in files)
