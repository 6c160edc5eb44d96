"""The text that the model continues: worked examples, the tools, and the conversation so far.

It only ever grows at its end, so the server reads each part once.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta

from retinue.models.base import ToolSpec
from retinue.models.prompted.signatures import signature
from retinue.models.stepwise.conversation import Conversation, Exchange, Reasoning

READS, CHANGES = "reads", "changes"
REPLY, COMPOSE, DECLINE = "reply", "compose", "decline"
DECLINING = "I could not"
NONE = "none"

EXAMPLES = """\
An assistant works through each request in steps. It looks up every id and fact, and changes only what it is asked to.

# Office
Tools:
find_staff(name) An employee's record. -> reads
lock_device(device_id) Lock a device. -> changes
list_devices(staff_id) An employee's devices. -> reads
set_budget(staff_id, amount: float) Set a budget. -> changes
device_info(device_id) Details of a device. -> reads
send_note(staff_id, text) Send a note. -> changes

## Conversation
User: Is Dana Wu's laptop old enough to lock?
Changes ordered: none
Step: need Dana's id -> find_staff: name="Dana Wu"
Result: {"staff_id": "E12"}
Step: need her devices -> list_devices: staff_id="E12"
Result: phone D7, laptop D9
Step: need its age -> device_info: device_id="D9"
Result: {"years": 4, "warranty": "K5"}
Step: answered -> reply: Dana Wu's laptop is 4 years old.
User: Who sold it to us?
Changes ordered: none
Step: no tool tells that -> decline: I could not find out who sold it.

## Conversation
User: Explain what RAM is.
Changes ordered: none
Step: general knowledge -> compose:

## Conversation
User: If D3 is over 5 years old, lock it.
Changes ordered: lock_device
Condition for lock_device: D3 is over 5 years old
Step: need its age -> device_info: device_id="D3"
Result: Error: D3 was relabelled D8.
Step: try D8 -> device_info: device_id="D8"
Result: {"years": 2}
Is it true that D3 is over 5 years old? 2 is less than 5 -> no
Step: leave it -> reply: It is only 2 years old, so I did not lock it.

## Conversation
User: Raj Patel needs 150 more in his budget. Let him know.
Changes ordered: set_budget, send_note
Step: need Raj's id -> find_staff: name="Raj Patel"
Result: {"staff_id": "E40", "budget": 320}
Step: raise it -> set_budget: staff_id="E40", amount=320+150
Result: Set to 470.
Step: tell him -> send_note: staff_id="E40", text="Your budget is now 470."
Result: Sent.
Step: done -> reply: I raised Raj Patel's budget to 470 and told him.

# Work
Tools:
"""  # noqa: E501

SCAFFOLDING = re.compile(
    r"^\s*(?:Step|Result|Changes ordered):|^## Conversation| -> (?:reply|compose|decline):"
    r"|</?tool_call>|</?think>",
    re.MULTILINE,
)


def tool_line(tool: ToolSpec) -> str:
    return f"{signature(tool)} ->"


def with_tools(tools: Sequence[ToolSpec], kinds: Mapping[str, str]) -> str:
    """The examples and the tools, each marked as one that reads or one that changes something."""
    return EXAMPLES + "".join(f"{tool_line(tool)} {kinds[tool.name]}\n" for tool in tools)


def with_conversation(head: str, conversation: Conversation, today: date) -> str:
    """Up to and including the current request."""
    lines = [f"Instructions: {_indented(conversation.instructions)}"] if conversation.instructions else []
    lines += [f"Today is {today:%A} {today}.", "", "## Conversation"]
    for exchange in conversation.earlier:
        lines += [*_request(exchange, today), *_work(exchange)]
        if exchange.answer:
            thought = exchange.reasoning.thought or "answered"
            lines.append(f"Step: {thought} -> {REPLY}: {_indented(exchange.answer)}")
    return head + _text([*lines, *_request(conversation.current, today)])


def work(exchange: Exchange) -> str:
    """What follows a request: the changes that it orders, the steps so far, and the latest checks."""
    return _text(list(_work(exchange)))


def plan(changes: Mapping[str, str]) -> str:
    return _text(list(_plan(changes)))


def check_question(condition: str) -> str:
    return f"Is it true that {condition}?"


def written_arguments(arguments: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())


def _request(exchange: Exchange, today: date) -> Iterator[str]:
    yield f"User: {_indented(exchange.request) or 'Begin.'}"
    # A small model cannot count days.
    days = {"tomorrow": today + timedelta(1), "yesterday": today - timedelta(1)}
    days |= {f"{today + timedelta(ahead):%A}": today + timedelta(ahead) for ahead in range(1, 8)}
    if named := [word for word in days if word.lower() in exchange.request.lower()]:
        said = (f"{word if word.islower() else f'the coming {word}'} is {days[word]}" for word in named)
        yield f"({', '.join(said)})"


def _work(exchange: Exchange) -> Iterator[str]:
    yield from _plan(exchange.reasoning.changes)
    for step in exchange.steps:
        yield from _checks(step.reasoning)
        thought = step.reasoning.thought or "next"
        yield f"Step: {thought} -> {step.tool}: {written_arguments(step.arguments)}".rstrip()
        yield f"Result: {_indented(step.result)}"
    for draft, reason in () if exchange.answer else exchange.corrections:
        yield from [f"Step: answered -> {REPLY}: {_indented(draft)}"] if draft else ()
        yield f"Result: Error: {_indented(reason)}"
    yield from _checks(exchange.reasoning)


def _plan(changes: Mapping[str, str]) -> Iterator[str]:
    yield f"Changes ordered: {', '.join(changes) or NONE}"
    yield from (f"Condition for {tool}: {condition}" for tool, condition in changes.items() if condition)


def _checks(reasoning: Reasoning) -> Iterator[str]:
    for condition, (reason, verdict) in reasoning.checks.items():
        yield f"{check_question(condition)} {reason} -> {verdict}"


def _indented(text: str) -> str:
    """No line of a request or a result can pass for a line of the transcript."""
    return "\n  ".join(text.strip().splitlines())


def _text(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
