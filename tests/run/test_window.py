from hypothesis import given
from hypothesis import strategies as st

from retinue.run.core.window import assemble, last_request_in, ranges_to_leave_out, tokens_in

sizes = st.integers(0, 200)
exchanges = st.lists(
    st.tuples(sizes, st.lists(st.lists(sizes, max_size=3), max_size=4)), min_size=1, max_size=5
)


def conversation(exchanges):
    messages = []
    for request, steps in exchanges:
        messages.append({"role": "user", "content": "u" * request})
        for results in steps:
            ids = [f"{len(messages)}-{index}" for index in range(len(results))]
            calls = [{"id": id, "function": {"arguments": "{}"}} for id in ids]
            messages.append({"role": "assistant", "content": "a", "tool_calls": calls})
            messages += [
                {"role": "tool", "tool_call_id": id, "content": "t" * size}
                for id, size in zip(ids, results, strict=True)
            ]
    return messages


@given(exchanges, st.integers(-10, 600))
def test_trimming_keeps_a_valid_history_within_the_budget(exchanges, budget):
    messages = conversation(exchanges)
    kept = assemble([], messages, ranges_to_leave_out(messages, last_request_in(messages), budget))
    least = assemble([], messages, ranges_to_leave_out(messages, last_request_in(messages), 0))

    calls = [call["id"] for message in kept for call in message.get("tool_calls", ())]
    assert calls == [message["tool_call_id"] for message in kept if message["role"] == "tool"]
    assert kept[0]["role"] == "user" and kept[-1] is messages[-1]
    assert [m for m in kept if m["role"] == "user"][-1] is [m for m in messages if m["role"] == "user"][-1]
    assert sum(map(tokens_in, kept)) <= budget + 1e-6 or kept == least
    assert kept == messages or sum(map(tokens_in, messages)) > budget - 1e-6
