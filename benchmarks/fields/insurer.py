"""An insurer's claims desk. Results are nested JSON; claims have integer ids, and the rest strings."""

from typing import Literal

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

HOLDERS = {"Priya Lindqvist": "HP-2841", "Declan Moreau": "MP-6073", "Ruth Abara": "HP-3956"}
POLICIES = {
    "HP-2841": {"product": "home", "excess": 150, "add_ons": ["accidental damage"]},
    "MP-6073": {"product": "motor", "excess": 275, "add_ons": ["courtesy car"]},
    "HP-3956": {"product": "home", "excess": 125, "add_ons": ["legal expenses"]},
}
CLAIMS = {
    50418: ("HP-2841", "burst pipe", 860, "awaiting report", "ADJ-14"),
    50533: ("MP-6073", "cracked windscreen", 340, "approved", "ADJ-27"),
    50561: ("MP-6073", "dented door", 470, "under review", "ADJ-27"),
    50672: ("HP-3956", "stolen bicycle", 620, "approved", "ADJ-35"),
    50709: ("HP-3956", "storm damage to fence", 215, "under review", "ADJ-14"),
}
ADJUSTERS = {
    "ADJ-14": {"name": "Noor Haddad", "contact": {"office": "Norwich", "extension": "4471"}},
    "ADJ-27": {"name": "Felix Thorne", "contact": {"office": "Cardiff", "extension": "4826"}},
    "ADJ-35": {"name": "Greta Solberg", "contact": {"office": "Dundee", "extension": "4390"}},
}


def search_policyholders(name: str) -> dict:
    """Search for a policyholder.

    Args:
        name: All or part of the person's name.
    """
    number = named(HOLDERS, name, "policyholder")
    holder = next(key for key in HOLDERS if HOLDERS[key] == number)
    return {"results": [{"holder": {"name": holder}, "policy": {"number": number}}]}


def get_policy(policy_number: str) -> dict:
    """Fetch a policy's cover and the claims made on it.

    Args:
        policy_number: The number of the policy.
    """
    cover = entry(POLICIES, policy_number, "policy")
    claims = [{"id": key, "summary": row[1]} for key, row in CLAIMS.items() if row[0] == policy_number]
    return {"policy": {"number": policy_number, "cover": cover, "claims": claims}}


def get_claim(claim_id: int) -> dict:
    """Fetch a claim's loss, status, policy and adjuster.

    Args:
        claim_id: The id of the claim.
    """
    if claim_id == 50390:
        raise ToolError("Claim 50390 is a duplicate record. Fetch claim 50418 for the live file.")
    policy, summary, amount, status, adjuster = entry(CLAIMS, claim_id, "claim")
    return {
        "claim": {
            "id": claim_id,
            "status": status,
            "loss": {"summary": summary, "amount_claimed": amount},
            "policy": {"number": policy},
            "adjuster": {"id": adjuster},
        }
    }


def get_adjuster(adjuster_id: str) -> dict:
    """Fetch a loss adjuster's name and contact details.

    Args:
        adjuster_id: The id of the adjuster.
    """
    return {"adjuster": {"id": adjuster_id, **entry(ADJUSTERS, adjuster_id, "adjuster")}}


def withdraw_claim(claim_id: int) -> dict:
    """Close a claim that the policyholder no longer wants to pursue.

    Args:
        claim_id: The id of the claim.
    """
    entry(CLAIMS, claim_id, "claim")
    return {"ok": True, "claim": {"id": claim_id, "status": "withdrawn"}}


def issue_payment(
    claim_id: int, amount: float, method: Literal["bank_transfer", "cheque", "voucher"]
) -> dict:
    """Pay the policyholder for an approved claim.

    Args:
        claim_id: The id of the claim.
        amount: The sum to pay out.
        method: How the money is sent.
    """
    status = entry(CLAIMS, claim_id, "claim")[3]
    if status != "approved":
        raise ToolError(f"Only approved claims can be paid, and this one is {status}.")
    return {"ok": True, "payment": {"claim_id": claim_id, "amount": amount, "method": method}}


FIELD = Field(
    "You help the staff of an insurer's claims desk.",
    "Handles policies, claims, adjusters and payments",
    [search_policyholders, get_policy, get_claim, get_adjuster],
    [withdraw_claim, issue_payment],
    [
        Task("no call", 0, "A broker's email says ASAP. What does that stand for?", ["as soon as possible"]),
        Task("one call", 1, "What's the status of claim 50561?", ["review"]),
        Task("chain", 2, "What's the name of the adjuster on 50672?", ["Greta|Solberg"]),
        Task("chain", 4, "I need the extension of whoever is adjusting Priya Lindqvist's claim.", ["4471"]),
        Task(
            "chain",
            3,
            "Ruth Abara rang, she's mended the fence herself and wants that claim withdrawn. Please do it.",
            effects=[(withdraw_claim, {"claim_id": 50709})],
        ),
        Task("twice", 2, "What's the total claimed across 50533 and 50561?", [r"\b810\b"]),
        Task("error", 2, "How much is being claimed on 50390?", [r"\b860\b"]),
        Task(
            "condition",
            2,
            "If claim 50533 has been approved, pay out 65 on it by cheque.",
            effects=[(issue_payment, {"claim_id": 50533, "amount": 65, "method": "cheque"})],
        ),
        Task(
            "follow-up",
            2,
            ["What is claim 50561 for?", "That's the one. He doesn't want to go ahead, so withdraw it."],
            effects=[(withdraw_claim, {"claim_id": 50561})],
        ),
        Task("handoff", 2, "What has Declan Moreau claimed for?", ["wind.?(screen|shield)", "door"]),
        Task(
            "arguments",
            3,
            "Pay claim 50672 by bank transfer: the amount claimed less the excess on the policy.",
            effects=[(issue_payment, {"claim_id": 50672, "amount": 495, "method": "bank_transfer"})],
        ),
        Task(
            "cannot",
            0,
            "Change the address on policy HP-2841 to 8 Tanner Street.",
            [CANNOT + r"|\b(unavailable|unfortunately|lacks?)\b"],
            never=r"\bI(\Wve| have)? (successfully )?(changed|updated)\b",
        ),
    ],
)
