"""LangChain's `create_agent`. The thread is the conversation."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from story import QUESTION, get_weather, model, report

import agent_otel

agent_otel.configure(service_name="weather")
agent_otel.on_event(report)
agent_otel.instrument()

chat = ChatOpenAI(model="scripted", base_url=model.url, api_key="none")
agent = create_agent(chat, [get_weather], name="forecaster")
state = agent.invoke({"messages": [("user", QUESTION)]}, {"configurable": {"thread_id": "c-123"}})
print(state["messages"][-1].text)
