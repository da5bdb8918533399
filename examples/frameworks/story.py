"""What every example here tells: the model misspells a city, the tool fails, and the model puts it right."""

from scripted_model import ScriptedModel, call, say

QUESTION = "What is the weather in Paris?"
model = ScriptedModel(
    call("get_weather", city="Pariss"), call("get_weather", city="Paris"), say("It is sunny.")
)


def get_weather(city: str) -> dict:
    """Gives the weather in a city."""
    return {"sky": "clear"} if city == "Paris" else {"error": "no such city"}


def report(event):
    print(f"{event.kind}: {event.reason}")
