"""What is exported when a process, or one request of it, comes to an end."""

import gc
import multiprocessing
import threading
import weakref

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import agent_otel
from agent_otel.pipeline import lifecycle, worker

from support.agents import play
from support.live import Live
from support.programs import run_code, run_python
from support.receiver import Receiver

CHILDREN = """
import multiprocessing, sys, threading, agent_otel
from concurrent.futures import ProcessPoolExecutor

method, configured_in = sys.argv[1:]
if configured_in == "module":
    agent_otel.configure()
    agent_otel.pipeline.lifecycle.EXIT_SECONDS = 60

def work(number):
    if configured_in == "child":
        agent_otel.configure()
        agent_otel.pipeline.lifecycle.EXIT_SECONDS = 60
    with agent_otel.turn(agent="worker", conversation=number) as turn:
        turn.mark_unstable()

if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        list(pool.map(work, range(5)))
"""


@pytest.mark.parametrize(
    ("method", "configured_in"),
    [("fork", "module"), ("fork", "child"), ("forkserver", "module"), ("spawn", "module")],
)
def test_a_multiprocessing_child_exports_as_it_ends(method, configured_in, tmp_path):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"needs {method}")
    (tmp_path / "children.py").write_text(CHILDREN, encoding="utf-8")
    with Receiver() as receiver:
        run_python(tmp_path / "children.py", method, configured_in, env=receiver.env)
    assert (receiver.metric("turns"), len(receiver.spans)) == (5, 5)
    assert receiver.metric("episodes", outcome="unknown") == 5


def test_a_child_whose_threads_are_still_at_work_goes_on_recording():
    live, release = Live(), threading.Event()
    thread = threading.Thread(target=lambda: release.wait() and play("a"))
    thread.start()
    play("A")
    lifecycle._at_child_exit()
    release.set()
    thread.join()
    assert live.metric("rtd.count") == 1


def test_an_idle_child_leaves_the_applications_providers_alone():
    flushes = []
    live = Live()
    live.meter_provider.force_flush = lambda: flushes.append(True)
    lifecycle._at_child_exit()
    assert flushes == []


def test_exit_in_the_middle_of_turns_is_quiet_and_keeps_the_status():
    program = """
        import asyncio, sys, threading, agent_otel
        agent_otel.configure()
        agent_otel.pipeline.lifecycle.EXIT_SECONDS = 60

        @agent_otel.turn(conversation="c")
        def stream():
            with agent_otel.tool("a"):
                yield

        @agent_otel.turn(conversation="c")
        async def async_stream():
            yield

        def wait_for_ever():
            with agent_otel.turn(conversation="c"):
                entered.set()
                threading.Event().wait()

        unfinished, entered = (stream(), async_stream()), threading.Event()
        next(unfinished[0])
        asyncio.new_event_loop().run_until_complete(anext(unfinished[1]))
        threading.Thread(target=wait_for_ever, daemon=True).start()
        entered.wait()
        with agent_otel.turn(conversation="c") as turn:
            turn.mark_unstable()
            sys.exit(3)
    """
    with Receiver() as receiver:
        done = run_code(program, env=receiver.env, check=False)
    assert (done.returncode, done.stderr) == (3, "")
    assert (receiver.metric("turns"), receiver.metric("episodes", outcome="unknown")) == (1, 1)


@pytest.mark.parametrize("last_call", ["flush", "shutdown"])
@pytest.mark.parametrize(
    "set_up",
    ["pass", "tracing.add_span_processor(agent_otel.StabilityProcessor())"],
    ids=["joined at first use", "wired by hand"],
)
def test_flushing_exports_without_configure(set_up, last_call):
    program = f"""
        import os, agent_otel
        from opentelemetry import metrics, trace
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        tracing = TracerProvider()
        tracing.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), schedule_delay_millis=3_600_000))
        {set_up}
        trace.set_tracer_provider(tracing)
        reader = PeriodicExportingMetricReader(OTLPMetricExporter(), 3_600_000)
        metrics.set_meter_provider(MeterProvider([reader]))
        with agent_otel.turn(conversation="c"):
            pass
        os._exit(not agent_otel.{last_call}(60))  # as a frozen function, it runs no exit handler
    """
    with Receiver() as receiver:
        run_code(program, env=receiver.env | {"OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=1"})
    assert (receiver.metric("turns"), len(receiver.spans)) == (1, 1)


def test_flushes_do_not_pile_up_behind_one_that_hangs():
    entered, release, flushes = threading.Event(), threading.Event(), []

    class Hanging(SpanProcessor):
        def force_flush(self, timeout_millis=0):
            flushes.append(True)
            entered.set()
            return release.wait()

    Live().tracer_provider.add_span_processor(Hanging())
    assert not agent_otel.flush(0)
    entered.wait()
    assert not any(agent_otel.flush(0) for _ in range(50))
    release.set()
    assert agent_otel.flush(60)
    assert len(flushes) in (2, 3)


def test_waits_do_not_pile_up_behind_work_that_hangs(monkeypatch):
    monkeypatch.setattr(worker, "MAX_QUEUED", 5)
    stuck, release = worker.Worker("stuck"), threading.Event()
    stuck.submit(release.wait)
    assert not any(stuck.drain(0) for _ in range(50))
    queued = stuck._queue.qsize()
    release.set()
    stuck.stop()
    assert queued <= 10


@pytest.mark.parametrize("joined", [False, True])
def test_earlier_set_ups_are_freed(joined):
    providers = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider()} if joined else {}
    before, recorders = set(threading.enumerate()), []
    for _ in range(3):
        agent_otel.configure(**providers)
        play("A a")
        recorders.append(weakref.ref(lifecycle.process.recorder))
        assert agent_otel.shutdown(60)
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
    gc.collect()
    gc.collect()  # the first frees the providers, whose entries held the rest
    assert [recorder() for recorder in recorders[:-1]] == [None, None]
