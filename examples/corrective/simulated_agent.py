"""The simulated model that the examples in this folder share. No real model is called.

It answers in a plain style while its instructions are near the end of its context, and rambles
once they are far behind: a crude stand-in for what long contexts do to real models.
"""

import random

import agent_otel

INSTRUCTIONS = {"role": "system", "content": "Answer in one plain sentence."}
PLAIN = "your order has shipped and should arrive this week we will email the tracking link today"
RAMBLING = (
    "well now as I was musing earlier parcels much like life itself meander wherever fate may carry them"
)
_rng = random.Random(0)


def model(messages: list[dict], attention: int) -> str:
    """`attention` is how many of the latest messages it heeds."""
    anchored = INSTRUCTIONS in messages[-attention:]
    words = (PLAIN if anchored else RAMBLING).split()
    return " ".join(_rng.choices(words, k=_rng.randint(8, 14) if anchored else _rng.randint(30, 60)))


def respond(agent: str, messages: list[dict], attention: int) -> None:
    with agent_otel.turn(agent=agent) as turn:
        reply = model(messages, attention)
        messages.append({"role": "assistant", "content": reply})
        turn.set_reply(reply)


def print_alerts(event: object) -> None:
    if isinstance(event, agent_otel.Alert | agent_otel.Cleared) and event.kind == "composite":
        print(f"turn {event.turn}: {type(event).__name__}: {event.reason}")


def pause() -> None:
    """A real model takes seconds over each turn, which gives scoring time to keep up. This one does not."""
    agent_otel.flush()
