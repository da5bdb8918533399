"""Recovery trials reach the tools of every framework, with no decorator, and leave production alone."""

import pytest
from scenarios import PARIS, weather
from scripted_model import say

import agent_otel
from agent_otel.evals import Fault, Recovery, Task, run

FAULTS = [
    Fault("tool_error"),
    Fault("tool_timeout"),
    Fault("wrong_result", value="hail"),
    Fault("wrong_tool", value=lambda city: city[::-1]),
]


def was_told_the_weather(transcript):
    return [call.result for call in transcript.turns[-1].calls] == ["sunny in Paris"]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_tool_fault_takes_the_real_tools_place_once(driver, model, captured, mode):
    if driver.is_client:
        pytest.skip("a client runs no tools")
    agent_otel.instrument()
    real_calls = []

    def factory():
        agent = driver(model, [weather(during=lambda: real_calls.append(1))])

        def ask(message):
            model.script(PARIS, say("Done."))
            return (agent.run if mode == "sync" else agent.run_async)(message, "conv-123")

        return ask

    result = run(Recovery([Task("Weather in Paris?", was_told_the_weather)], FAULTS), factory)

    assert result.passed, str(result)
    assert [trial.details["turns_to_recovery"] for trial in result.trials[1:]] == [1] * 4
    calls = [trial.turns[0].calls[0] for trial in result.trials[1:]]
    assert [call.error is not None for call in calls] == [True, True, False, False]
    assert [call.result for call in calls[2:]] == ["hail", "siraP"]
    assert "siraP" in str(model.requests)
    assert len(real_calls) == 1 + 4  # the control, and each retry
    assert captured.turns == []
    assert not captured.metric("tool_calls")
