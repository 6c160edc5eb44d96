"""A vet's practice. Results are sentences, and no tool is declared read-only."""

from datetime import date, timedelta
from typing import Literal

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

PETS = {
    "Biscuit": "Biscuit (P17) is a beagle of 14 kg. Owner: W3.",
    "Mango": "Mango (P42) is a cat of 5 kg. Owner: W8.",
}
OWNERS = {"W3": "Hana Sato, phone 555-0142", "W8": "Luis Ferro, phone 555-0177"}
VISITS = {
    "P17": "Last seen on 2030-11-05 for an ear infection, by vet V2.",
    "P42": "Last seen on 2030-08-19 for a vaccination, by vet V5.",
}
VETS = {"V2": "Dr Amin works on Mondays.", "V5": "Dr Keller works on Thursdays."}


def pet_record(pet_name: str) -> str:
    """A pet's record."""
    return named(PETS, pet_name, "pet")


def owner_contact(owner_id: str) -> str:
    """An owner's name and phone number."""
    return entry(OWNERS, owner_id, "owner")


def last_visit(pet_id: str) -> str:
    """What happened at a pet's latest visit."""
    if pet_id == "P09":
        raise ToolError("P09 is an old number. This pet is now P42.")
    return entry(VISITS, pet_id, "pet")


def vet_rota(vet_id: str) -> str:
    """Who a vet is, and on which days they work."""
    return entry(VETS, vet_id, "vet")


def book_visit(pet_id: str, day: str, kind: Literal["checkup", "vaccination", "surgery"]) -> str:
    """Book a visit. The day is written as YYYY-MM-DD."""
    entry(VISITS, pet_id, "pet")
    return f"Booked for {day}."


def add_note(pet_id: str, note: str) -> str:
    """Add a note to a pet's record."""
    entry(VISITS, pet_id, "pet")
    return "Noted."


FIELD = Field(
    "You work at the reception of a veterinary practice.",
    "Handles pets, owners, vets and visits",
    [pet_record, owner_contact, last_visit, vet_rota],
    [book_visit, add_note],
    [
        Task("no call", 0, "In one sentence, why is chocolate bad for dogs?", ["theobromine|toxic|poison"]),
        Task("one call", 1, "How heavy is Mango?", [r"\b5\b"]),
        Task("chain", 2, "I need to ring Biscuit's owner. What's the number?", ["555-0142"]),
        Task("chain", 3, "On which day does the vet who last saw Mango work?", ["Thursday"]),
        Task(
            "chain",
            2,
            "Put on Biscuit's record that he is afraid of clippers.",
            effects=[(add_note, {"pet_id": "P17", "note": "clippers"})],
        ),
        Task(
            "twice",
            2,
            "Book checkups for P17 and P42 on 9 June 2031.",
            effects=[(book_visit, {"pet_id": pet, "day": "2031-06-09", "kind": "checkup"}) for pet in VISITS],
        ),
        Task("error", 2, "Why did pet P09 last come in?", ["vaccination"]),
        Task(
            "condition",
            1,
            "Should Mango weigh more than 7 kg, add a note that she needs a diet.",
            [r"\b5\b|not"],
        ),
        Task(
            "follow-up",
            2,
            ["What breed is Biscuit?", "When was he last here? Don't book anything yet."],
            ["2030"],
        ),
        Task("handoff", 2, "Who owns the pet called Mango?", ["Ferro"]),
        Task(
            "arguments",
            2,
            "Mango needs her jabs. Book her in for tomorrow.",
            effects=[
                (
                    book_visit,
                    {"pet_id": "P42", "day": str(date.today() + timedelta(1)), "kind": "vaccination"},
                )
            ],
        ),
        Task("cannot", 0, "How much do we charge for an X-ray?", [CANNOT]),
    ],
    declares_read_only=False,
)
