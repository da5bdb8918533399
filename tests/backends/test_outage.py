"""The Collector hangs, is killed and comes back while an agent runs."""

import signal
from statistics import median

import pytest
from backends.programs import Deployment, eventually, paced_agent

CONVERSATIONS = 100  # in each phase: over three seconds, so several exports fall due


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_agent_keeps_its_pace_and_totals_end_up_right(tmp_path, protocol):
    stack = Deployment(tmp_path)

    def expect_totals(conversations):
        turns = {"stable": 2 * conversations, "unstable": conversations}
        stack.expect("agent_otel_turns_total", "agent_otel_state", to_be=turns)
        stack.expect("agent:agent_otel_turns:increase1h", "agent_otel_state", to_be=turns)
        stack.expect("agent:agent_otel_rtd_count:increase1h", to_be=conversations)
        stack.expect("sum(agent_otel_rtd_sum)", to_be=conversations)
        stack.expect("agent:agent_otel_recovery_rate:ratio1h", to_be=1)

    def expect_first_spans():
        assert len(stack.spans()) >= 6 * CONVERSATIONS

    with (
        stack.collector() as collector,
        stack.prometheus(),
        paced_agent(**stack.exporting("outage", protocol)) as converse,
    ):
        usual = converse(CONVERSATIONS)
        expect_totals(CONVERSATIONS)
        eventually(expect_first_spans)
        written = stack.trace_file.read_bytes()

        collector.send_signal(signal.SIGSTOP)
        while_hung = converse(CONVERSATIONS)
        collector.kill()
        while_dead = converse(CONVERSATIONS)
        stack.expect("max(up)", to_be=0)

        collector.start()
        converse(CONVERSATIONS)
        expect_totals(4 * CONVERSATIONS)

    assert stack.trace_file.read_bytes().startswith(written)
    # Loose enough for a busy machine. One wait for an export or a retry would take a second or more.
    for seconds in (while_hung, while_dead):
        assert median(seconds) < 3 * median(usual)
        assert max(seconds) < 0.75
