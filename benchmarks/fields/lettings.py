"""A letting agency. Results are lines of text, and no tool is declared read-only."""

from typing import Literal

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

TENANTS = {
    "Aiko Brandl": "tenant TN-51, lives in flat F204",
    "Joel Mbeki": "tenant TN-86, lives in flat F310",
}
FLATS = {
    "F204": "rent: 950\nrooms: 2\nbuilding: BL-1",
    "F310": "rent: 1320\nrooms: 4\nbuilding: BL-6",
    "F115": "rent: 780\nrooms: 1\nbuilding: BL-6",
}
BUILDINGS = {"BL-1": "8 Alder Row, caretaker Ines Duarte", "BL-6": "41 Quay Street, caretaker Piet Hoorn"}
BALANCES = {"TN-51": "owes 0", "TN-86": "owes 640"}


def who_is(name: str) -> str:
    """Find a tenant by name."""
    return named(TENANTS, name, "tenant")


def flat_details(flat_id: str) -> str:
    """Rent, size and building of a flat."""
    if flat_id == "F15":
        raise ToolError("Flats were renumbered: F15 became F115.")
    return entry(FLATS, flat_id, "flat")


def building(building_id: str) -> str:
    """Address and caretaker of a building."""
    return entry(BUILDINGS, building_id, "building")


def arrears(tenant_id: str) -> str:
    """How much rent a tenant owes."""
    return entry(BALANCES, tenant_id, "tenant")


def open_repair(flat_id: str, problem: str, priority: Literal["low", "normal", "urgent"] = "normal") -> str:
    """Open a repair job for a flat."""
    entry(FLATS, flat_id, "flat")
    return "Opened job J-77."


def rent_reminder(tenant_id: str) -> str:
    """Email a tenant a reminder to pay."""
    entry(BALANCES, tenant_id, "tenant")
    return "The reminder was sent."


FIELD = Field(
    "You support the agents of a letting agency.",
    "Handles tenants, flats, buildings, rent and repairs",
    [who_is, flat_details, building, arrears],
    [open_repair, rent_reminder],
    [
        Task("no call", 0, "Good morning!", ["morning|hello|help|assist"]),
        Task("one call", 1, "How many rooms has F310 got?", [r"\b(4|four)\b"]),
        Task("chain", 2, "Is Joel Mbeki behind with the rent? I may remind him later.", ["640"]),
        Task("chain", 3, "Who is the caretaker where Aiko Brandl lives?", ["Duarte"]),
        Task("chain", 2, "What's the street address of flat F115?", ["Quay"]),
        Task("twice", 2, "By how much is the rent of F310 higher than that of F204?", ["370"]),
        Task("error", 2, "What is the rent for flat F15?", ["780"]),
        Task(
            "condition",
            2,
            "Send Aiko Brandl a rent reminder unless she owes nothing.",
            [r"\b(0|no|not|nothing)\b|n't"],
        ),
        Task(
            "follow-up",
            3,
            ["How much does Joel Mbeki owe?", "Remind him, please."],
            effects=[(rent_reminder, {"tenant_id": "TN-86"})],
        ),
        Task("handoff", 2, "How much rent does our tenant Aiko Brandl pay for her flat?", ["950"]),
        Task(
            "arguments",
            2,
            "Joel Mbeki has a burst pipe in his kitchen. Log a repair, top priority.",
            effects=[(open_repair, {"flat_id": "F310", "problem": "pipe", "priority": "urgent"})],
        ),
        Task("cannot", 1, "Send a rent reminder to Carla Wynn.", [CANNOT]),
    ],
    declares_read_only=False,
)
