"""The Collector hangs, is killed and comes back while an agent runs.

Nothing is timed. Exports to the hung Collector never return, so an agent that waited for one, or for
room in the span queue, would never finish. The agent also reports any wait on its own thread.
"""

import signal

import pytest
from backends.programs import Deployment, eventually, paced_agent

CONVERSATIONS = 100  # in each phase: 600 spans, which overflow the queue below
NEVER_GIVING_UP = {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600", "OTEL_BSP_MAX_QUEUE_SIZE": "512"}


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_agent_never_waits_and_totals_end_up_right(tmp_path, protocol):
    stack = Deployment(tmp_path)

    def expect_totals(conversations):
        turns = {"stable": 2 * conversations, "unstable": conversations}
        stack.expect("agent_otel_turns_total", "agent_otel_state", to_be=turns)
        stack.expect("agent:agent_otel_turns:increase1h", "agent_otel_state", to_be=turns)
        stack.expect("agent:agent_otel_rtd_count:increase1h", to_be=conversations)
        stack.expect("sum(agent_otel_rtd_sum)", to_be=conversations)
        stack.expect("agent:agent_otel_recovery_rate:ratio1h", to_be=1)

    def expect_first_spans():
        assert stack.spans()

    def expect_spans_and_metrics_held_up():
        assert converse(0)["exports_in_flight"] == 2

    with (
        stack.collector() as collector,
        stack.prometheus(),
        paced_agent(**stack.exporting("outage", protocol), **NEVER_GIVING_UP) as converse,
    ):
        converse(CONVERSATIONS)
        expect_totals(CONVERSATIONS)
        eventually(expect_first_spans)
        written = stack.trace_file.read_bytes()

        collector.send_signal(signal.SIGSTOP)
        assert converse(1)["waits"] == []
        eventually(expect_spans_and_metrics_held_up)
        assert converse(CONVERSATIONS - 1) == {"waits": [], "exports_in_flight": 2}
        collector.kill()
        assert converse(CONVERSATIONS)["waits"] == []
        stack.expect("max(up)", to_be=0)

        collector.start()
        converse(CONVERSATIONS)
        expect_totals(4 * CONVERSATIONS)

    assert stack.trace_file.read_bytes().startswith(written)
