"""Pydantic AI."""

import os

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from story import QUESTION, get_weather, model, report

import agent_otel

os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
agent_otel.configure(service_name="weather")
agent_otel.on_event(report)
agent_otel.instrument()

scripted = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=model.url, api_key="none"))
agent = Agent(scripted, name="forecaster", tools=[get_weather])
print(agent.run_sync(QUESTION, conversation_id="c-123").output)
