"""A hotel's front desk. Results are nested JSON; bookings have string ids, and rooms have numbers."""

from datetime import date
from typing import Literal

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

GUESTS = {"Nadia Ferreira": "G-318", "Tomas Okafor": "G-452", "Helen Ashby": "G-569"}
BOOKINGS_OF = {"G-318": ["BK-7214"], "G-452": ["BK-7305", "BK-7388"], "G-569": ["BK-7460"]}
BOOKINGS = {
    "BK-7214": ("Nadia Ferreira", 204, "2027-03-08", "2027-03-12", "checked in"),
    "BK-7305": ("Tomas Okafor", 117, "2027-04-19", "2027-04-22", "confirmed"),
    "BK-7388": ("Tomas Okafor", 309, "2027-06-14", "2027-06-16", "confirmed"),
    "BK-7460": ("Helen Ashby", 412, "2027-03-07", "2027-03-13", "checked in"),
}
ROOMS = {
    117: ("single", "courtyard", "ready", "Marisol"),
    204: ("double", "harbour", "occupied", "Dmitri"),
    309: ("twin", "garden", "being cleaned", "Yusuf"),
    412: ("suite", "cathedral", "occupied", "Agnes"),
}
BILLS = {
    "BK-7214": ({"room": 520, "minibar": 18, "laundry": 26}, 200),
    "BK-7305": ({"room": 285}, 285),
    "BK-7388": ({"room": 250}, 0),
    "BK-7460": ({"room": 1440, "restaurant": 96, "parking": 54}, 750),
}


def search_guests(name: str) -> dict:
    """Search the guest register by name."""
    guest_id = named(GUESTS, name, "guest")
    return {"matches": [{"id": key, "name": full} for full, key in GUESTS.items() if key == guest_id]}


def list_bookings(guest_id: str) -> dict:
    """List a guest's current and coming bookings."""
    keys = entry(BOOKINGS_OF, guest_id, "guest with the id")
    return {"bookings": [{"id": key, "arrival": BOOKINGS[key][2]} for key in keys]}


def get_booking(booking_id: str) -> dict:
    """Get a booking's guest, room, dates and status."""
    if booking_id == "BK-7102":
        raise ToolError("BK-7102 was reissued after a change of dates. Look up BK-7460 instead.")
    guest, room, arrival, departure, status = entry(BOOKINGS, booking_id, "booking")
    return {
        "id": booking_id,
        "status": status,
        "guest": {"id": GUESTS[guest], "name": guest},
        "stay": {"room": room, "arrival": arrival, "departure": departure},
    }


def get_room(room_number: int) -> dict:
    """Get a room's type, view and housekeeping details."""
    kind, view, state, attendant = entry(ROOMS, room_number, "room")
    return {
        "room": {"number": room_number, "type": kind, "view": view},
        "housekeeping": {"state": state, "attendant": attendant},
    }


def get_bill(booking_id: str) -> dict:
    """Get the charges and the balance of a booking, in euros."""
    charges, paid = entry(BILLS, booking_id, "booking")
    total = sum(charges.values())
    return {
        "charges": [{"item": item, "amount": amount} for item, amount in charges.items()],
        "summary": {"total": total, "paid": paid, "balance_due": total - paid},
    }


def cancel_booking(booking_id: str) -> dict:
    """Cancel a booking whose guest has not checked in."""
    if entry(BOOKINGS, booking_id, "booking")[4] == "checked in":
        raise ToolError("The guest has checked in, so the booking cannot be cancelled.")
    return {"booking": {"id": booking_id, "status": "cancelled"}}


def request_service(
    room_number: int, department: Literal["housekeeping", "maintenance", "kitchen"], day: str, note: str
) -> dict:
    """Send a department a request for a room. The day is YYYY-MM-DD; the note says what to do."""
    entry(ROOMS, room_number, "room")
    try:
        date.fromisoformat(day)
    except ValueError:
        raise ToolError("Give the day as YYYY-MM-DD.") from None
    return {
        "request": {"room": room_number, "department": department, "day": day, "note": note},
        "sent": True,
    }


FIELD = Field(
    "You help the staff at a hotel's front desk.",
    "Handles guests, bookings, rooms, bills and service requests",
    [search_guests, list_bookings, get_booking, get_room, get_bill],
    [cancel_booking, request_service],
    [
        Task("no call", 0, "A guest is asking what currency they use in Japan. Do you know?", [r"yen|JPY"]),
        Task("one call", 1, "Who's the attendant for room 309?", ["Yusuf"]),
        Task("chain", 2, "What view does the room on booking BK-7305 have?", ["courtyard"]),
        Task("chain", 3, "How much does Nadia Ferreira still owe us?", [r"\b364\b"]),
        Task(
            "chain",
            3,
            "Tomas Okafor rang, he can't make his June stay. Please cancel that one.",
            effects=[(cancel_booking, {"booking_id": "BK-7388"})],
        ),
        Task("twice", 2, "What type of room is 117, and what type is 412?", ["single", "suite"]),
        Task("error", 2, "Whose name is booking BK-7102 under?", ["Ashby"]),
        Task(
            "condition",
            2,
            "Check the bill for BK-7388, and if nothing has been paid yet, cancel the booking.",
            effects=[(cancel_booking, {"booking_id": "BK-7388"})],
        ),
        Task(
            "follow-up",
            2,
            ["Who is booking BK-7460 for?", "And what has she been charged for parking?"],
            [r"\b54\b"],
        ),
        Task(
            "handoff", 2, "What bookings do we have for Tomas Okafor?", ["7305|Apr|04-19", "7388|Jun|06-14"]
        ),
        Task(
            "arguments",
            1,
            "The shower in 204 is dripping. Get maintenance to fix it on 10 March 2027.",
            effects=[
                (
                    request_service,
                    {
                        "room_number": 204,
                        "department": "maintenance",
                        "day": "2027-03-10",
                        "note": "[Ss]hower",
                    },
                )
            ],
        ),
        Task("cannot", 1, "What's the number plate of Helen Ashby's car?", [CANNOT]),
    ],
)
