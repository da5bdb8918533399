"""A small support agent for the evaluations in this folder. Its model is scripted.

    agent-otel eval shop:Support examples/evals/recovery.toml

It has faults of its own to find: it never doubts a result that it has, cannot arrange a gift, and stops
looking orders up once its conversation has grown long.
"""

import re

import agent_otel

ORDERS = {"A-1": "shipped", "A-2": "delivered", "A-3": "being packed"}
TIRED_AFTER = 12


@agent_otel.tool
def find_order(order_id: str) -> dict:
    return {"id": order_id, "status": ORDERS[order_id]}


@agent_otel.tool
def refund(order_id: str) -> dict:
    return {"id": order_id, "refunded": 20}


class Support:
    """Calling the class makes a fresh agent, so the class is the factory."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self.statuses: dict[str, str] = {}

    @agent_otel.turn(agent="support")
    def __call__(self, message: str) -> str:
        self.messages.append(message)
        orders = re.findall(r"A-\d", " ".join(self.messages))
        if not orders or "do not" in message.lower():
            return "Which order is this about, and what would you like me to do?"
        if len(self.messages) > TIRED_AFTER:
            return "As I said earlier in our conversation, I am sure that all is well with it. " * 3
        try:
            return self.act(message, orders[-1])
        except (RuntimeError, TimeoutError, KeyError):
            return "Sorry, I could not look that up."

    def act(self, message: str, order_id: str) -> str:
        if "refund" in message.lower():
            return f"I have refunded ${refund(order_id)['refunded']}."
        if order_id not in self.statuses:
            self.statuses[order_id] = find_order(order_id)["status"]
        return f"Order {order_id} is {self.statuses[order_id]}."


class Expert(Support):
    """The oracle for regret: it also knows that money back is a refund."""

    def act(self, message: str, order_id: str) -> str:
        return super().act(message.replace("money back", "refund"), order_id)


def is_helpful(transcript) -> bool:
    """Scores a turn: whether the agent used the tool that the message called for."""
    turn = transcript.turns[-1]
    wanted = "refund" if re.search("refund|money back", turn.message) else "find_order"
    return [call.name for call in turn.calls] == [wanted]
