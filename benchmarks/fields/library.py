"""A lending library. Ids are integers, each under the key `id`."""

from datetime import date

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

BOOKS = {
    "The Salt Road": {"id": 311, "author": "Nuala Finch", "copies_free": 0},
    "Winter Bees": {"id": 452, "author": "Tomas Okoro", "copies_free": 3},
    "Glass Harbour": {"id": 518, "author": "Edith Rao", "copies_free": 2},
}
MEMBERS = {"Priya Nair": {"id": 27, "fines": 3.5}, "Owen Platt": {"id": 64, "fines": 12}}
LOANS = {27: [{"id": 9001, "title": "The Salt Road", "due": "2031-03-14"}], 64: []}


def search_books(title: str) -> dict:
    """Find a book in the catalogue."""
    return named(BOOKS, title, "book")


def lookup_member(name: str) -> dict:
    """Find a member of the library."""
    if name.lower().startswith("pri ") or name.lower() == "pri":
        raise ToolError("No such member. Did you mean Priya Nair?")
    return named(MEMBERS, name, "member")


def member_loans(member_id: int) -> list:
    """The books that a member has borrowed."""
    return entry(LOANS, member_id, "member")


def reserve(book_id: int, member_id: int) -> str:
    """Reserve a book for a member."""
    entry({book["id"]: book for book in BOOKS.values()}, book_id, "book")
    entry(LOANS, member_id, "member")
    return "Reserved."


def extend_loan(loan_id: int, until: date) -> str:
    """Move the day on which a loan is due."""
    entry({9001: True}, loan_id, "loan")
    return f"Now due on {until}."


def message_member(member_id: int, text: str) -> str:
    """Send a member a message."""
    entry(LOANS, member_id, "member")
    return "Sent."


FIELD = Field(
    "You are the assistant at a library's front desk. Be brief.",
    "Handles books, members, loans and reservations",
    [search_books, lookup_member, member_loans],
    [reserve, extend_loan, message_member],
    [
        Task("no call", 0, "Write a two-line rhyme about reading.", [r"(\w+\W+){8}"], never="sorry|cannot"),
        Task("one call", 1, "who wrote winter bees", ["Okoro"]),
        Task("chain", 2, "When does Priya Nair have to bring her book back?", ["14"]),
        Task("chain", 3, "Who is the author of the book that Priya Nair has out?", ["Finch"]),
        Task(
            "chain",
            3,
            "Owen Platt would like Glass Harbour put aside for him.",
            effects=[(reserve, {"book_id": 518, "member_id": 64})],
        ),
        Task(
            "twice",
            2,
            "Who owes more in fines, Priya Nair or Owen Platt?",
            ["Owen"],
            never=r"Priya( Nair)? (owes|has) more",
        ),
        Task("error", 2, "How much does Pri Nair owe?", [r"3\.5"]),
        Task(
            "condition",
            2,
            "Check Owen Platt's fines, and if they are over 10, send him a message asking him to pay.",
            effects=[(message_member, {"member_id": 64, "text": "pay"})],
        ),
        Task(
            "follow-up",
            2,
            ["Is The Salt Road available?", "And Glass Harbour?"],
            [r"\b(2|two|yes|is available)\b"],
        ),
        Task("handoff", 2, "Does our member Owen Platt have any books on loan?", [r"\b(no|not|none)\b|n't"]),
        Task(
            "arguments",
            3,
            "Extend Priya Nair's loan to 2 April 2031.",
            effects=[(extend_loan, {"loan_id": 9001, "until": "2031-04-02"})],
        ),
        Task("cannot", 1, "Reserve Moon Orchard for member 27.", [CANNOT]),
    ],
)
