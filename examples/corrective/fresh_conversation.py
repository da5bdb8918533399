"""After an alert, end the aged conversation and start a fresh one from saved state.

OTEL_TRACES_EXPORTER=none OTEL_METRICS_EXPORTER=none python examples/corrective/fresh_conversation.py
"""

import json
import threading

from simulated_agent import INSTRUCTIONS, pause, print_alerts, respond

import agent_otel

agent_otel.configure(service_name="support")
agent_otel.on_event(print_alerts)
restart = threading.Event()


@agent_otel.on_event
def ask_for_restart(event):
    if isinstance(event, agent_otel.Alert) and event.kind == "composite":
        restart.set()


def seeded(state: dict) -> list[dict]:
    """A context that holds the facts, and none of the transcript that they were buried in."""
    return [INSTRUCTIONS, {"role": "system", "content": f"Work so far: {json.dumps(state)}"}]


state, generation = {"questions_answered": 0}, 1
messages = seeded(state)
for number in range(800):
    if restart.is_set():
        restart.clear()
        agent_otel.end_conversation(f"job-{generation}")
        messages, generation = seeded(state), generation + 1
        print(f"Started job-{generation}. {messages[-1]['content']}")
    with agent_otel.conversation(f"job-{generation}"):
        respond("support", messages, attention=401)
    state["questions_answered"] += 1
    if number % 50 == 49:
        pause()
