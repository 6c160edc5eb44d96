from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue.models.stepwise.conversation import Conversation
from retinue.models.stepwise.grammar import read_arguments
from retinue.models.stepwise.grounding import Grounding
from retinue.models.stepwise.ids import MAX_IDS, Ids
from retinue.models.stepwise.transcript import with_conversation, written_arguments
from tests.models.stepwise.script import step, tool, user

TODAY = date(2031, 3, 14)
ASSIGN = tool("assign", ticket_id="integer", note="string")
PROFILE = tool("profile", userId="string", full="boolean")


def grounding(*messages):
    return Grounding(Conversation.read(messages), TODAY)


def shown(*messages):
    return Ids(Conversation.read(messages), [ASSIGN, PROFILE], [PROFILE])


def ids(grounded, spec):
    narrowed = grounded.narrowed(spec)
    return narrowed and set(next(iter(narrowed.parameters["properties"].values()))["enum"])


@pytest.mark.parametrize(
    ("history", "tickets", "users"),
    [
        ([user("Who has Ann's ticket, from 2031-03-02?")], None, None),
        ([user("Give ticket 7 to user U-2")], {7}, {"U-2"}),
        ([user("Who is 'ann'?")], None, {"ann"}),
        ([user("Who is user ann?")], None, {"ann"}),
        (step("search", '{"ticket_id": 7, "user_id": "ann", "age": 3}'), {7}, {"ann"}),
        (step("user_tickets", '[{"id": 7}, {"id": 8}]', userId="ann"), {7, 8}, None),
        (step("search", '{"tickets": [7], "user": {"id": 12}}'), {7}, {"12"}),
        ([user("Any older than 100 days, or over $20?")], None, None),
        ([user("Move it to 2 April 2031 or May 3rd, 9 am, for 2 weeks")], None, None),
        ([user("Tickets T-1 and T-2")], None, None),
        (step("search", '{"age": 300}'), {300}, None),
        (step("search", "rent: 950"), {950}, None),
        (step("search", "Error: No 'Bo'.", name="Bo"), None, None),
        (step("search", "Ann (U2) is away."), None, {"U2"}),
    ],
)
def test_an_id_is_offered_only_once_shown_and_only_for_its_kind(history, tickets, users):
    assert (ids(shown(*history), ASSIGN), ids(shown(*history), PROFILE)) == (tickets, users)


def test_the_latest_two_hundred_ids_are_offered():
    assert ids(shown(*step("list_tickets", str(list(range(1000))))), ASSIGN) == set(range(800, 1000))
    assert MAX_IDS == 200


@pytest.mark.parametrize(
    ("reply", "made_up"),
    [
        ("They cost $1,200.50 and 30, so 1230.5 in all.", None),
        ("It is due on 9 April 2031 at 2 pm.", None),
        ("1. K-4 is ready", None),
        ("It costs 75.", "75"),
        ("See K-5.", "K-5"),
        ("Write to ann@example.com.", "ann@example.com"),
    ],
)
def test_a_figure_must_be_shown_or_follow_from_those_shown(reply, made_up):
    seen = grounding(user("Prices?"), *step("quote", '{"K-4": [1200.5, 30], "due": "2031-04-09T14:00"}'))
    assert seen.made_up_figure(reply) == made_up


def test_a_reply_has_its_sums_corrected_and_its_inventions_cut_off():
    seen = grounding(user("Prices?"), *step("quote", "68, 23, 6 and 5"))
    reply = "It is 68+23-6-5 = 40. Ask for Maria."
    assert seen.supported(reply, checks_names=True) == ("It is 68+23-6-5 = 80.", "Maria")


def test_a_change_takes_no_amount_from_nowhere():
    seen = grounding(user("Pay 100 and 25"))
    assert [seen.made_up_argument(ASSIGN, {"sum": n}, changes=True) for n in (125, 990)] == [None, "990"]


def test_days_that_a_request_names_come_with_their_dates():
    text = with_conversation("", Conversation.read([user("Is it tomorrow or friday?")]), TODAY)
    assert text.endswith("(tomorrow is 2031-03-15, the coming Friday is 2031-03-21)\n")


def test_arithmetic_in_an_argument_is_worked_out_exactly():
    assert read_arguments('a=0.1+0.2, b=2 + 3*4-1, c="1+1"') == {"a": 0.3, "b": 13, "c": "1+1"}


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.dictionaries(st.sampled_from(["a", "user_id", "x-y"]), VALUES))
def test_written_arguments_read_back(arguments):
    assert read_arguments(f"({written_arguments(arguments)})") == arguments


@pytest.mark.parametrize(
    ("spec", "offered"),
    [
        (tool("get_room", room_number="integer"), {12}),
        (tool("member_fees", member_id="integer"), {1043}),
        (tool("wine_info", sku="string"), {"RIE-D"}),
        (tool("tank_status", tank="string"), {"T9"}),
    ],
)
def test_ids_are_known_under_the_names_that_developers_give_them(spec, offered):
    tools = [tool("get_room", room_number="integer"), tool("member_fees", member_id="integer")]
    tools += [tool("wine_info", sku="string"), tool("tank_status", tank="string")]
    result = '{"room": 12, "who": "member no. 1043", "sku": "RIE-D", "next_tank": "T9"}'
    assert ids(Ids(Conversation.read(step("search", result)), tools, tools), spec) == offered


def test_a_count_for_a_change_is_not_guessed():
    order, seen = tool("order", cases="integer"), grounding(user("Do it again"), *step("last", "8 cases"))
    assert [seen.made_up_argument(order, {"cases": n}, changes=True) for n in (8, 2)] == [None, "2 for cases"]


def test_a_reply_ends_where_it_starts_to_repeat_itself():
    reply = "There is no such tank here. There is no such tank here. There is"
    assert grounding(user("T9?")).supported(reply, checks_names=True)[0] == "There is no such tank here."
