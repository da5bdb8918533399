import random
from contextlib import nullcontext
from typing import Literal

import pydantic
import pytest
from openai.types.chat import ChatCompletion

from agent_otel import conversation, current_turn, tool, turn

from support.agents import call, flagged, outcomes


class Order(pydantic.BaseModel):
    state: Literal["sent", "lost"]


def results(values, **settings):
    for value in values:
        with conversation(), turn():
            call(result=value, **settings)


def replies(values, **settings):
    respond = turn(lambda value: value, **settings)
    for value in values:
        with conversation():
            respond(value)


@pytest.mark.parametrize("produce", [results, replies])
@pytest.mark.parametrize(
    "schema",
    [Order, {"type": "object", "required": ["state"]}, lambda value: "state" in value],
    ids=["type", "JSON Schema", "predicate"],
)
def test_a_declared_schema(captured, produce, schema):
    produce([{"state": "sent"}, '{"state": "sent"}', {"status": "sent"}, "<html>"], schema=schema)
    assert flagged(captured, "schema_mismatch") == [2, 3]


STEADY = [{"id": n, "state": "sent"} for n in range(20)]


@pytest.mark.parametrize("produce", [results, replies])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*STEADY, {"id": 1}], [20]),
        ([*STEADY, "<html>"], [20]),
        ([*STEADY, {"id": 1, "state": "sent", "new": 1}], []),
        ([*STEADY[:5], {"id": 1}], []),
        ([{"id": 1}, *STEADY, {"id": 1}], []),
        (["some text"] * 20 + ["[1, 2]", '{"a": 1}'], []),
        ([*STEADY, *[{"id": 1}, STEADY[0]] * 10], [20, 22, 24]),
        ([*STEADY, *[{"v2": 1}] * 30], list(range(20, 40))),
    ],
    ids=["lost key", "other kind", "new key", "too soon", "optional", "free text", "rare case", "new normal"],
)
def test_a_shape_that_had_been_steady(captured, produce, values, expected):
    produce(values)
    assert flagged(captured, "schema_mismatch") == expected


def test_a_well_shaped_result_is_a_retry(captured):
    with conversation("c"):
        for value in ("<html>", {"state": "sent"}):
            with turn():
                call(result=value, schema=Order)
    assert outcomes(captured) == [(0, 1, "retry")]


def completion(content, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    return ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice])


def test_empty_and_truncated_replies(captured):
    asks = [{"id": "1", "type": "function", "function": {"name": "a", "arguments": "{}"}}]
    replies(
        [
            "", " \n", completion(None), completion("It was", "length"),
            {"role": "assistant", "content": [{"type": "text", "text": "It"}], "stop_reason": "max_tokens"},
            None, object(), completion("Fine."), completion(None, "tool_calls", tool_calls=asks),
        ]
    )  # fmt: skip
    assert flagged(captured, "schema_mismatch") == [0, 1, 2, 3, 4]


def test_an_empty_reply_beside_a_call_is_fine(captured):
    with conversation():
        turn(lambda: call() or "")()
    assert captured.events == []


@pytest.fixture
def think(captured):
    @turn
    def think(seconds, length=100):
        captured.advance(seconds)
        return "x" * length

    return conversation(think)


@pytest.mark.parametrize(
    ("history", "last", "spikes"),
    [
        ([2] * 20, (20,), True),
        ([2] * 19, (20,), False),
        ([2] * 20, (6,), False),
        ([0.01] * 20, (0.9,), False),
        ([2] * 20, (20, 3000), False),
        ([600, 600] + [2] * 20, (20,), True),
        ([0.1, 0.1, 0.1, 8] * 10, (9,), False),
    ],
    ids=["spike", "warm-up", "mild", "floor", "long output", "earlier outliers", "two speeds"],
)
def test_a_slow_turn(captured, think, history, last, spikes):
    for seconds in history:
        think(seconds)
    think(*last)
    assert ("latency_spike" in captured.turns[-1].signals) is spikes


def test_ordinary_noise_is_almost_never_a_spike(captured, think):
    rng = random.Random(1)
    for _ in range(1000):
        think(rng.lognormvariate(1, 0.5))
    assert len(flagged(captured, "latency_spike")) <= 5


def test_a_slow_tool_is_judged_by_its_own_history_and_not_charged_to_the_turn(captured):
    quick, slow = tool(captured.advance, name="quick"), tool(captured.advance, name="slow")
    for work, seconds in [(quick, 0.1), (slow, 30)] * 20 + [(slow, 40), (quick, 5)]:
        with conversation(), turn():
            work(seconds)
    assert flagged(captured, "latency_spike") == [41]
    assert captured.events[0].reason == "The tool quick took 5.0 s, against a usual 0.1 s."


def test_waiting_for_a_person_or_a_consumer_does_not_count(captured):
    @tool
    def approve(wait):
        with current_turn().paused():
            captured.advance(wait)

    @turn
    def stream(wait):
        approve(wait)
        with current_turn().paused():
            captured.advance(wait)
        yield

    for wait in [0] * 25 + [300]:
        with conversation():
            for _ in stream(wait):
                captured.advance(wait)
    assert len(captured.turns) == 26
    assert captured.events == []


def test_not_found_and_bracketed_text_are_no_mismatch(captured):
    with conversation():
        for value in [*STEADY, None]:
            with turn():
                tool(lambda value: value, name="find")(value)
    results([f"[{n}] A title" for n in range(25)] + ["No results."])
    assert captured.events == []


def test_tools_side_by_side_are_taken_off_the_turn_once(captured):
    @tool(polling=True)
    def fetch():
        yield

    for thinking, tools in [(2, 3)] * 25 + [(2, 1), (30, 4)]:
        with conversation(), turn():
            captured.advance(thinking)
            running = [fetch() for _ in range(tools)]
            list(map(next, running))
            captured.advance(10)
            list(map(list, running))
    assert flagged(captured, "latency_spike") == [26]


def test_long_arguments_and_long_streams_are_long_output(captured):
    @turn
    def work(seconds, text="", chunks=1):
        captured.advance(seconds)
        call(arguments={"content": text})
        yield from [{"delta": "word"}] * chunks

    for arguments in [(2,)] * 20 + [(40, "x" * 8000), (40, "", 2000)]:
        with conversation():
            list(work(*arguments))
    assert captured.events == []


def test_countless_keys_do_not_crowd_out_other_tools(captured):
    for seconds in [0.1] * 30 + [600]:
        with conversation(), turn():
            tool(captured.advance)(seconds)
            for _ in range(20):
                call(key="n")
    assert flagged(captured, "latency_spike") == [30]


@pytest.mark.parametrize("inside", [False, True])
async def test_a_handle_accepts_the_same_calls_inside_and_outside_a_turn(captured, inside):
    with conversation(), turn() if inside else nullcontext():
        async with current_turn().paused():
            current_turn().report(confidance=0.3)
        with tool(["not a name"]):
            pass
    assert captured.metric("tool_calls", tool="unnamed") == 1
