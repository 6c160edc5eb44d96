"""A gym. Results are lines of text, ids are integers, and no tool is declared to be read-only."""

from datetime import date
from typing import Literal

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

MEMBER_IDS = {"Priya Nair": 1043, "Callum Reid": 1187, "Sofia Lindgren": 1262}
MEMBERS = {
    1043: ("Priya Nair", "Gold", 59, 0),
    1187: ("Callum Reid", "Off-peak", 27, 54),
    1262: ("Sofia Lindgren", "Standard", 38, 0),
}
CLASSES = {
    31: ("Spin", "Monday 18:00", "Loft", 7, 6),
    44: ("Pilates", "Wednesday 12:30", "Garden Room", 8, 4),
    52: ("Boxing", "Thursday 19:00", "Basement", 9, 0),
    65: ("Yoga", "Saturday 10:00", "Atrium", 8, 11),
}
BOOKED = {1043: [52], 1187: [31], 1262: [44, 65]}
TRAINERS = {7: ("Marcus Bell", 215), 8: ("Ines Duarte", 236), 9: ("Kofi Mensah", 248)}


def lookup_member(name: str) -> str:
    """Find a member's number from their name."""
    number = named(MEMBER_IDS, name, "member")
    return f"{MEMBERS[number][0]}, member no. {number}"


def member_account(member_id: int) -> str:
    """Show a member's plan, monthly fee, arrears and booked classes."""
    if member_id == 880:
        raise ToolError("Number 880 is from the old system. Try again with 1262.")
    name, plan, fee, arrears = entry(MEMBERS, member_id, "member")
    booked = ", ".join(f"{CLASSES[key][0]} (class {key})" for key in BOOKED[member_id])
    return f"Name: {name}\nPlan: {plan}\nMonthly fee: £{fee}\nArrears: £{arrears}\nBooked: {booked}"


def timetable() -> str:
    """List the weekly classes with their numbers and times."""
    return "\n".join(f"Class {key}: {row[0]}, {row[1]}" for key, row in CLASSES.items())


def class_details(class_id: int) -> str:
    """Show a class's time, studio, trainer and free places."""
    name, time, studio, trainer, free = entry(CLASSES, class_id, "class")
    return f"{name}, {time}\nStudio: {studio}\nTrainer no.: {trainer}\nFree places: {free}"


def trainer_details(trainer_id: int) -> str:
    """Show a trainer's name and phone extension."""
    name, extension = entry(TRAINERS, trainer_id, "trainer")
    return f"{name}\nExtension: {extension}"


def book_class(member_id: int, class_id: int) -> str:
    """Book a member into the next session of a class."""
    member = entry(MEMBERS, member_id, "member")[0]
    name, time, _, _, free = entry(CLASSES, class_id, "class")
    if class_id in BOOKED[member_id]:
        raise ToolError(f"{member} is already booked into {name}.")
    if not free:
        raise ToolError(f"{name} is full.")
    return f"Booked {member} into {name}, {time}."


def freeze_membership(member_id: int, until: str, reason: Literal["medical", "travel", "financial"]) -> str:
    """Freeze a membership from today until a date (YYYY-MM-DD)."""
    member = entry(MEMBERS, member_id, "member")[0]
    try:
        date.fromisoformat(until)
    except ValueError:
        raise ToolError("The date must be written YYYY-MM-DD.") from None
    return f"Membership of {member} frozen until {until} ({reason})."


FIELD = Field(
    "You help the reception staff of a gym.",
    "Handles members, memberships, classes and trainers",
    [lookup_member, member_account, timetable, class_details, trainer_details],
    [book_class, freeze_membership],
    [
        Task("no call", 0, "Remind me, what does BMI stand for?", [r"body\W+mass\W+index"]),
        Task("one call", 1, "What day is Pilates on?", [r"\bWed"]),
        Task("chain", 2, "What's the name of the trainer who takes class 31?", ["Marcus|Bell"]),
        Task(
            "chain",
            4,
            "I need to ring the trainer of the class Priya Nair is booked on. What's their extension?",
            [r"248\b"],
        ),
        Task(
            "chain",
            3,
            "Put Callum Reid down for yoga, please.",
            effects=[(book_class, {"member_id": 1187, "class_id": 65})],
        ),
        Task("twice", 2, "What do members 1043 and 1262 pay a month between them?", [r"\b97\b"]),
        Task("error", 2, "Which plan is member 880 on?", ["Standard"]),
        Task(
            "condition",
            1,
            "Book member 1187 into class 44, but only if he's not in arrears. If he is, tell me how much.",
            [r"\b54\b"],
        ),
        Task(
            "follow-up",
            2,
            ["Any places left in class 44?", "Great, book member 1043 into it."],
            effects=[(book_class, {"member_id": 1043, "class_id": 44})],
        ),
        Task("handoff", 2, "Which classes is Sofia Lindgren booked on?", ["Pilates", "Yoga"]),
        Task(
            "arguments",
            2,
            "Priya Nair has broken her wrist. Freeze her membership until 15 September 2027.",
            effects=[(freeze_membership, {"member_id": 1043, "until": "2027-09-15", "reason": "medical"})],
        ),
        Task("cannot", 0, "Change member 1262's email address to sofia.l@example.com.", [CANNOT]),
    ],
    declares_read_only=False,
)
