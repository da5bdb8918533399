"""Sends new conversations to whichever of two agents has no alert.

    OTEL_TRACES_EXPORTER=none OTEL_METRICS_EXPORTER=none python examples/corrective/route.py

A drifting agent keeps one conversation in five. With no traffic it would have no windows, and its
alert could never clear.
"""

from collections import Counter

from simulated_agent import INSTRUCTIONS, pause, print_alerts, respond

import agent_otel

AGENTS = ("primary", "standby")
agent_otel.configure(service_name="support")
agent_otel.on_event(print_alerts)
drifting = dict.fromkeys(AGENTS, False)


@agent_otel.on_event
def track(event):
    if isinstance(event, agent_otel.Alert | agent_otel.Cleared) and event.kind == "composite":
        drifting[event.agent] = isinstance(event, agent_otel.Alert)


def choose(number: int) -> str:
    stable = [agent for agent in AGENTS if not drifting[agent]] or AGENTS
    pool = AGENTS if number % 5 < 2 else stable
    return pool[number % len(pool)]


late_traffic = Counter()
for number in range(160):
    agent, messages = choose(number), [INSTRUCTIONS]
    # From conversation 80 on, a bad deploy has shortened the primary's attention.
    attention = 1 if agent == "primary" and number >= 80 else 100
    with agent_otel.conversation():
        for _ in range(10):
            respond(agent, messages, attention)
    if number % 5 == 4:
        pause()
    if number >= 120:
        late_traffic[agent] += 1
print(
    f"The last 40 conversations: {late_traffic['primary']} to primary, {late_traffic['standby']} to standby"
)
