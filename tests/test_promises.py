"""What has been released keeps working. Never edit a line or a file in tests/promises; only add."""

import pytest

from agent_otel import conversation, turn

from support.agents import call
from support.paths import ROOT
from support.surface import recorded, surface


@pytest.fixture(scope="module")
def present():
    return surface()


def test_nothing_public_has_gone(present):
    assert sorted(recorded() - present) == []


def test_nothing_became_public_by_accident(present):
    assert sorted(present - recorded()) == [], "if these are meant, run `python tests/support/surface.py`"


def test_a_snapshot_of_format_1_keeps_its_index_episode_and_loop_history(captured):
    """It holds two failed calls of search(q="a"), and a nested agent with an episode of its own."""
    snapshot = (ROOT / "tests/promises/snapshot-format-1.txt").read_text()
    with conversation("c-1", resume=snapshot):
        with turn():
            call("search", arguments={"q": "a"}, fails="no answer")
        with turn():
            call("search")
            with turn(agent="specialist"):
                call("lookup")
    assert [(t.agent, t.index, t.signals, t.rtd) for t in captured.turns] == [
        ("agent", 2, ("retry_loop", "loop", "tool_error"), None),
        ("specialist", 1, (), 1),
        ("agent", 3, (), 3),
    ]
