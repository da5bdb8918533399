"""CrewAI. The role is the agent's name, and you name the conversation."""

import os

os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true")
os.environ.update(CREWAI_TRACING_ENABLED="false")

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
from story import QUESTION, get_weather, model, report

import agent_otel

agent_otel.configure(service_name="weather")
agent_otel.on_event(report)
agent_otel.instrument()

scripted = LLM(model="openai/scripted", base_url=model.url, api_key="none")
agent = Agent(role="forecaster", goal="Help.", backstory="None.", llm=scripted, tools=[tool(get_weather)])
task = Task(description=QUESTION, expected_output="One sentence.", agent=agent)
with agent_otel.conversation("c-123"):
    print(Crew(agents=[agent], tasks=[task]).kickoff().raw)
