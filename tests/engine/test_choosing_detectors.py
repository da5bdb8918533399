import pytest

import agent_otel
from agent_otel import DEFAULT_DETECTORS, conversation, testing, turn
from agent_otel.detectors import LatencySpike, Loop, Signal, exempt, only

from support.agents import call, flagged, play, signals


def repeat(times, tool="a", agent="agent"):
    with conversation():
        for _ in range(times):
            with turn(agent=agent):
                call(tool, arguments={})


def test_a_list_replaces_the_default_set_but_marks_always_count():
    with testing.capture(detectors=["loop"]) as captured:
        play("A")
        with conversation("c"), turn() as handle:
            handle.mark_unstable()
    assert signals(captured) == [[], ["marked"]]


def test_a_later_entry_tunes_an_earlier_one():
    with testing.capture(detectors=[*DEFAULT_DETECTORS, Loop(repeats=4)]) as captured:
        repeat(4)
    assert flagged(captured, "loop") == [3]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (exempt("loop", tools="a"), [6, 7]),
        (exempt("loop", agents=["coder"]), [6, 7]),
        (exempt("loop", agents="coder", tools="b"), [2, 3, 6, 7]),
        (exempt("loop"), []),
        (only(Loop(repeats=4), tools="a"), [3, 6, 7]),
        (only(Loop(repeats=2), agents="coder"), [1, 2, 3, 6, 7]),
    ],
)
def test_per_agent_and_per_tool(rule, expected):
    with testing.capture(detectors=[*DEFAULT_DETECTORS, rule]) as captured:
        repeat(4, "a", "coder")
        repeat(4, "b", "support")
    assert flagged(captured, "loop") == expected


def test_a_retry_of_a_watched_tool_recovers_beside_an_exempt_failure():
    with testing.capture(detectors=["tool_error", exempt("tool_error", tools="b")]) as captured:
        play("B A Ba")
    assert [(t.instability, t.rtd) for t in captured.turns] == [(False, None), (True, None), (False, 1)]
    assert captured.metric("tool_calls", error="ConnectionError") == 3


def test_custom_detectors():
    def too_busy(step):
        return len(step.calls) > 1 and "Too many calls."

    def third_turn(step, history):
        return [Signal("late", "It is late.")] if history.turns == 2 else None

    with testing.capture(detectors=[too_busy, third_turn, only(lambda step: True, tools="z")]) as captured:
        play("ab . . z")
    assert signals(captured) == [["too_busy"], [], ["late"], ["custom"]]
    assert captured.events[0].reason == "Too many calls."


def test_a_detector_that_raises_is_contained_counted_and_logged_once(caplog):
    with testing.capture(detectors=[lambda step: 1 / 0, "tool_error"]) as captured:
        play("A a")
    assert captured.episodes[0].rtd == 1
    assert captured.metric("dropped", reason="detector_error") == 2
    assert caplog.text.count("ZeroDivisionError") == 1


def test_a_detector_may_call_back_in():
    seen = []
    with testing.capture(detectors=[lambda step: seen.append(agent_otel.conversation_state("c").turns)]):
        play(". .")
    assert seen == [0, 1]


async def asynchronous(step): ...


@pytest.mark.parametrize(
    ("detectors", "message"),
    [
        (lambda: ["lop"], "unknown signal 'lop'; choose from"),
        (lambda: "loop", "must be a list"),
        (lambda: [3], "signal name or a callable"),
        (lambda: [lambda: True], r"must take \(turn\)"),
        (lambda: [asynchronous], "async"),
        (lambda: [exempt("lop")], "cannot exempt 'lop'"),
        (lambda: [only("loop", tools=3)], "tools"),
        (lambda: [Loop(repeats=1)], "repeats"),
        (lambda: [LatencySpike(factor=0.5)], "factor"),
    ],
)
def test_wrong_detectors_raise_at_set_up(detectors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        agent_otel.configure(detectors=detectors())
