"""Re-anchoring: after an alert, repeat the instructions at intervals.

OTEL_TRACES_EXPORTER=none OTEL_METRICS_EXPORTER=none python examples/corrective/reanchor.py
"""

import threading

from simulated_agent import INSTRUCTIONS, pause, print_alerts, respond

import agent_otel

agent_otel.configure(service_name="support")
agent_otel.on_event(print_alerts)
needs_anchoring = threading.Event()


@agent_otel.on_event
def reanchor(event):
    # Hooks run on a background thread, so this one only sets a flag for the agent's own loop.
    if isinstance(event, agent_otel.Alert) and event.kind == "composite":
        needs_anchoring.set()


messages = [INSTRUCTIONS]
with agent_otel.conversation("c-1"):
    for number in range(800):
        if needs_anchoring.is_set() and INSTRUCTIONS not in messages[-100:]:
            messages.append(INSTRUCTIONS)
        respond("support", messages, attention=400)
        if number % 50 == 49:
            pause()
