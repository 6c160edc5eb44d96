"""A stand-in for the shop's own systems. It starts afresh with the process."""

from dataclasses import dataclass

from retinue import Context, Refusal, ToolError


@dataclass
class Order:
    item: str
    paid: float
    refunded: float = 0


Account = dict[int, Order]

ACCOUNTS: dict[str, Account] = {
    "customer-1": {17: Order("teapot", 40), 18: Order("samovar", 250)},
    "customer-2": {23: Order("kettle", 90)},
}


def account_of(user: str | None) -> Account:
    """The tools get only this, so no request can talk them into another customer's orders."""
    return ACCOUNTS.get(user or "", {})


def look_up_order(order: int, context: Context[Account]) -> Order:
    """What the customer bought in an order, and what they paid."""
    if order not in context.deps:
        raise ToolError(f"This customer has no order {order}.")
    return context.deps[order]


def refund(order: int, amount: float, context: Context[Account]) -> str:
    """Pay an amount in dollars back to the customer for an order."""
    bought = look_up_order(order, context)
    if bought.refunded:  # Or many small refunds would get round the approval.
        raise Refusal(f"Order {order} has had its refund already.")
    if not 0 < amount <= bought.paid:
        raise ToolError(f"The amount must be above 0 and at most {bought.paid:g}.")
    bought.refunded = amount
    return f"Refunded {amount:g} dollars for order {order}."
