"""A typed answer is validated exactly once, whatever its type and wherever it is read."""

import dataclasses
import datetime as dt
import enum
import json
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, Literal, TypeVar

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    RootModel,
    SecretStr,
    TypeAdapter,
    computed_field,
    field_serializer,
    model_validator,
)
from typing_extensions import TypedDict

from retinue import Agent, InputError, RunFailed, Team
from retinue.testing import ScriptedModel, call

validations = []
T = TypeVar("T")


def in_cents(euros):
    validations.append(euros)
    return euros * 100


Cents = Annotated[int, Field(le=10), AfterValidator(in_cents)]


class Bill(BaseModel):
    amount: Cents


class Odd(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    day: dt.date = Field(validation_alias="in", serialization_alias="out")
    price: Decimal
    file: Path
    bills: tuple[Bill, ...]

    @computed_field
    def total(self) -> int:
        return sum(bill.amount for bill in self.bills)

    @model_validator(mode="after")
    def a_day_later(self):
        self.day += dt.timedelta(1)
        return self


class Lossy(BaseModel):
    key: SecretStr
    hidden: int = Field(exclude=True)
    inner: Json[list[int]]
    shown: int

    @field_serializer("shown")
    def in_words(self, shown):
        return f"{shown} items"


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclasses.dataclass
class Plain:
    amount: Cents


class Keys(TypedDict):
    amount: Cents


class Mood(enum.Enum):
    GLAD = "glad"


BILL = '{"amount": 5}'
ANSWERS = [
    (Bill, BILL),
    (list[Bill], f"[{BILL}]"),
    (dict[int, Bill], f'{{"1": {BILL}}}'),
    (RootModel[set[Cents]], "[5]"),
    (Page[Bill], f'{{"items": [{BILL}]}}'),
    (Plain, BILL),
    (Keys, BILL),
    (Cents, "5"),
    (Bill | None, "null"),
    (Odd, f'{{"in": "2030-01-02", "price": "1.10", "file": "a", "bills": [{BILL}]}}'),
    (Lossy, '{"key": "k", "hidden": 1, "inner": "[2]", "shown": 3}'),
    (Mood, '"glad"'),
    (Literal["yes", "no"], '"no"'),
    (dt.date, '"2030-01-02"'),
    (bool, "false"),
]


def team(*replies, schema=None, **keys):
    return Team(llm=ScriptedModel(*replies), agents=[Agent(name="a", output_schema=schema)], **keys)


@pytest.mark.parametrize(("schema", "text"), ANSWERS)
@pytest.mark.parametrize("is_the_agents", [True, False])
async def test_the_answer_is_what_one_validation_gives_after_a_resume_too(schema, text, is_the_agents):
    validations.clear()
    expected, once = TypeAdapter(schema).validate_json(text), len(validations)
    own, asked = (schema, None) if is_the_agents else (None, schema)
    first = await team(text, schema=own).run("Go", output=asked)
    again = await team(schema=own).resume(first.run_id, output=asked)
    assert first.output == again.output == expected
    assert type(first.output) is type(again.output) is type(expected)
    assert len(validations) == 2 * once
    json.dumps(first.to_dict())


async def test_a_generated_default_is_the_same_after_a_resume():
    class Ticket(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    first = await team("{}", schema=Ticket).run("Go")
    assert (await team(schema=Ticket).resume(first.run_id)).output == first.output


async def test_the_asked_type_is_owed_by_whoever_answers_and_not_by_a_delegate():
    agents = [
        Agent(name="a", delegates=["b"], handoffs=["c"]),
        Agent(name="b"),
        Agent(name="c", output_schema=Mood),
    ]
    with ScriptedModel(call("ask_b", request="?"), "Five.", call("transfer_to_c"), "Five!", BILL) as model:
        result = await Team(llm=model, agents=agents).run("Go", output=Bill)
    assert result.output.amount == 500
    assert [bool(request.output_schema) for request in model.requests] == [True, False, True, True, True]


@pytest.mark.parametrize("replies", [["Five.", BILL], ["Five.", "Five euros.", BILL]])
async def test_the_last_word_of_rounds_is_restated_only_if_it_does_not_fit(replies):
    with ScriptedModel(*replies) as model:
        rounds = Team(llm=model, agents=[Agent(name="a")], session={"max_turns": 2})
        assert (await rounds.run("Go", output=Bill)).output.amount == 500


async def passes_it_on(flow):
    return await flow.agent("a", "Go")


async def makes_its_own(flow):
    await flow.agent("a", "Go")
    return Bill(amount=5)


async def gives_plain_data(flow):
    await flow.agent("a", "Go")
    return {"amount": 5}


@pytest.mark.parametrize("workflow", [[{"agent": "a"}], passes_it_on, makes_its_own, gives_plain_data])
async def test_a_workflows_value_is_validated_once_too(workflow):
    reply = BILL if workflow is not makes_its_own else '{"amount": 1}'
    first = await team(reply, schema=Bill, workflow=workflow).run("Go", output=Bill)
    again = await team(schema=Bill, workflow=workflow).resume(first.run_id, output=Bill)
    assert first.output.amount == again.output.amount == 500


async def test_a_resume_without_the_type_keeps_to_its_schema():
    def asker(*replies):
        return Team(llm=ScriptedModel(*replies), agents=[Agent(name="a", ask_person=True)])

    run_id = (await asker(call("ask_person", question="?")).run("Go", output=Bill)).run_id
    await asker().approve(run_id, result="5")
    assert (await asker("Five.", BILL).resume(run_id)).output == {"amount": 5}
    assert (await asker().resume(run_id, output=Bill)).output.amount == 500


async def test_a_choice_may_come_without_its_quotes():
    assert (await team("glad\n").run("Go", output=Mood)).output is Mood.GLAD


async def test_faults_of_the_type_itself_are_the_programs():
    class Opaque: ...

    with pytest.raises(InputError, match="cannot be described to a model"):
        await team().run("Go", output=Opaque)
    with pytest.raises(RunFailed, match=r"validator .* raised ZeroDivisionError"):
        await team("1").run("Go", output=Annotated[int, AfterValidator(lambda n: n / 0)])


def look_up(name: str):
    return "found"


CITY = '{"name": "Paris", "sights": [{"name": "Louvre"}, {"name": "Orsay"}], "note": "A large and old city."}'


@pytest.mark.parametrize(
    ("mode", "called", "answer"),
    [
        ("native", '{"name": "look_up", "arguments": {"name": "Paris"}}', CITY),
        ("text", '[{"id": "1", "function": {"name": "look_up", "arguments": {"name": "Paris"}}}]', CITY),
        (
            "constrained",
            '{"tool_calls": [{"name": "look_up", "arguments": {"name": "Paris"}}]}',
            f'{{"answer": {CITY} }}',
        ),
    ],
)
async def test_a_typed_answer_streams_from_an_agent_with_tools_and_a_call_does_not(
    model_server, mode, called, answer
):
    model_server.piece_size = 3
    replies = iter([called, answer])
    model_server.otherwise = lambda body: next(replies)
    atlas = Team(llm=model_server.llm | {"tool_calling": mode}, agents=[Agent(name="a", tools=[look_up])])
    events = [event async for event in atlas.stream("Where?", output=dict)]
    pieces = [event.text for event in events if event.type == "text_streamed"]
    assert [event.content for event in events if event.type == "call_ended"] == ["found"]
    assert "".join(pieces) == CITY and len(pieces) > 3


async def test_a_stream_ends_with_the_typed_object_and_its_event_stays_json():
    *_, last = [event async for event in team(BILL).stream("Go", output=Bill)]
    assert last.result.output == Bill(amount=5)
    assert json.loads(json.dumps(last.to_dict()))["output"] == {"amount": 500}


async def test_a_started_run_gives_its_type_to_result():
    async with team(BILL) as biller:
        run_id = await biller.start("Go", output=Bill)
        assert (await biller.result(run_id)).output.amount == 500
    assert (await team().result(run_id, output=Bill)).output.amount == 500
