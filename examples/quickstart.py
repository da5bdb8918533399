"""A failed tool call, a retry that works, and the episode that agent-otel makes of them.

    python examples/quickstart.py

Spans and metrics go to an OTLP receiver on localhost. Without one, set
OTEL_TRACES_EXPORTER=console and OTEL_METRICS_EXPORTER=console, or both to none.
"""

import agent_otel

agent_otel.configure(service_name="support")
agent_otel.on_event(lambda event: print(f"{event.kind}: {event.reason}"))


@agent_otel.tool
def find_order(order_id: str) -> dict:
    return {"state": "shipped"} if order_id == "A17" else {"error": "no such order"}


@agent_otel.turn(agent="support")  # one turn per model step gives the finest RTD
def step(order_id: str) -> str:
    return f"The order system says {find_order(order_id)}"  # your model and its tool calls go here


with agent_otel.conversation("c-123"):
    step("A71")
    step("A17")
agent_otel.end_conversation("c-123")
