"""Checks an install that has no extras against the source folder that is given, and runs a team on it."""

import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path

import retinue
from retinue.testing import ScriptedModel, call

source, installed = Path(sys.argv[1]), Path(retinue.__file__).parent
left_out = [file for file in source.rglob("*") if not (installed / file.relative_to(source)).exists()]
assert not left_out, left_out

# Each of these is imported only behind a check that names its extra, or in a process of its own.
BEHIND_A_CHECK = re.compile(r"a2a|mcp|postgres|telemetry|embedded\.child|__main__")
for module in pkgutil.walk_packages(retinue.__path__, "retinue.", onerror=lambda name: None):
    if not BEHIND_A_CHECK.search(module.name):
        try:
            import_module(module.name)
        except retinue.InputError as error:
            assert "pip install 'retinue[" in str(error), module.name

with ScriptedModel(call("transfer_to_clerk"), call("add", a=120, b=45), "165") as model:
    retinue.Team.load("shop", overlays=[{"llm": model}]).run_sync("What is 120 plus 45?")
assert float(model.requests[-1].messages[-1]["content"]) == 165
