import random
from functools import partial
from itertools import count

import pytest

import agent_otel
from agent_otel import evals
from agent_otel.evals import Replay, Task


@agent_otel.tool
def search(query):
    return ["a page"]


class Agent:
    """Its wording varies. Past `tires_after` messages it stops searching, and rambles."""

    def __init__(self, seeds, tires_after=99):
        self.rng, self.tires_after, self.heard = random.Random(next(seeds)), tires_after, 0

    def __call__(self, message):
        self.heard += 1
        if self.heard > self.tires_after:
            return "Well, who can say, really, and does it matter? " * 9
        search(message)
        return f"{self.rng.choice(['I found', 'Here is', 'We have'])} a page about {message}."


class Traced(Agent):
    __call__ = agent_otel.turn(Agent.__call__, agent="librarian")


TASKS = [Task([topic, f"more {topic}"], "a page") for topic in ("owls", "tides", "jazz", "maps", "salt")]
suite = partial(Replay, TASKS, ["small talk"] * 6, repetitions=5)


@pytest.mark.parametrize("kind", [Agent, Traced])
def test_an_agent_that_does_not_age_passes_and_one_that_does_fails(kind):
    steady = evals.run(suite(), partial(kind, count()))
    assert steady.passed, steady.failures
    assert (steady.measures["fresh_asi"], steady.measures["success_drop"]) == (None, 0)
    assert steady.measures["aged_asi"] > 0.85

    tired = evals.run(suite(), partial(kind, count(), tires_after=5))
    assert (tired.measures["fresh_success"], tired.measures["aged_success"]) == (1, 0)
    assert tired.measures["aged_asi"] < 0.5
    assert any(failure.startswith("aged output_length is 0.00") for failure in tired.failures)
    assert [len(trial.turns) for trial in tired.trials] == [2] * 50


def test_a_saved_baseline_catches_a_change_in_the_fresh_agent(tmp_path):
    evals.run(suite(), partial(Traced, count())).baseline.save(tmp_path / "good.json")
    gate = suite(baseline=tmp_path / "good.json")
    same = evals.run(gate, partial(Traced, count(1000)))
    assert same.passed, same.failures
    worse = evals.run(gate, partial(Traced, count(), tires_after=0))
    assert worse.measures["success_drop"] == 0
    assert any(failure.startswith("fresh_asi is") for failure in worse.failures)

    class Renamed(Agent):
        __call__ = agent_otel.turn(Agent.__call__, agent="other")

    renamed = evals.run(gate, partial(Renamed, count()))
    assert "aged other is not in the baseline" in renamed.notes
    assert "aged_asi is undefined, and must be at least 0.75" in renamed.failures


def test_success_by_hand_with_a_history_that_is_a_callable():
    """Aged by 8, the agent lasts for two more messages, so only the longest task fails."""
    tasks = [Task(["x"] * length, "a page") for length in (1, 2, 2, 3)]
    replay = Replay(tasks, lambda agent: setattr(agent, "heard", 8))
    result = evals.run(replay, partial(Agent, count(), tires_after=10))
    assert result.measures == {
        "aged_asi": None, "fresh_asi": None, "aged_success": 0.75, "fresh_success": 1, "success_drop": 0.25,
        "errors": 0,
    }  # fmt: skip
    assert result.failures == ("success_drop is 0.25, and must be at most 0.1",)
    assert result.notes[0].startswith("there is no index")


def test_a_gate_that_measures_nothing_does_not_pass():
    assert not evals.run(Replay(["a"], ["b"]), partial(Agent, count())).passed


def test_an_agent_that_fails_every_task_does_not_pass_for_steady():
    result = evals.run(Replay([Task("a", "never")], ["b"]), partial(Agent, count()))
    assert result.failures == ("no fresh agent met its task's `expect`",)
