"""Strands Agents. A session manager or a trace attribute names the conversation."""

from story import QUESTION, get_weather, model, report
from strands import Agent, tool
from strands.models.openai import OpenAIModel

import agent_otel

agent_otel.configure(service_name="weather")
agent_otel.on_event(report)
agent_otel.instrument()

agent = Agent(
    OpenAIModel(client_args={"base_url": model.url, "api_key": "none"}, model_id="scripted"),
    name="forecaster",
    tools=[tool(get_weather)],
    trace_attributes={"gen_ai.conversation.id": "c-123"},
    callback_handler=None,
)
print(str(agent(QUESTION)).strip())
