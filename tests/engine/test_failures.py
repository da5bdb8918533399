"""What is a failure, and of which kind."""

import json
from contextlib import suppress

import pydantic
import pytest

from agent_otel import conversation, testing, tool, turn

from support.agents import signals


class McpResult(pydantic.BaseModel):
    isError: bool


def in_a_turn(work):
    with conversation("c"), turn(), suppress(Exception):
        work()


FAILURES = [
    {"isError": True}, {"is_error": True}, {"error": "no"}, {"error": {"code": 5}}, {"status": "error"},
    McpResult(isError=True), "Error: no", "Error executing query", "  ERROR 42", "error: no",
    {"status": "Error"}, {"error": "long " * 5000},
]  # fmt: skip
SUCCESSES = [
    {"error": None}, {"error": ""}, {"error": False}, {"error": 0.02}, {"isError": False}, {"status": "ok"},
    McpResult(isError=False), "Errors: 0", "Error-free", "error rates fell", "No Error", None, [], 0,
    {"rows": [{"error": "a stored row"}]},
]  # fmt: skip


@pytest.mark.parametrize(
    ("result", "errors"), [(r, 1) for r in FAILURES] + [(r, 0) for r in SUCCESSES], ids=lambda r: str(r)[:30]
)
def test_returned_errors(captured, result, errors):
    in_a_turn(tool(lambda: result))
    in_a_turn(tool(lambda: json.dumps(result) if isinstance(result, dict) else result))
    assert [step.tool_errors for step in captured.turns] == [errors, errors]


def test_a_predicate_replaces_the_usual_rules(captured):
    run = tool(lambda result: result, is_error=lambda result: result["exit"] != 0)
    for result in ({"exit": 0, "error": "a warning"}, {"exit": 2}, {}):
        in_a_turn(lambda result=result: run(result))
    assert [step.tool_errors for step in captured.turns] == [0, 1, 0]
    assert captured.metric("dropped", reason="predicate_error") == 1


class Escalate(Exception):
    pass


def named(name):
    return type(name, (Exception,), {})()


@pytest.mark.parametrize(
    ("error", "expected", "calls"),
    [
        (named("GraphInterrupt"), [], ()),
        (named("ApprovalRequired"), [], ()),
        (named("ParentCommand"), [], ("a",)),
        (Escalate(), [], ("a",)),
        (KeyboardInterrupt(), [], ("a",)),
        (ExceptionGroup("", [named("CallDeferred")]), [], ()),
        (ExceptionGroup("", [named("CallDeferred"), ValueError()]), ["tool_error", "turn_error"], ("a",)),
        (named("ModelRetry"), ["tool_error", "turn_error"], ("a",)),
    ],
)
def test_control_flow(error, expected, calls):
    with testing.capture(control_flow=[Escalate]) as captured, pytest.raises(type(error)), turn(), tool("a"):
        raise error
    assert (signals(captured), captured.turns[0].tool_names) == ([expected], calls)


def find(order_id):
    return len(order_id)


def find_slowly(order_id):
    yield order_id


@pytest.mark.parametrize("function", [find, find_slowly])
@pytest.mark.parametrize("arguments", [{}, {"order": "A1"}, {"order_id": "A1", "extra": 1}])
def test_wrong_keywords_are_invalid_arguments(captured, function, arguments):
    in_a_turn(lambda: tool(function)(**arguments))
    assert signals(captured) == [["invalid_arguments", "tool_error"]]


def test_a_type_error_inside_the_tool_is_not(captured):
    in_a_turn(lambda: tool(find)(order_id=7))
    assert signals(captured) == [["tool_error"]]


@pytest.mark.parametrize("tools", [{"find": find}, {"find": tool(find)}])
@pytest.mark.parametrize(
    ("name", "arguments", "signal"),
    [
        ("seek", "{}", "unknown_tool"),
        ("find", '{"order": "A1"}', "invalid_arguments"),
        ("find", '{"order_id": ', "invalid_arguments"),
    ],
)
def test_a_dispatching_block_sees_bad_calls(captured, tools, name, arguments, signal):
    def dispatch():
        with tool(name, arguments=arguments):
            tools[name](**json.loads(arguments))

    in_a_turn(dispatch)
    assert signals(captured) == [[signal, "tool_error"]]
    assert len(captured.events) == 1


@pytest.mark.parametrize(
    ("text", "signal"),
    [
        ("Error: Tool 'seek' not found.", "unknown_tool"),
        ("Error: seek is not a valid tool, try one of [find].", "unknown_tool"),
        ("Error: find() got an unexpected keyword argument 'order'", "invalid_arguments"),
        ("Error: order not found", "tool_error"),
    ],
)
def test_the_wording_of_a_returned_error(captured, text, signal):
    in_a_turn(tool(lambda: text))
    assert captured.turns[0].signals[0] == signal


def test_a_call_can_be_failed_by_hand(captured):
    with conversation("c"), turn(), tool("seek") as call:
        call.mark_failed("unknown_tool")
    assert signals(captured) == [["unknown_tool", "tool_error"]]


@pytest.mark.parametrize("style", ["getattr", "get", "raise"])
def test_other_ways_of_dispatching_to_a_tool_that_does_not_exist(captured, style):
    def dispatch():
        with tool("seek"):
            if style == "raise":
                raise ValueError("Unknown tool: seek")
            (object().seek if style == "getattr" else {}.get("seek"))()

    in_a_turn(dispatch)
    assert captured.turns[0].signals[0] == "unknown_tool"
