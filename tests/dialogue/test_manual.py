"""What the manual shows of dialogues is what happens."""

import subprocess
import sys
from pathlib import Path

from retinue.dialogue import Message, Protocol
from retinue.dialogue.drawing import mermaid
from retinue.dialogue.table import load_table
from tests.support import ROOT, retinue
from tests.support.manual import blocks

DOCS = ROOT / "docs"


def test_the_first_example_runs():
    (script,) = blocks(DOCS / "dialogues.md", "python")
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "agreed {'price': 60}\n"


def test_the_picture_is_drawn_from_the_table():
    assert blocks(DOCS / "protocols.md", "mermaid") == [mermaid(load_table("contract_net")) + "\n"]


def test_the_protocol_and_its_ontology_load():
    table, ontology = blocks(DOCS / "protocols.md", "yaml")
    Path("pickup.yaml").write_text(table)
    Path("logistics.yaml").write_text(ontology)
    Path("acme.yaml").write_text("{name: acme, version: 1, concepts: {Shipment: {type: object}}}")
    read = Protocol.load("pickup.yaml").ontology.read
    assert read("Pickup", {"product_sku": "x"}, "acme@1") == {"item_id": "x"}


def test_the_sample_message_is_read():
    (sample,) = blocks(DOCS / "wire-format.md", "json")
    assert Message.decode(sample.encode()).reply_to == "m-1"


def test_the_simulator_finds_the_shop_s_bug():
    for name, language in (("simulation.yaml", "yaml"), ("shop.py", "python")):
        Path(name).write_text(blocks(DOCS / "simulation.md", language)[0])
    done = retinue("simulate", "simulation.yaml")
    assert done.returncode == 1
    assert done.stdout.endswith("invariant never_oversold: a crate was sold twice\n")
