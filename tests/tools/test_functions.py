"""Any callable is a tool, and whatever it returns arrives whole or as an error."""

import asyncio
import collections
import dataclasses
import datetime as dt
import decimal
import enum
import functools
import io
import itertools
import json
import sqlite3
import threading
import time
import typing
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
import sqlalchemy.orm
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, validate_call
from typing_extensions import TypedDict, Unpack

from retinue import Agent, Context, InputError, Team, ToolError
from retinue.config.schema import FunctionTool
from retinue.run.core.executor import Executor
from retinue.testing import ScriptedModel, call
from retinue.tools import results
from retinue.tools.functions import function_tool
from retinue.tools.results import as_content


def tool_of(function, **keys):
    return function_tool("t", FunctionTool(function=function, **keys))


async def used(function, arguments=None, **keys):
    tool = tool_of(function, **keys)
    return as_content(await Executor().invoke(tool, tool.check(arguments or {}), Context(deps="deps")))


def find(order: int, key: str = "none"):
    """Look an order up."""
    return [order, key]


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


class Finder:
    """Look an order up."""

    async def __call__(self, order: int):
        return [order, "k"]

    def method(self, order: int):
        """Look an order up."""
        return [order, "k"]


def key_first(key: str, order: int, /):
    """Look an order up."""
    return [order, key]


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(find, key="k"),
        functools.partial(key_first, "k"),
        functools.update_wrapper(functools.partial(find, key="k"), find),
        logged(functools.partial(logged(find), key="k")),
        functools.partial(functools.cache(find), key="k"),
        functools.partial(validate_call(find), key="k"),
        Finder(),
        Finder().method,
    ],
)
async def test_the_model_sees_only_what_is_left_to_the_caller(function):
    tool = tool_of(function)
    assert tool.description == "Look an order up."
    assert tool.parameters["properties"] == {"order": {"type": "integer"}}
    assert await used(function, {"order": "4"}) == '[4,"k"]'
    with pytest.raises(ToolError, match="key"):
        await used(function, {"order": 4, "key": "mine"})


async def test_a_bound_argument_cannot_come_back_through_keywords():
    def send(to: str, **more: str):
        return more

    function = functools.partial(send, key="k")
    assert await used(function, {"to": "a", "cc": "b"}) == '{"key":"k","cc":"b"}'
    with pytest.raises(ToolError, match="key cannot be set"):
        await used(function, {"to": "a", "key": "mine"})


class Size(enum.Enum):
    SMALL = "s"


class Trip(BaseModel):
    model_config = ConfigDict(strict=True)
    day: dt.date
    stops: tuple[int, int]
    size: Size
    euros: int

    @field_validator("euros")
    @classmethod
    def in_cents(cls, euros):
        return euros * 100


class Tree(BaseModel):
    children: list["Tree"] = []


class Extras(TypedDict, total=False):
    at: dt.time


async def test_arguments_become_their_types_once():
    def book(trip: Trip, tree: Tree, context: Context[str], *ids: uuid.UUID, **extras: Unpack[Extras]):
        assert trip.day == dt.date(2030, 1, 2) and trip.stops == (1, 2) and trip.size is Size.SMALL
        return [trip.euros, len(tree.children[0].children), context.deps, ids[0].int, extras["at"].hour]

    trip = {"day": "2030-01-02", "stops": [1, 2], "size": "s", "euros": 5}
    tree = {"children": [{"children": [{}]}]}
    arguments = {"trip": trip, "tree": tree, "ids": [str(uuid.UUID(int=9))], "at": "08:00"}
    assert await used(book, arguments) == '[500,1,"deps",9,8]'


async def test_fields_give_defaults_bounds_and_aliases():
    def forecast(
        city: Annotated[str, Field(alias="from")],
        days: int = Field(3, le=7, description="How many"),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        unit: Literal["C", "F"] | None = "C",
    ):
        return [city, days, tags, unit]

    schema = tool_of(forecast).parameters
    assert schema["required"] == ["from"]
    assert schema["properties"]["days"] == {
        "default": 3,
        "description": "How many",
        "maximum": 7,
        "type": "integer",
    }
    assert await used(forecast, {"from": "Oslo"}) == '["Oslo",3,[],"C"]'
    assert await used(forecast, {"from": "Oslo", "days": None, "unit": None}) == '["Oslo",3,[],null]'


