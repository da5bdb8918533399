"""Finds contradictions in an agent's own words, with a model as the judge.

    pip install openai
    OPENAI_BASE_URL=http://localhost:11434/v1 OPENAI_API_KEY=unused MODEL=qwen3 python examples/judge.py

The agent is scripted. The judge is any OpenAI-compatible endpoint, and is sent the agent's replies.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI

import agent_otel
from agent_otel.detectors import Contradiction

if "MODEL" not in os.environ:
    sys.exit(__doc__)

client, pool = OpenAI(timeout=30), ThreadPoolExecutor(1)


def ask_model(earlier, reply):
    question = "Does the last statement contradict an earlier one? Answer yes or no.\n\n"
    messages = [{"role": "user", "content": question + "\n".join([*earlier, reply])}]
    response = client.chat.completions.create(model=os.environ["MODEL"], messages=messages)
    return (response.choices[0].message.content or "").strip().lower().startswith("yes")


def judge(earlier, reply):
    """Returns a future, so that the agent never waits. The finding lands on a later turn."""
    return pool.submit(ask_model, earlier, reply)


agent_otel.configure(detectors=[*agent_otel.DEFAULT_DETECTORS, Contradiction(judge=judge)])
agent_otel.on_event(lambda event: print(f"{event.kind}: {event.reason}"))

with agent_otel.conversation():
    for text in ("Your ticket is refundable.", "Your ticket cannot be refunded.", "Anything else?"):
        with agent_otel.turn(agent="support") as turn:
            turn.set_reply(text)
        pool.submit(int).result()  # stands for the time that a person takes to answer
