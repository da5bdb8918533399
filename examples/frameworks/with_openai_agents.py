"""The OpenAI Agents SDK. The group id is the conversation."""

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool, set_trace_processors
from openai import AsyncOpenAI
from story import QUESTION, get_weather, model, report

import agent_otel

set_trace_processors([])  # or the SDK uploads its own traces
agent_otel.configure(service_name="weather")
agent_otel.on_event(report)
agent_otel.instrument()

scripted = OpenAIResponsesModel("scripted", AsyncOpenAI(base_url=model.url, api_key="none"))
agent = Agent("forecaster", model=scripted, tools=[function_tool(get_weather)])
print(Runner.run_sync(agent, QUESTION, run_config=RunConfig(group_id="c-123")).final_output)
