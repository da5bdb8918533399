"""A hand-written loop on the openai client. The service's name is the agent's."""

import json

from openai import OpenAI
from story import QUESTION, get_weather, model, report

import agent_otel

agent_otel.configure(service_name="forecaster")
agent_otel.on_event(report)
agent_otel.instrument()

client = OpenAI(base_url=model.url, api_key="none")
schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
tools = [{"type": "function", "function": {"name": "get_weather", "parameters": schema}}]
messages = [{"role": "user", "content": QUESTION}]

with agent_otel.conversation("c-123"):
    while True:
        message = (
            client.chat.completions.create(model="scripted", messages=messages, tools=tools)
            .choices[0]
            .message
        )
        if not message.tool_calls:
            break
        messages.append(message)
        for call in message.tool_calls:
            result = get_weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
print(message.content)
