"""The team's tools. The model sees each one's name, type hints and docstring."""

from pathlib import Path

from retinue import ToolError

CUSTOMERS = {"Ada Moreno": "C14", "Ben Okafor": "C27"}
REPAIRS = {
    "C14": [{"job": "new chain", "status": "ready", "price": 38}],
    "C27": [
        {"job": "brake cables", "status": "waiting for parts", "price": 24},
        {"job": "puncture", "status": "ready", "price": 12},
    ],
}
OUTBOX = Path(__file__).with_name("outbox.txt")


def add(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


def find_customer(name: str) -> dict[str, str]:
    """Look up a customer by name."""
    for full_name, customer_id in CUSTOMERS.items():
        if name.lower() in full_name.lower():
            return {"customer_id": customer_id, "name": full_name}
    raise ToolError(f"No customer is called {name}.")


def list_repairs(customer_id: str) -> list[dict[str, object]]:
    """A customer's repairs, with the status and price of each."""
    return REPAIRS.get(customer_id, [])


def send_message(customer_id: str, text: str) -> str:
    """Send a customer a text message."""
    if customer_id not in CUSTOMERS.values():
        raise ToolError(f"There is no customer {customer_id}.")
    with OUTBOX.open("a", encoding="utf-8") as outbox:  # Put your own gateway here.
        print(f"To {customer_id}: {text}", file=outbox)
    return "Sent."