async def test_names_that_pydantic_reserves_and_live_defaults_work():
    connection = threading.Lock()

    def odd(schema: str, json: int, model_config: bool, _id: int, lock: type(connection) = connection):
        return [schema, json, model_config, _id, lock is connection]

    assert "lock" not in tool_of(odd).parameters["properties"]
    assert (
        await used(odd, {"schema": "s", "json": 1, "model_config": True, "_id": 2}) == '["s",1,true,2,true]'
    )


async def test_an_annotation_that_is_not_needed_need_not_resolve():
    class Local(BaseModel):
        n: int

    def price(item: "Local", context: "Context[Unseen]") -> "Unseen":  # noqa: F821
        return item.n

    assert await used(price, {"item": {"n": 1}}) == "1"


@pytest.mark.parametrize(
    "entry",
    [
        "Args:\n    order: Its number,\n        in digits.",
        "Parameters\n----------\norder : int\n    Its number, in digits.",
        ":param order: Its number, in digits.",
    ],
)
def test_the_whole_docstring_reaches_the_model(entry):
    def refund(order: int): ...

    refund.__doc__ = f"Refund.\n\n{entry}\n\nReturns:\n    Cents.\n\nAsk first."
    tool = tool_of(refund)
    assert tool.description == "Refund.\n\nReturns:\n    Cents.\n\nAsk first."
    assert tool.parameters["properties"]["order"]["description"] == "Its number, in digits."


async def test_a_function_may_give_its_own_schema():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 3}}, "required": ["n"]}
    assert tool_of(lambda **arguments: arguments, parameters=schema).parameters == schema
    assert await used(lambda **arguments: arguments, {"n": 2}, parameters=schema) == '{"n":2}'
    with pytest.raises(ToolError, match="maximum"):
        await used(lambda n: n, {"n": 4}, parameters=schema)


def needs_a_connection(db: sqlite3.Connection): ...


def needs_an_unseen_type(amount: "Unseen"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"function": needs_a_connection}, "'db' cannot be described.*functools.partial"),
        ({"function": needs_an_unseen_type}, "'Unseen' is not defined at run time"),
        ({"function": Finder.method}, "method with no object"),
        ({"function": find, "parameters": {"properties": {"id": {}}}}, "'id', which the function does not"),
        ({"function": find, "parameters": {"properties": {}}}, "needs 'order'"),
        ({"function": find, "parameters": {"type": "array"}}, '"type": "object"'),
    ],
)
def test_what_cannot_work_is_refused_at_load(keys, words):
    with pytest.raises(InputError, match=words):
        Team(tools={"t": keys}, agents=[Agent(name="a", tools=["t"])])


def test_a_partial_or_an_object_can_be_listed_directly():
    with ScriptedModel([call("find", order=1), call("Finder", order=2)], "Done.") as model:
        Team(
            llm=model, agents=[Agent(name="a", tools=[functools.partial(find, key="p"), Finder()])]
        ).run_sync("Go")
    assert [message["content"] for message in model.requests[1].messages[-2:]] == ['[1,"p"]', '[2,"k"]']


@dataclasses.dataclass
class Point:
    at: Any


class Loose(BaseModel):
    value: Any
    key: SecretStr = SecretStr("made-up")


def cursor():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("select 1 as id, 'tea' as name")


class Base(sqlalchemy.orm.DeclarativeBase): ...


class Product(Base):
    __tablename__ = "products"
    id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
    name = sqlalchemy.Column(sqlalchemy.String)


def selected():
    return sqlalchemy.create_engine("sqlite://").connect().exec_driver_sql("select 1 as id, 'tea' as name")


async def pages():
    yield np.int64(1)
    yield "two"


async def later(value):
    return value


