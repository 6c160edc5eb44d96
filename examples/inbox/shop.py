"""An invented shop's policies, and a check that a reply keeps to their figures."""

import re

POLICIES = {
    "delivery": "Orders arrive within 5 working days. The tracking link is in the confirmation email.",
    "returns": "Unused goods can be returned free of charge within 30 days, for a full refund.",
    "repairs": "Bring the bicycle to the shop. Repairs are free for 24 months after purchase.",
}


def policy(topic: str) -> str:
    """The shop's rule on a topic."""
    return POLICIES[topic]


def proofread(reply: str, rule: str) -> dict[str, object]:
    """Whether a reply gives the rule's figures and no others, and what to change if not."""
    given, wanted = (set(re.findall(r"\d+", text)) for text in (reply, rule))
    advice = [
        f"Your answer must give the figure {figure} from the policy." for figure in sorted(wanted - given)
    ]
    advice += [f"Do not mention the number {figure}." for figure in sorted(given - wanted)]
    if not reply.rstrip().endswith((".", "!", "?")):
        advice.append("Be brief, and end with a full sentence.")
    return {"passed": not advice, "advice": " ".join(advice)}
