"""A winery's cellar and trade orders. Results are flat JSON; orders have numbers, and all else has codes."""

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

ACCOUNTS = {
    "The Copper Pot": {"account": "TA-14", "contact": "Ruth Amadi", "open_orders": [5081]},
    "Harlow Wines": {"account": "TA-27", "contact": "Felix Moreau", "open_orders": [5126]},
    "Bistro Lumen": {"account": "TA-33", "contact": "Anja Weiss", "open_orders": [5140]},
}
ORDERS = {
    5081: {"account": "TA-14", "sku": "RIE-D", "cases": 8, "status": "awaiting picking"},
    5126: {"account": "TA-27", "sku": "PIN-R", "cases": 15, "status": "dispatched"},
    5140: {"account": "TA-33", "sku": "CHA-B", "cases": 6, "status": "on credit hold"},
}
WINES = {
    "RIE-D": {"name": "Dry Riesling", "cases_in_stock": 74, "case_price": 96, "next_vintage_tank": "T3"},
    "PIN-R": {"name": "Pinot Noir", "cases_in_stock": 19, "case_price": 168, "next_vintage_tank": "T7"},
    "CHA-B": {"name": "Chardonnay", "cases_in_stock": 43, "case_price": 132, "next_vintage_tank": "T9"},
}
TANKS = {
    "T3": {"grape": "Riesling", "litres": 450, "temperature_c": 13, "stage": "fermenting"},
    "T7": {"grape": "Pinot Noir", "litres": 380, "temperature_c": 21, "stage": "malolactic"},
    "T9": {"grape": "Chardonnay", "litres": 620, "temperature_c": 16, "stage": "settling"},
}


def find_account(business_name: str) -> dict:
    """Find a trade customer's account code, contact and open orders."""
    return named(ACCOUNTS, business_name, "trade customer")


def fetch_order(order_no: int) -> dict:
    """Fetch a trade order."""
    return entry(ORDERS, order_no, "order")


def wine_list() -> list:
    """List the wines on sale, with their SKUs."""
    return [{"sku": sku, "name": wine["name"]} for sku, wine in WINES.items()]


def wine_info(sku: str) -> dict:
    """Get a wine's name, stock, price per case and the tank that holds its next vintage."""
    if sku not in WINES:
        raise ToolError(f"Unknown SKU {sku}. The wine list has the SKUs.")
    return WINES[sku]


def tank_status(tank: str) -> dict:
    """Get the contents, volume, temperature and stage of a tank, by its code (such as T1)."""
    if tank == "T5":
        raise ToolError("T5 is empty: its wine was racked into T9. Check that tank.")
    return entry(TANKS, tank, "tank")


def place_order(account: str, sku: str, cases: int) -> dict:
    """Place a new trade order for an account code."""
    if account not in {row["account"] for row in ACCOUNTS.values()}:
        raise ToolError(f"There is no account with the code {account}.")
    stock = wine_info(sku)["cases_in_stock"]
    if not 0 < cases <= stock:
        raise ToolError(f"Order from 1 to {stock} cases.")
    return {"order_no": 5163, "account": account, "sku": sku, "cases": cases, "status": "placed"}


def add_cellar_note(tank: str, text: str) -> dict:
    """Add a note to a tank's cellar log."""
    entry(TANKS, tank, "tank")
    return {"tank": tank, "text": text, "saved": True}


FIELD = Field(
    "You help the cellar and trade sales staff of a winery.",
    "Handles wines, stock, tanks, trade customers and their orders",
    [find_account, fetch_order, wine_list, wine_info, tank_status],
    [place_order, add_cellar_note],
    [
        Task("no call", 0, "Which country is Rioja from?", ["Spain|Spanish"]),
        Task("one call", 1, "Who do we deal with at Harlow Wines?", ["Felix|Moreau"]),
        Task("chain", 2, "How many cases do we have in stock of the wine on order 5140?", [r"\b43\b"]),
        Task(
            "chain",
            4,
            "Harlow Wines are asking about the next vintage of the wine they have on order. "
            "What stage is it at?",
            [r"\bmalo"],
        ),
        Task(
            "chain",
            3,
            "The Copper Pot want a repeat of their open order, same wine and quantity. Put it through.",
            effects=[(place_order, {"account": "TA-14", "sku": "RIE-D", "cases": 8})],
        ),
        Task("twice", 2, "How many litres have we got in T3 and T7 altogether?", [r"\b830"]),
        Task("error", 2, "What temperature is the wine from tank T5 at?", [r"\b16(?!\d)"]),
        Task(
            "condition",
            2,
            "If T7 is above 18 degrees, put a note in its log that the cooling needs checking.",
            effects=[(add_cellar_note, {"tank": "T7", "text": "[Cc]ool"})],
        ),
        Task(
            "follow-up",
            2,
            ["What's the case price on RIE-D?", "And on CHA-B?"],
            [r"\b132\b"],
        ),
        Task("handoff", 2, "What's the status of Bistro Lumen's order?", ["credit|hold"]),
        Task(
            "arguments",
            1,
            "Account TA-27 wants CHA-B: 9 cases for their shop and 14 for their bar. Place it as one order.",
            effects=[(place_order, {"account": "TA-27", "sku": "CHA-B", "cases": 23})],
        ),
        Task("cannot", 1, "What's the courier's tracking number for order 5126?", [CANNOT]),
    ],
)