ROWS = [{"id": 1, "name": "tea"}]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: np.arange(2000), list(range(2000))),
        (lambda: {np.int64(1): np.bool_(False), (1, 2): np.float32(0.5)}, {"1": False, "1,2": 0.5}),
        (lambda: np.array(["2030-01-02"], "datetime64[D]"), ["2030-01-02"]),
        (lambda: pd.DataFrame({"n": range(500)}), [{"n": n} for n in range(500)]),
        (lambda: pd.DataFrame({"k": ["a"], "n": [2]}).groupby("k").sum(), [{"k": "a", "n": 2}]),
        (lambda: pd.Series([1, pd.NA, pd.Timestamp("2030-01-02")]), [1, None, "2030-01-02T00:00:00"]),
        (lambda: pd.Series(["a", "a"]).value_counts(), {"a": 2}),
        (lambda: pd.DataFrame({"n": [1]}).columns, ["n"]),
        (cursor, ROWS),
        (lambda: cursor().fetchall(), ROWS),
        (selected, ROWS),
        (lambda: selected().all(), ROWS),
        (lambda: selected().mappings(), ROWS),
        (lambda: [Product(id=1, name="tea")], ROWS),
        (lambda: Point(np.arange(2)), {"at": [0, 1]}),
        (lambda: Loose(value=np.arange(2)), {"value": [0, 1], "key": "**********"}),
        (
            lambda: [range(2), {"a": 1}.values(), collections.deque([1]), map(str, [1])],
            [[0, 1], [1], [1], ["1"]],
        ),
        (lambda: [decimal.Decimal("1.10"), Path("a"), Size.SMALL, b"text"], ["1.10", "a", "s", "text"]),
        (lambda: (n for n in (1, 2)), [1, 2]),
        (lambda: io.StringIO("[1]"), [1]),
        (pages, [1, "two"]),
        (lambda: pages(), [1, "two"]),
        (lambda: later(np.arange(2)), [0, 1]),
    ],
)
async def test_a_result_arrives_whole(function, expected):
    assert json.loads(await used(function)) == expected


def looped():
    items = []
    items.append(items)
    return items


def fails_halfway():
    yield 1
    raise OSError("page 2 is gone")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda: object(), "type object, which has no JSON form"),
        (lambda: {"lock": threading.Lock()}, "no JSON form"),
        (lambda: Loose(value=object()), "no JSON form"),
        (lambda: [len], "no JSON form"),
        (lambda: {"pages": pages()}, "no JSON form"),
        (lambda: b"\x89PNG", "bytes that are not text"),
        (looped, "holds itself"),
        (fails_halfway, "OSError: page 2 is gone"),
        (lambda: itertools.count(), "over 10,000 characters"),
        (lambda: np.zeros((200, 200)), "over 10,000 characters"),
        (lambda: "x" * 10_001, "over 10,000 characters"),
    ],
)
async def test_or_it_is_an_error(function, words, monkeypatch):
    monkeypatch.setattr(results, "MAX_CHARACTERS", 10_000)
    with pytest.raises(ToolError, match=words) as raised:
        await used(function)
    assert "0x" not in str(raised.value)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_generator_is_held_to_the_timeout_and_closed(is_async):
    closed = threading.Event()

    def slow():
        try:
            while True:
                yield time.sleep(0.01)
        finally:
            closed.set()

    async def slow_async():
        try:
            while True:
                yield await asyncio.sleep(0.01)
        finally:
            closed.set()

    with pytest.raises(ToolError, match="timed out"):
        await used(slow_async if is_async else slow, timeout=0.2)
    assert await asyncio.to_thread(closed.wait, 10)


async def test_what_an_async_function_returns_is_read_off_the_event_loop():
    async def lazy():
        return (threading.get_ident() for _ in "a")

    assert json.loads(await used(lazy)) != [threading.get_ident()]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(st.lists(JSON))
def test_json_passes_unchanged(value):
    assert json.loads(as_content(results.ResultReader().read_now(value))) == value


def by_position(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


@pytest.mark.parametrize(
    "decorate", [by_position, functools.singledispatch, lambda f: logged(by_position(f))]
)
async def test_a_decorator_may_need_its_arguments_by_position(decorate):
    assert await used(decorate(find), {"order": 7}) == '[7,"none"]'


async def test_the_standard_librarys_unpack_describes_keywords():
    class Filters(typing.TypedDict):
        since: dt.date

    def orders(**filters: typing.Unpack[Filters]):
        return filters["since"].year

    assert await used(orders, {"since": "2026-01-02"}) == "2026"


def test_a_model_with_no_docstring_is_not_described_by_pydantics():
    class Ticket(BaseModel):
        title: str

    assert tool_of(Ticket).description == ""


@pytest.mark.parametrize("read", [ElementTree.fromstring, lambda text: ElementTree.parse(io.StringIO(text))])
async def test_xml_arrives_with_its_text_and_children(read):
    document = "<order id='7'>paid<item>tea</item></order>"
    assert json.loads(await used(lambda: read(document))) == document.replace("'", '"')
