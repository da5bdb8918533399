"""A hand-written tool loop on any OpenAI-compatible endpoint, with one turn per model step.

    pip install openai
    OPENAI_BASE_URL=http://localhost:11434/v1 OPENAI_API_KEY=unused MODEL=qwen3 \\
        python examples/tool_loop.py "Where is order A17?"
"""

import json
import os
import sys

from openai import OpenAI

import agent_otel

MAX_STEPS = 10
ORDERS = {"A17": {"state": "shipped", "days_left": 2}}


@agent_otel.tool
def find_order(order_id: str) -> dict:
    return ORDERS.get(order_id, {"error": "no such order"})


TOOLS = {"find_order": find_order}
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
DEFINITIONS = [{"type": "function", "function": {"name": "find_order", "parameters": PARAMETERS}}]


def run_tool(name: str, arguments: str) -> str:
    try:
        # The block also sees what no decorator can: a tool that does not exist, and broken JSON.
        with agent_otel.tool(name, arguments=arguments):
            return json.dumps(TOOLS[name](**json.loads(arguments)))
    except Exception as error:
        return f"Error: {error!r}"


@agent_otel.turn(agent="support")
def step(client: OpenAI, messages: list):
    response = client.chat.completions.create(model=os.environ["MODEL"], messages=messages, tools=DEFINITIONS)
    message = response.choices[0].message
    messages.append(message.model_dump(exclude_none=True))
    for call in message.tool_calls or ():
        result = run_tool(call.function.name, call.function.arguments)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return response  # the reply, its token counts and a cut-off are read from this


def main(question: str) -> None:
    agent_otel.configure(service_name="support")
    agent_otel.on_event(lambda event: print(f"{event.kind}: {event.reason}"), inline=True)
    client, messages = OpenAI(), [{"role": "user", "content": question}]
    with agent_otel.conversation():
        for _ in range(MAX_STEPS):
            message = step(client, messages).choices[0].message
            if not message.tool_calls:
                print(message.content)
                break


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 and "MODEL" in os.environ else sys.exit(__doc__)
