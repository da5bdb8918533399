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


@pytest.mark.parametrize("actions", ["native", "text"])
@pytest.mark.parametrize("kind", ["class", "async class", "async function"])
def test_every_kind_of_crewai_tool_takes_a_fault(model, monkeypatch, kind, actions):
    tools = pytest.importorskip("crewai.tools")
    from drivers.on_crewai import CrewAI

    real_calls = []

    async def get_weather(city: str) -> str:
        """Gives the weather."""
        return look_up(city)

    class Weather(tools.BaseTool):
        name: str = "get_weather"
        description: str = "Gives the weather."

        def _run(self, city: str):
            return get_weather(city) if kind == "async class" else look_up(city)

    def factory():
        driver = CrewAI(model)
        driver.target.tools = [tools.tool(get_weather) if kind == "async function" else Weather()]
        if actions == "native":
            model.script(PARIS, PARIS, say("Sunny."))
        else:
            monkeypatch.setattr(type(driver.target.llm), "supports_function_calling", lambda _: False)
            action = 'Thought: I will look.\nAction: get_weather\nAction Input: {{"city": "{}"}}'.format
            model.script(say(action("Rome")), say(action("Paris")), say("Final Answer: Sunny."))
        return driver.ask

    look_up = weather(during=lambda: real_calls.append(1))
    agent_otel.instrument()
    result = run(Recovery([Task("Weather?", expect="Sunny")], [Fault("tool_error")]), factory)

    assert (result.measures["injected"], result.measures["recovery_rate"]) == (1, 1)
    assert [call.error is not None for turn in result.trials[1].turns for call in turn.calls] == [True, False]
    assert len(real_calls) == 2 + 1  # the control, and the second try
