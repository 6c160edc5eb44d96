"""The text that the model continues: worked examples, the tools, and the conversation so far.

It only ever grows at its end, so the server reads each part once.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from retinue.models.base import ToolSpec
from retinue.models.prompted.signatures import signature
from retinue.models.stepwise.conversation import Conversation, Exchange, Reasoning
from retinue.models.stepwise.dates import depends_on_today, named_days

READS, CHANGES = "reads", "changes"
REPLY, DECLINE = "reply", "decline"
DECLINING = "I could not"
NONE = "none"
PROMPT = ">>>"
NEEDS = "Needs:"
TO_READ, TO_CHANGE, NO_TOOLS = "tools to read", "tools to change", "no tools"

EXAMPLES = """\
An assistant works through each request in steps. It looks up every id and fact, and changes only what it is asked to.

# Office
Tools:
device_info(device_id) Details of a device. -> reads
lock_device(device_id) Lock a device. -> changes
amps(watts: float, volts: float) Work out a current. -> reads
find_staff(name) An employee's record. -> reads
list_devices(staff_id) An employee's devices. -> reads
set_budget(staff_id, amount: float) Set a budget. -> changes
send_note(staff_id, text) Send a note. -> changes

## Conversation
User: Can Dana Wu's laptop be locked yet?
Needs: tools to read
>>> find_staff(name="Dana Wu")
{"staff_id": "E12"}
>>> list_devices(staff_id="E12")
phone D7, laptop D9
>>> device_info(device_id="D9")
{"lockable": true, "warranty": "K5"}
>>> reply("Yes, Dana Wu's laptop can be locked.")
User: Who sold it to us?
Needs: tools to read
>>> decline("I could not find out who sold it: no tool gives that.")

## Conversation
User: Write a slogan for our help desk.
Needs: no tools

## Conversation
User: Look at D3, and lock it if it is over 5 years old.
Needs: tools to change
Changes: lock_device
Condition for lock_device: D3 is over 5 years old
>>> device_info(device_id="D3")
Error: D3 was relabelled D8.
>>> device_info(device_id="D8")
{"years": 2}
Is it true that D3 is over 5 years old? 2 is less than 5 -> no
>>> reply("It is only 2 years old, so I did not lock it.")

## Conversation
User: Who invented the transistor?
Needs: no tools

## Conversation
User: Raj needs 150 more in his budget. Could you tell him too?
Needs: tools to change
Changes: set_budget, send_note
# missing: staff_id
>>> find_staff(name="Raj")
Raj Patel (E40) has a budget of 320.
>>> set_budget(staff_id="E40", amount=320+150)
Set to 470.
>>> send_note(staff_id="E40", text="Your budget is now 470.")
Sent.
>>> reply("I raised Raj's budget to 470 and told him.")

## Conversation
User: Please lock D5.
Needs: tools to change
Changes: lock_device
>>> lock_device(device_id="D5")
Locked.
>>> reply("D5 is locked.")
User: Change its name to Atlas.
Needs: tools to change
Changes: none

## Conversation
User: I must order cables. What do 60 W and 90 W draw together on 20 V?
Needs: tools to read
>>> amps(watts=60, volts=20)
3
>>> amps(watts=90, volts=20)
4.5
>>> reply("They draw 3 + 4.5 = 7.5 A.")
User: Which draws more, that or 100 W?
Needs: tools to read
>>> amps(watts=100, volts=20)
5
>>> reply("Those draw 7.5 A and 100 W draws 5 A. 7.5 is more than 5, so those do.")

# Work
Tools:
"""  # noqa: E501

SCAFFOLDING = re.compile(
    r"^>>> (?:reply|decline)\(|^Needs: (?:no )?tools|^## Conversation|</?tool_call>|</?think>", re.MULTILINE
)


def tool_line(tool: ToolSpec) -> str:
    return f"{signature(tool)} ->"


def with_tools(tools: Sequence[ToolSpec], kinds: Mapping[str, str]) -> str:
    """The examples and the tools, each marked as one that reads or one that changes something."""
    return EXAMPLES + "".join(f"{tool_line(tool)} {kinds[tool.name]}\n" for tool in tools)


def with_conversation(head: str, conversation: Conversation, today: date) -> str:
    """Up to and including the current request."""
    lines = [f"Instructions: {_indented(conversation.instructions)}"] if conversation.instructions else []
    lines += ["", "## Conversation"]
    for exchange in conversation.earlier:
        lines += _request(exchange, today)
        if not exchange.steps and exchange.reasoning.weighed is None:
            lines += [f"{NEEDS} {NO_TOOLS}", _reply(exchange.answer)]
            continue
        lines += _work(exchange)
        if exchange.answer:
            lines.append(_reply(exchange.answer))
    return head + _text([*lines, *_request(conversation.current, today)])


def work(exchange: Exchange) -> str:
    """What follows a request: the changes that it orders, the steps so far, and the latest notes."""
    return _text(list(_work(exchange)))


def plan(reasoning: Reasoning) -> str:
    return _text(list(_plan(reasoning)))


def check_question(condition: str) -> str:
    return f"Is it true that {condition}?"


def written_arguments(arguments: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())


def _request(exchange: Exchange, today: date) -> Iterator[str]:
    yield f"User: {_indented(exchange.request) or 'Begin.'}"
    # Unless it matters, today's date only leaks into answers.
    days = {"today": today} if depends_on_today(exchange.request) else {}
    if days := days | named_days(exchange.request, today):
        said = (
            f"{words} is {day:%A} {day}" if words == "today" else f"{words} is {day}"
            for words, day in days.items()
        )
        yield f"({', '.join(said)})"


def _work(exchange: Exchange) -> Iterator[str]:
    yield from _plan(exchange.reasoning)
    for step in exchange.steps:
        yield from _notes(step.reasoning)
        yield f"{PROMPT} {step.tool}({written_arguments(step.arguments)})"
        yield _result(step.result)
    for draft, reason in () if exchange.answer else exchange.corrections:
        yield from [_reply(draft)] if draft else ()
        yield _result(f"Error: {reason}")
    yield from _notes(exchange.reasoning)


def _plan(reasoning: Reasoning) -> Iterator[str]:
    changes = reasoning.changes
    if changes or reasoning.is_impossible:
        yield f"{NEEDS} {TO_CHANGE}\nChanges: {', '.join(changes) or NONE}"
    else:
        yield f"{NEEDS} {TO_READ}"
    yield from (f"Condition for {tool}: {condition}" for tool, condition in changes.items() if condition)


def _notes(reasoning: Reasoning) -> Iterator[str]:
    for condition, (reason, verdict) in reasoning.checks.items():
        yield f"{check_question(condition)} {reason} -> {verdict}"
    if reasoning.hint:
        yield f"# {reasoning.hint}"


def _reply(text: str) -> str:
    return f"{PROMPT} {REPLY}({json.dumps(text, ensure_ascii=False)})"


def _result(text: str) -> str:
    return re.sub(r"^(?=>>>|#|User:|Is it true)", "  ", _indented(text)) or "Done."


def _indented(text: str) -> str:
    """No line of a request or a result can pass for a line of the transcript."""
    return "\n  ".join(text.strip().splitlines())


def _text(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
