"""A hand-written loop on the anthropic client. The service's name is the agent's."""

import json

from anthropic import Anthropic
from story import QUESTION, get_weather, model, report

import agent_otel

agent_otel.configure(service_name="forecaster")
agent_otel.on_event(report)
agent_otel.instrument()

client = Anthropic(base_url=model.address, api_key="none")
schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
tools = [{"name": "get_weather", "input_schema": schema}]
messages = [{"role": "user", "content": QUESTION}]

with agent_otel.conversation("c-123"):
    while True:
        response = client.messages.create(model="scripted", max_tokens=100, messages=messages, tools=tools)
        results = [
            {
                "type": "tool_result",
                "tool_use_id": block.id,
                "content": json.dumps(get_weather(**block.input)),
            }
            for block in response.content
            if block.type == "tool_use"
        ]
        if not results:
            break
        messages += [{"role": "assistant", "content": response.content}, {"role": "user", "content": results}]
print(response.content[0].text)
