"""A complete export of our own spans gives the episodes that were seen live."""

import json
import random
from contextlib import suppress

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import agent_otel

from support.live import Live
from support.logs import write

EXPORTS = {
    "console": lambda spans: "\n".join(span.to_json() for span in spans),
    "otlp": lambda spans: "\n".join(
        json.dumps(MessageToDict(encode_spans(spans[at : at + 7]))) for at in range(0, len(spans), 7)
    ),
}


def run_agents(rng):
    @agent_otel.tool
    def search(page):
        if rng.random() < 0.35:
            raise TimeoutError

    def step(agent, depth):
        with agent_otel.turn(agent=agent) as turn:
            for _ in range(rng.choice([0, 1, 1, 2])):
                with suppress(TimeoutError):
                    search(rng.random())
            if depth < 2 and rng.random() < 0.25:
                for _ in range(3):
                    step(f"specialist-{depth}", depth + 1)
            if rng.random() < 0.04:
                turn.mark_unstable("off_topic")
            elif rng.random() < 0.1:
                turn.mark_recovered()

    for _ in range(20):
        name = rng.choice([None, "reused", "returning"])
        with agent_otel.conversation(name) if name else agent_otel.conversation():
            for _ in range(rng.randint(1, 6)):
                step(rng.choice(["triage", "billing"]), 0)
        if name == "reused":
            agent_otel.end_conversation(name)
    agent_otel.end_conversation("returning")


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("seed", range(3))
def test_anonymous_conversations_reused_ids_and_nested_agents(seed, export, tmp_path):
    live, events, rng = Live(), [], random.Random(seed)
    agent_otel.on_event(events.append, inline=True)
    run_agents(rng)
    spans = live.spans
    rng.shuffle(spans)
    report = agent_otel.analyze(write(tmp_path / "spans.json", EXPORTS[export](spans)))

    def outline(episodes):
        return sorted(
            (str(e.conversation), e.agent, e.onset, str(e.rtd), str(e.evidence), e.signals) for e in episodes
        )

    seen = [event.episode for event in events if getattr(event, "kind", None) in ("recovery", "unrecovered")]
    assert len(seen) > 15
    assert outline(report.episodes) == outline(seen)
    assert (report.turns, report.tool_calls) == (live.metric("turns"), live.metric("tool_calls"))
