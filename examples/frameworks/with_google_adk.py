"""Google's Agent Development Kit. The session is the conversation."""

from google.adk.agents import LlmAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai.types import Content, Part
from story import QUESTION, get_weather, model, report

import agent_otel

agent_otel.configure(service_name="weather")
agent_otel.on_event(report)
agent_otel.instrument()

scripted = OpenAILlm(model="scripted", base_url=model.url, api_key="none")
agent = LlmAgent(name="forecaster", model=scripted, tools=[get_weather])
runner = Runner(
    app_name="weather", agent=agent, session_service=InMemorySessionService(), auto_create_session=True
)
message = Content(role="user", parts=[Part(text=QUESTION)])
*_, last = runner.run(user_id="someone", session_id="c-123", new_message=message)
print(last.content.parts[0].text)
