import pytest

from retinue.models.base import Call, ToolSpec
from retinue.models.stepwise.routing import Menu
from tests.models.stepwise.script import odds, step, user


def handoff(name, role="x", examples=()):
    return ToolSpec(f"transfer_to_{name}", role, {}, examples, is_handoff=True)


EDITOR, CODER = handoff("editor", "Improves text", ("Fix my letter",)), handoff("coder", "Writes code")


async def test_each_name_counts_against_its_usual_odds_which_are_measured_once(script):
    usual, both = odds(editor=0.95, c=0.05), [EDITOR, CODER]
    first = await script.ask(
        [usual, usual, odds(editor=0.7, c=0.3)], [user("a")], both, tool_choice="required"
    )
    second = await script.ask([odds(editor=0.99, c=0.01)], [user("b")], both, tool_choice="required")
    assert first.calls + second.calls == [Call(CODER.name), Call(EDITOR.name)]
    assert script.prompts[0].endswith('"Fix my letter"\nHandled by: editor\n\nRequest: "b"\nHandled by:')


@pytest.mark.parametrize(
    ("names", "menu"),
    [
        (["agent_tax", "agent_law"], "- tax: x\n- law: x"),
        (["tax_us", "taxi"], "- A (tax_us): x\n- B (taxi): x"),
    ],
)
async def test_names_that_start_alike_are_told_apart(script, names, menu):
    handoffs = [handoff(name) for name in names]
    reply = await script.ask(
        [odds(), odds(), odds(law=0.5, B=0.5)], [user("Hi")], handoffs, tool_choice="required"
    )
    assert menu in script.prompts[0]
    assert reply.calls == [Call(handoffs[1].name)]


async def test_an_agent_with_handoffs_may_just_answer(script):
    even = odds(editor=0.5, assistant=0.5)
    reply = await script.ask([even, even, odds(assistant=0.99, editor=0.01), "Hi!"], [user("Hi")], [EDITOR])
    assert (reply.text, reply.calls) == ("Hi!", [])


async def test_a_specialist_sees_only_the_request_and_does_not_hand_it_back(script):
    messages = [
        user("Sort a list"),
        *step(CODER.name, "The conversation is now with coder.", sender="editor"),
    ]
    await script.ask(["sorted(x)"], messages, [EDITOR])
    assert script.chats[0].messages == [user("Sort a list")]


async def test_the_eight_nearest_agents_are_weighed(script):
    targets = [handoff(letter * 3) for letter in "abcdefghijkl"]
    reply = await script.ask([odds()] * 9, [user("transfer_to_lll")], targets, tool_choice="required")
    assert (script.prompts[-1].count("\n- "), reply.calls) == (8, [Call("transfer_to_lll")])


def test_a_menu_has_sixteen_examples_by_turns_and_the_ends_of_a_long_role():
    role = "first " + "word " * 200 + "last"
    menu = Menu.of([handoff(name, role, tuple(f"{name} {n}" for n in range(20))) for name in ("ada", "bo")])
    assert [text for text, _ in menu.examples] == [f"{name} {n}" for n in range(8) for name in ("ada", "bo")]
    assert menu.roles[0] == f"{role[:300]} ... {role[-100:]}"
