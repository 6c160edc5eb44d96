import json
from pathlib import Path

from tests.support import ROOT, retinue

EXAMPLE = ROOT / "examples" / "inbox"
HELMET = (
    "Our return policy states that unused goods can be returned within 30 days for a full refund. "
    "Please package the helmet securely and send it back to us for a full refund."
)
GEARS = (
    "Please bring your bike to our shop for inspection. "
    "We will assess the issue and provide free repairs for the next 24 months."
)
LAMP = (
    "The lamp should arrive within 5 working days. "
    "You can check the tracking link in your confirmation email for updates."
)


def test_each_message_is_answered_and_a_wrong_figure_is_sent_back(model_server):
    """The replies are the embedded model's, but for the one with the wrong figure."""
    topics = ["returns", "repairs", "delivery", "other"]
    returns, repairs, delivery, other = (json.dumps({"topic": topic}) for topic in topics)
    model_server.script(returns, HELMET, repairs, GEARS, delivery, "It takes 2 days.", LAMP, other)
    llm = f"llm={json.dumps(model_server.llm)}"
    retinue("batch", EXAMPLE, EXAMPLE / "messages.csv", "--out=out.jsonl", "--concurrency=1", "--set", llm)
    outputs = [json.loads(line)["output"] for line in Path("out.jsonl").read_text().splitlines()]
    assert [each["topic"] for each in outputs] == topics
    assert [each["reply"] for each in outputs] == [HELMET, GEARS, LAMP, None]
    assert "figure 5 from the policy. Do not mention the number 2." in str(model_server.requests[6])
