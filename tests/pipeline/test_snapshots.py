"""A conversation that moves between processes."""

import base64
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_otel import conversation, conversation_state, suspend_conversation, testing, turn

from support.agents import call, flagged, play

STEPS = {
    "quiet": lambda handle: None,
    "fail": lambda handle: call("a", arguments={"q": "secret"}, fails="secret", key="q"),
    "work": lambda handle: call("a", arguments={"q": "secret"}, result="secret", key="q"),
    "say": lambda handle: handle.set_reply("the same secret words"),
    "mark": lambda handle: handle.mark_unstable(),
    "mend": lambda handle: handle.mark_recovered(),
    "nest": lambda handle: play("A", agent="specialist"),
}


def run(steps, snapshot=None):
    with testing.capture(detectors=["tool_error", "loop"]) as captured, conversation("c", resume=snapshot):
        for step in steps:
            with turn() as handle:
                STEPS[step](handle)
        return captured, suspend_conversation()


def verdicts(captured):
    return [(t.agent, t.index, t.signals, t.rtd, t.evidence) for t in captured.turns]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4), min_size=2, max_size=5))
def test_moving_changes_no_verdict(legs):
    moved, snapshot = [], None
    for leg in legs:
        captured, snapshot = run(leg, snapshot)
        moved += verdicts(captured)
    assert moved == verdicts(run([step for leg in legs for step in leg])[0])


def test_an_episode_that_is_handed_over_is_not_unrecovered():
    first, snapshot = run(["fail"])
    first.advance(10_000)
    second, _ = run(["work"], memoryview(snapshot.encode()))
    assert [first.metric(name) for name in ("onsets", "episodes", "open_episodes")] == [1, 0, 0]
    assert first.metric("handovers", direction="out") == second.metric("handovers", direction="in") == 1
    assert (second.metric("onsets"), second.metric("rtd.sum")) == (0, 1)
    assert first.turns[0].sequence == second.turns[0].sequence


def test_a_snapshot_is_small_and_holds_no_content():
    _, snapshot = run(["fail", "work", "say"] * 30)
    assert len(snapshot) < 1000
    assert b"secret" not in zlib.decompress(base64.urlsafe_b64decode(snapshot.removeprefix("ao1.")))


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: good[:-9],
        lambda good: good[:40] + good[40:].swapcase(),
        lambda good: good.replace("ao1.", "ao9."),
        lambda good: {"turns": 3},
        lambda good: "ao1." + base64.urlsafe_b64encode(zlib.compress(b'{"lanes": [1]}')).decode(),
        lambda good: "ao1." + base64.urlsafe_b64encode(zlib.compress(b" " * 10**7)).decode(),
    ],
)
def test_a_damaged_snapshot_starts_afresh_and_is_counted(damage):
    captured, _ = run(["quiet"], damage(run(["fail"])[1]))
    assert (captured.turns[0].index, captured.metric("dropped", reason="damaged_snapshot")) == (0, 1)


def test_another_conversations_snapshot_is_refused(captured, caplog):
    with conversation("other", resume=run(["fail"])[1]):
        assert conversation_state() is None
    assert "belongs to another conversation" in caplog.text


def test_the_further_advanced_of_a_snapshot_and_the_local_state_wins(captured):
    older, newer = run(["work"])[1], run(["work"] * 5)[1]
    play(". . .")
    for snapshot in (older, newer):
        with conversation("c", resume=snapshot), turn() as handle:
            STEPS["work"](handle)
    assert [t.index for t in captured.turns] == [0, 1, 2, 3, 5]
    assert flagged(captured, "loop") == [4]


def test_there_is_no_snapshot_of_an_unknown_or_anonymous_conversation(captured):
    with conversation():
        turn(lambda: None)()
        assert suspend_conversation() is suspend_conversation("unknown") is None


def test_an_agent_that_is_stuck_shows_for_a_while_after_it_is_suspended():
    captured, _ = run(["fail"] * 9)
    assert (captured.metric("open_episodes"), captured.metric("longest_open_episode")) == (0, 8)
    captured.advance(121)
    assert captured.metric("longest_open_episode") == 0
