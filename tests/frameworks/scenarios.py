"""The tools and scripts that every framework is given."""

from scripted_model import Step, call, say

PARIS = call("get_weather", city="Paris")
BASIC = PARIS, PARIS, say("Sunny in Paris."), call("get_weather", city="Rome"), say("Sunny in Rome.")
BASIC_TURNS = [(("get_weather",), 1), (("get_weather",), 0), ((), 0), (("get_weather",), 0), ((), 0)]
RETRY = BASIC[:3]


def together(*steps):
    return Step(calls=tuple(step.calls[0] for step in steps))


def weather(*failing, during=lambda: None):
    """A tool that fails once for each city in `failing`."""
    failures = list(failing)

    def get_weather(city: str) -> str:
        """Gives the weather."""
        during()
        if city in failures:
            failures.remove(city)
            raise ConnectionError("the line is down")
        return f"sunny in {city}"

    return get_weather


def run_basic(agent, mode="sync"):
    agent.model.script(*BASIC)
    return [agent.ask("Weather in Paris?", mode=mode), agent.ask("And in Rome?", mode=mode)]


def outline(captured):
    return [(turn.tool_names, turn.tool_errors) for turn in captured.turns]
