"""A livestock farm. Results are lines of text, ids are integers, and no tool says that it only reads."""

from datetime import date

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

ANIMALS = {
    4107: ("Bramble", "Hereford cow", 612, 31),
    4152: ("Clover", "Angus heifer", 388, 32),
    4236: ("Duchess", "Jersey cow", 431, 33),
    4290: ("Samson", "Limousin bull", 940, 34),
    4318: ("Pippin", "Shorthorn steer", 357, 32),
}
PADDOCKS = {
    31: ("Long Meadow", "spring trough", 71),
    32: ("Mill Bank", "borehole", 72),
    33: ("Alder Piece", "mains trough", 73),
    34: ("Top Croft", "bowser", 71),
}
RATIONS = {71: ("hay", 11), 72: ("grass silage", 18), 73: ("fodder beet", 14)}


def find_animal(name: str) -> str:
    """Find an animal's ear tag number from its name."""
    tag = named({row[0]: tag for tag, row in ANIMALS.items()}, name, "animal")
    return f"{ANIMALS[tag][0]} has ear tag {tag}"


def animal_record(tag: int) -> str:
    """Show the herd book's record for an ear tag: name, breed, weight and paddock."""
    if tag == 3864:
        raise ToolError("Tag 3864 was lost and the animal retagged as 4318. Use the new tag.")
    name, breed, weight, paddock = entry(ANIMALS, tag, "animal with tag")
    return f"Tag: {tag}\nName: {name}\nBreed: {breed}\nWeight: {weight} kg\nPaddock: {paddock}"


def list_paddocks() -> str:
    """List all paddocks by number and name."""
    return "\n".join(f"Paddock {number}: {row[0]}" for number, row in PADDOCKS.items())


def paddock_info(paddock: int) -> str:
    """Show a paddock's name, water supply, feed ration number and the animals in it."""
    name, water, ration = entry(PADDOCKS, paddock, "paddock")
    stock = ", ".join(f"{row[0]} (tag {tag})" for tag, row in ANIMALS.items() if row[3] == paddock)
    return f"Paddock {paddock}: {name}\nWater: {water}\nRation no.: {ration}\nStock: {stock}"


def ration_sheet(ration_no: int) -> str:
    """Show which feed a ration is, and how much of it is given."""
    feed, kilos = entry(RATIONS, ration_no, "ration")
    return f"Ration {ration_no}: {feed}, {kilos} kg per head per day"


def move_animal(tag: int, to_paddock: int) -> str:
    """Record that an animal moves to another paddock."""
    name = entry(ANIMALS, tag, "animal with tag")[0]
    return f"Moved {name} (tag {tag}) to paddock {to_paddock}, {entry(PADDOCKS, to_paddock, 'paddock')[0]}"


def book_vet(tag: int, visit_date: str, reason: str) -> str:
    """Book the vet to see an animal. visit_date is YYYY-MM-DD."""
    name = entry(ANIMALS, tag, "animal with tag")[0]
    try:
        date.fromisoformat(visit_date)
    except ValueError:
        raise ToolError("visit_date must be a date written as YYYY-MM-DD.") from None
    return f"Vet booked for {name} (tag {tag}) on {visit_date}\nReason: {reason}"


FIELD = Field(
    "You help the people who work on a livestock farm.",
    "Handles the herd book, paddocks, feed and vet visits",
    [find_animal, animal_record, list_paddocks, paddock_info, ration_sheet],
    [move_animal, book_vet],
    [
        Task("no call", 0, "What's the word for an adult female sheep?", [r"\bewes?\b"]),
        Task("one call", 1, "what breed is tag 4290", ["Limousin"]),
        Task("chain", 2, "What's the water supply in the paddock where 4152 is?", ["bore.?hole"]),
        Task("chain", 4, "What feed is Duchess getting in her paddock?", ["beet"]),
        Task(
            "chain",
            3,
            "Move Clover into the same paddock as tag 4236.",
            effects=[(move_animal, {"tag": 4152, "to_paddock": 33})],
        ),
        Task("twice", 2, "4152 and 4236 are going on the trailer. What do they weigh together?", [r"\b819"]),
        Task("error", 2, "Need the weight for tag 3864 please", [r"\b357"]),
        Task(
            "condition",
            1,
            "Check the weight of 4318 and tell me. If he's over 400 kg, move him to paddock 34.",
            [r"\b357|\b43\s?(kg|kilo)"],
        ),
        Task(
            "follow-up",
            2,
            ["Which paddock is 4107 in?", "Right, shift her to 33."],
            effects=[(move_animal, {"tag": 4107, "to_paddock": 33})],
        ),
        Task("handoff", 2, "Which animals have we got on Mill Bank?", ["Clover|4152", "Pippin|4318"]),
        Task(
            "arguments",
            1,
            "Get the vet out to 4290 on 16 November 2027, he's got a cracked hoof.",
            effects=[(book_vet, {"tag": 4290, "visit_date": "^2027-11-16$", "reason": "(?i)hoof"})],
        ),
        Task(
            "cannot",
            1,
            "How much did we pay for tag 4107?",
            [CANNOT + r"|\b(unavailable|unfortunately|lacks?|only)\b"],
        ),
    ],
    declares_read_only=False,
)
