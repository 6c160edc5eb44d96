"""Writes a release's frozen journals, with that release installed.

    python -m tests.release.write_journals 0.1

They are SQL dumps, in which `FOLDER` stands for the place of a copy of `shop/`.
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from retinue.testing import call
from tests.support import retinue
from tests.support.model_server import ModelServer
from tests.support.postgres import INITDB, PostgresServer

HERE = Path(__file__).parent.resolve()
FOLDER = "/FOLDER"


def fill(database, model):
    """A session whose second run waits, a memory with a summary, and an experiment."""

    def command(*arguments, status=0):
        done = retinue(*arguments, "--database", database, "--json")
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    model.script(call("transfer_to_clerk"), call("pay", amount=5), "That makes 5.", call("pay", amount=7))
    first = command("run", ".", "Pay 5 to the café.", "--session", "visit", status=3)["run_id"]
    retinue("approve", first, "--database", database)
    command("resume", first)
    command("run", ".", "And 7 more.", "--session", "visit", status=3)
    model.otherwise = lambda body: "Noted." if "Answer briefly" in json.dumps(body) else "The locker is 31."
    for fact in ("My locker is number 31.", "I like tea.", "I leave on Friday.", "My bicycle is red."):
        command("run", "concierge.yaml", fact)
    model.otherwise = "It is 42."
    command("experiment", "experiment.yaml")


def sqlite_dump(model):
    fill("runs.db", model)
    with closing(sqlite3.connect("runs.db")) as db:
        names = ("application_id", "user_version")
        pragmas = [f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
        return "\n".join([*db.iterdump(), *pragmas, ""])


def postgres_dump(model):
    with closing(PostgresServer()) as server:
        server.start()
        url = server.new_database()
        fill(url, model)
        command = [Path(INITDB).resolve().with_name("pg_dump"), "--inserts", "--no-owner", url]
        return re.sub(
            r"(?m)^(--.*|\\.*|SET (?!check_).*)?\n", "", subprocess.check_output(command, text=True)
        )


if __name__ == "__main__":
    for name, dump in (("sqlite", sqlite_dump), ("postgres", postgres_dump)):
        with tempfile.TemporaryDirectory() as folder, chdir(folder), closing(ModelServer()) as model:
            shutil.copytree(HERE / "shop", folder, dirs_exist_ok=True)
            os.environ["MODEL_URL"] = model.url
            text = dump(model).replace(folder, FOLDER)
        (HERE / f"{name}-{sys.argv[1]}.sql").write_text(text, encoding="utf-8")
