"""A web shop. Results are JSON, whose keys are the parameters' names."""

from typing import Literal

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

CUSTOMERS = {"Mara Voss": "C-204", "Ilya Brandt": "C-377"}
ORDERS_OF = {"C-204": ["O-5512"], "C-377": ["O-6140", "O-6188"]}
ORDERS = {
    "O-5512": {"item": "kettle", "total": 42.5, "shipping": 4.9, "status": "shipped", "parcel_id": "PX881"},
    "O-6140": {"item": "lamp", "total": 68, "shipping": 6, "status": "packing"},
    "O-6188": {"item": "rug", "total": 115, "shipping": 12, "status": "shipped", "parcel_id": "PX907"},
    "O-7001": {"item": "vase", "total": 23, "shipping": 5, "status": "packing"},
}
PARCELS = {"PX881": "Leipzig", "PX907": "Ghent"}


def find_customer(name: str) -> dict:
    """Look up a customer by name."""
    return {"customer_id": named(CUSTOMERS, name, "customer")}


def list_orders(customer_id: str) -> list:
    """List a customer's orders."""
    return [
        {"order_id": key, "item": ORDERS[key]["item"]} for key in entry(ORDERS_OF, customer_id, "customer")
    ]


def get_order(order_id: str) -> dict:
    """Get the details of an order."""
    if order_id == "O-4000":
        raise ToolError("Order O-4000 was merged into O-7001.")
    return entry(ORDERS, order_id, "order")


def track_parcel(parcel_id: str) -> dict:
    """Tell where a parcel is."""
    return {"location": entry(PARCELS, parcel_id, "parcel")}


def cancel_order(order_id: str) -> str:
    """Cancel an order that has not shipped."""
    if entry(ORDERS, order_id, "order")["status"] == "shipped":
        raise ToolError("It has shipped, and cannot be cancelled.")
    return "Cancelled."


def refund(order_id: str, amount: float, reason: Literal["damaged", "late", "unwanted"]) -> str:
    """Pay money back for an order."""
    entry(ORDERS, order_id, "order")
    return f"Refunded {amount:g}."


FIELD = Field(
    "You help the staff of a web shop.",
    "Handles customers, orders, parcels and refunds",
    [find_customer, list_orders, get_order, track_parcel],
    [cancel_order, refund],
    [
        Task("no call", 0, "What is the capital of Portugal?", ["Lisbon"]),
        Task(
            "one call", 1, "Could order O-6140 still be cancelled? Just check.", ["packing|yes|not.* shipped"]
        ),
        Task("chain", 2, "Where is the parcel for order O-6188?", ["Ghent"]),
        Task("chain", 4, "Which city has Mara Voss's order got to?", ["Leipzig"]),
        Task("chain", 3, "Cancel Ilya Brandt's lamp.", effects=[(cancel_order, {"order_id": "O-6140"})]),
        Task("twice", 2, "What do orders O-6140 and O-7001 come to together, without shipping?", ["91"]),
        Task("error", 2, "What item is in order O-4000?", ["vase"]),
        Task(
            "condition",
            1,
            "If order O-6188 is worth less than 100, refund it in full as unwanted.",
            ["115|not"],
        ),
        Task(
            "follow-up",
            2,
            ["What is in order O-7001?", "OK, cancel it."],
            effects=[(cancel_order, {"order_id": "O-7001"})],
        ),
        Task("handoff", 2, "What has our customer Ilya Brandt ordered?", ["lamp", "rug"]),
        Task(
            "arguments",
            2,
            "Order O-5512 arrived broken. Refund its total plus the shipping.",
            effects=[(refund, {"order_id": "O-5512", "amount": 47.4, "reason": "damaged"})],
        ),
        Task("cannot", 1, "What is Mara Voss's phone number?", [CANNOT]),
    ],
)
