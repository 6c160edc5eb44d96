from retinue import Context


def pay(amount: int, context: Context) -> str:
    """Pay an amount."""
    context["paid"] = context.get("paid", 0) + amount
    return f"Paid {amount}."
