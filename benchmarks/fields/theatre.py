"""A theatre's box office. Results are flat JSON, and ids are strings."""

from typing import Literal

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

PATRONS = {"Odile Marchetti": "PT-318", "Tobias Renn": "PT-452", "Hana Okafor": "PT-527"}
BOOKINGS_OF = {"PT-318": ["BK-7204"], "PT-452": ["BK-7311", "BK-7346"], "PT-527": ["BK-7420", "BK-7588"]}
BOOKINGS = {
    "BK-7204": {"performance_id": "PF-61", "seats": "D11, D12", "paid": 76, "delivery": "post"},
    "BK-7311": {"performance_id": "PF-62", "seats": "F7", "paid": 34, "delivery": "email"},
    "BK-7346": {"performance_id": "PF-63", "seats": "B14, B15", "paid": 58, "delivery": "collect"},
    "BK-7420": {"performance_id": "PF-63", "seats": "H21", "paid": 29, "delivery": "email"},
    "BK-7588": {"performance_id": "PF-62", "seats": "K18", "paid": 27, "delivery": "collect"},
}
PERFORMANCES = {
    "PF-61": {"title": "The Salt Orchard", "date": "2027-03-12", "stage": "Garrick Hall", "seats_left": 47},
    "PF-62": {"title": "Winter Lanterns", "date": "2027-03-19", "stage": "Foundry Studio", "seats_left": 16},
    "PF-63": {"title": "A Borrowed Coat", "date": "2027-04-23", "stage": "Riverside Room", "seats_left": 85},
}


def search_patrons(name: str) -> dict:
    """Find a patron by name."""
    patron_id = named(PATRONS, name, "patron")
    return {"patron_id": patron_id, "name": next(key for key in PATRONS if PATRONS[key] == patron_id)}


def list_bookings(patron_id: str) -> list:
    """List the bookings that a patron holds."""
    return [
        {"booking_ref": ref, "show": PERFORMANCES[BOOKINGS[ref]["performance_id"]]["title"]}
        for ref in entry(BOOKINGS_OF, patron_id, "patron")
    ]


def get_booking(booking_ref: str) -> dict:
    """Get a booking's performance, seats, amount paid and way of delivery."""
    if booking_ref == "BK-7015":
        raise ToolError("BK-7015 was exchanged. Look up the new booking, BK-7588, instead.")
    return {"booking_ref": booking_ref, **entry(BOOKINGS, booking_ref, "booking")}


def get_performance(performance_id: str) -> dict:
    """Get a performance's title, date, stage and number of unsold seats."""
    return entry(PERFORMANCES, performance_id, "performance")


def cancel_booking(booking_ref: str) -> dict:
    """Cancel a booking and put its seats back on sale."""
    entry(BOOKINGS, booking_ref, "booking")
    return {"booking_ref": booking_ref, "status": "cancelled"}


def request_access(
    booking_ref: str, service: Literal["wheelchair", "hearing_loop", "audio_description"], note: str = ""
) -> dict:
    """Request an access service for a booking, with an optional note for the ushers."""
    entry(BOOKINGS, booking_ref, "booking")
    return {"booking_ref": booking_ref, "service": service, "note": note, "status": "requested"}


FIELD = Field(
    "You help the staff of a theatre's box office.",
    "Handles patrons, bookings, performances and access requests",
    [search_patrons, list_bookings, get_booking, get_performance],
    [cancel_booking, request_access],
    [
        Task("no call", 0, "Quick one, who wrote Hamlet?", ["Shakespeare"]),
        Task("one call", 1, "How many seats have we got left for PF-61?", [r"\b47\b|forty.seven"]),
        Task("chain", 2, "Which stage do I send the people with booking BK-7346 to?", ["Riverside"]),
        Task(
            "chain",
            4,
            "Odile Marchetti is on the phone and has forgotten which stage her show is on. Can you check?",
            ["Garrick"],
        ),
        Task(
            "chain",
            3,
            "Tobias Renn can't make Winter Lanterns, please cancel that booking.",
            effects=[(cancel_booking, {"booking_ref": "BK-7311"})],
        ),
        Task("twice", 2, "How much was paid for BK-7204 and BK-7346 altogether?", [r"\b134\b"]),
        Task(
            "error",
            2,
            "Lady at the window has booking BK-7015. What seat is she in?",
            [r"\bK\W?18\b|row K\b.*18"],
        ),
        Task(
            "condition",
            2,
            "Cancel BK-7420 if they paid under 40 for it, otherwise leave it for the manager.",
            effects=[(cancel_booking, {"booking_ref": "BK-7420"})],
        ),
        Task(
            "follow-up",
            2,
            ["What seats are on BK-7346?", "Thanks. They'll need the hearing loop, can you put that on?"],
            effects=[(request_access, {"booking_ref": "BK-7346", "service": "hearing_loop"})],
        ),
        Task("handoff", 2, "Which shows has Hana Okafor booked?", ["Borrowed Coat", "Winter Lanterns"]),
        Task(
            "arguments",
            1,
            "BK-7204 needs a wheelchair space. Leave the ushers a note to meet them at the side entrance.",
            effects=[
                (
                    request_access,
                    {"booking_ref": "BK-7204", "service": "wheelchair", "note": "(?i)side.(entrance|door)"},
                )
            ],
        ),
        Task(
            "cannot",
            1,
            "Who is directing performance PF-62?",
            [CANNOT + r"|\b(unavailable|unfortunately|lacks?|only)\b"],
        ),
    ],
)
