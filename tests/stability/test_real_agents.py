"""On the public corpus. benchmarks/stability.py measures the same things over many more streams."""

import gzip
import json
import random

import pytest

import agent_otel
from agent_otel import Baseline, testing

from support.desk import alarms, windows
from support.live import Live
from support.paths import shared

pytestmark = pytest.mark.filterwarnings("ignore:baseline")


def halves(name, seed=0):
    """Conversations about one half of the tasks, and about the other."""
    with gzip.open(shared(f"corpus/{name}.jsonl.gz")) as lines:
        records = [json.loads(line) for line in lines]
    tasks = sorted({record["task_id"] for record in records})
    rng = random.Random(seed)
    known = set(rng.sample(tasks, len(tasks) // 2))
    records = rng.sample(records, len(records))
    return [[record for record in records if (record["task_id"] in known) == side] for side in (True, False)]


def steps_of(record):
    steps = []
    for message in record["messages"]:
        if message["role"] == "assistant":
            steps.append((len(steps), record["id"], message, {}))
        elif message["role"] == "tool":
            steps[-1][3][message["tool_call_id"]] = message
    return steps


def play(records, lockstep=False):
    steps = [step for record in records for step in steps_of(record)]
    for _, conversation, message, answers in sorted(steps, key=lambda step: step[0] if lockstep else 0):
        with agent_otel.conversation(conversation), agent_otel.turn(agent="agent") as turn:
            for request in message.get("tool_calls") or ():
                function, answer = request["function"], answers.get(request["id"], {})
                with agent_otel.tool(function["name"], arguments=function["arguments"]) as call:
                    call.set_result(answer.get("content"))
                    if answer.get("error"):
                        call.mark_failed()
            turn.set_reply(message)


def test_live_and_offline_give_the_same_windows():
    records, events = halves("airline-trials/gpt-4o")[0][:60], []
    agent_otel.on_event(events.append)
    live = Live(detectors=[])
    for record in records:
        play([record])
        live.points()  # reading the gauges must change nothing
    offline = agent_otel.analyze(records).windows
    assert len(offline) > 5
    assert windows(events) == offline


@pytest.mark.parametrize("seed", [11, 13], ids=["repeated records", "repeated openings"])
def test_a_hundred_conversations_in_lockstep_do_not_alarm(seed):
    known, unseen = halves("airline-trials/gpt-4o", seed)
    while sum(len(steps_of(record)) for record in known[:-1]) >= 1_000:
        known.pop()
    with testing.capture(baseline=Baseline.fit(known), detectors=[]) as captured:
        play(unseen, lockstep=True)
    assert len(windows(captured.events)) > 20
    assert not alarms(captured.events)


def test_a_swap_is_caught_in_interleaved_traffic():
    baseline = Baseline.fit(halves("airline/gpt-4o-2024-11-20")[0])
    with testing.capture(baseline=baseline, detectors=[]) as captured:
        play(halves("airline/claude-sonnet-4-5")[1], lockstep=True)
    assert alarms(captured.events)


def test_coordination_on_a_real_team():
    known, unseen = (
        [{**it, "workflow": "team"} for it in half] for half in halves("multi-agent/magentic-one")
    )
    baseline = Baseline.fit(known)

    def coordination(records):
        report = agent_otel.analyze(records, baseline, detectors=[])
        assert all("coordination" in window.categories for window in report.windows)
        return {alert.dimension for alert in alarms(report.alerts)} & {"handoff_efficiency", "role_adherence"}

    assert coordination(unseen) == set()
    for record in unseen:  # whoever is asked, the file reader answers
        for message in record["messages"]:
            if message.get("name") == "WebSurfer":
                message["name"] = "FileSurfer"
    assert coordination(unseen) == {"handoff_efficiency", "role_adherence"}
