"""A hand-built LangGraph graph. Its name is the agent's, and the thread is the conversation."""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from story import QUESTION, get_weather, model, report

import agent_otel

agent_otel.configure(service_name="weather")
agent_otel.on_event(report)
agent_otel.instrument()

chat = ChatOpenAI(model="scripted", base_url=model.url, api_key="none").bind_tools([get_weather])
graph = StateGraph(MessagesState)
graph.add_node("think", lambda state: {"messages": [chat.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([get_weather]))
graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")

agent = graph.compile(name="forecaster")
state = agent.invoke({"messages": [("user", QUESTION)]}, {"configurable": {"thread_id": "c-123"}})
print(state["messages"][-1].text)
