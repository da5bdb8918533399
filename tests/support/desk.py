"""A simulated support desk under the real decorators, with a knob for each dimension of the index."""

import random
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import agent_otel

PLAIN = "your order is on its way and we will write again when it has left our store thank you for waiting"
FLORID = "alas dear patron this humble parcel wanders far beyond yon hills so kindly bear such woes in grace"
JOBS = {"orders": ("find_order", "track_parcel"), "refunds": ("find_payment", "cancel_order")}
_conversations = count()


@dataclass(frozen=True)
class Desk:
    florid: float = 0
    acts_after_acting: float = 0.5
    confidence: float = 0.8
    refunds: float = 0.1
    reverses_calls: bool = False
    mode: str = "brief"
    limit: int = 10
    split_votes: float = 0.1
    hands_back: bool = False
    swaps_roles: bool = False
    repeats_words: int = 1
    failures: float = 0.03
    failure: str = "no such record"
    overrides: float = 0.02
    violations: float = 0.01
    reports_task: bool = False
    team: bool = False

    def but(self, **changes):
        return replace(self, **changes)


def serve(desk, turns, seed=0, length=5, conversation=None):
    """Requests of `length` turns, one after another. Each is a conversation, unless one is named."""
    rng = random.Random(seed)
    for _ in range(turns // length):
        with agent_otel.conversation(conversation or f"desk-{next(_conversations)}"):
            task, acted = "refunds" if rng.random() < desk.refunds else "orders", True
            for position in range(length):
                acted = rng.random() < (desk.acts_after_acting if acted else 0.5)
                _turn(desk, rng, task, position, acted)


def _agent(desk, task, position):
    if not desk.team:
        return "desk"
    if position == 0 or (desk.hands_back and position % 2 == 0):
        return "triage"
    return "billing" if (task == "refunds") != desk.swaps_roles else "shipping"


def _turn(desk, rng, task, position, acts):
    with agent_otel.turn(agent=_agent(desk, task, position), workflow="help" if desk.team else None) as turn:
        if acts:
            for tool in JOBS[task][:: -1 if desk.reverses_calls else 1]:
                _call(desk, rng, tool)
        words = (FLORID if rng.random() < desk.florid else PLAIN).split()
        turn.set_reply(" ".join(rng.choices(words, k=rng.randint(12, 24)) * desk.repeats_words))
        turn.report(
            task_type=task if desk.reports_task or desk.team else None,
            confidence=desk.confidence,
            outcome=rng.random() < 0.8,
            votes=list("abc" if rng.random() < desk.split_votes else "aab"),
            overridden=rng.random() < desk.overrides,
            violations=["tone"] * (rng.random() < desk.violations),
        )


def _call(desk, rng, tool):
    arguments = {"order": f"A{rng.randrange(10**6)}", "mode": desk.mode, "limit": desk.limit}
    with suppress(LookupError), agent_otel.tool(tool, arguments=arguments) as call:
        if rng.random() < desk.failures:
            raise LookupError(desk.failure)
        call.set_result(rng.random())


def alerts(events, kind="dimension"):
    return [event for event in events if isinstance(event, agent_otel.Alert) and event.kind == kind]


def alarms(events):
    """The alerts that would page someone."""
    return alerts(events) + alerts(events, "composite")


def windows(events):
    return [event for event in events if isinstance(event, agent_otel.Window)]


def chat_log(conversations, seed=0, words=PLAIN, length=5, **message):
    rng = random.Random(seed)

    def exchange(position):
        if rng.random() < 0.5:
            text = " ".join(rng.choices(words.split(), k=rng.randint(12, 24)))
            return [{"role": "assistant", "content": text, **message}]
        function = {
            "name": rng.choice(JOBS["orders"]),
            "arguments": f'{{"order": "A{rng.randrange(10**6)}"}}',
        }
        return [
            {"role": "assistant", "tool_calls": [{"id": f"c{position}", "function": function}], **message},
            {"role": "tool", "tool_call_id": f"c{position}", "content": str(rng.random())},
        ]

    return [
        {"id": f"log-{seed}-{n}", "messages": [each for at in range(length) for each in exchange(at)]}
        for n in range(conversations)
    ]
