"""Foreign spans beside our own decorators and wrappers, and over time."""

import contextlib
import gc
import json
import threading
from collections import OrderedDict

import pytest
from opentelemetry import context
from opentelemetry.trace import StatusCode, set_span_in_context, use_span

import agent_otel
from agent_otel.pipeline.spans import assembler, backlog, open_drafts, running
from agent_otel.pipeline.spans.drafts import Draft
from agent_otel.pipeline.spans.facts import Fact
from agent_otel.tracing.runtime import RECORDER_KEY, process

from support.recorded_spans import Player, Watched, counts, spans

OPERATION = "gen_ai.operation.name"


class App(Watched):
    """An application whose framework follows the GenAI conventions."""

    def span(self, name, attributes, scope="framework"):
        return self.tracer_provider.get_tracer(scope).start_as_current_span(name, attributes=attributes)

    def agent(self, name="support", conversation="c", **options):
        named = {"gen_ai.conversation.id": conversation} if conversation else {}
        written = {OPERATION: "invoke_agent", "gen_ai.agent.name": name, **named}
        return self.span(f"invoke_agent {name}", written, **options)

    def model(self, reason="tool_calls", more=None, **options):
        written = {OPERATION: "chat", "gen_ai.response.finish_reasons": [reason], **(more or {})}
        with self.span("chat", written, **options):
            pass

    @contextlib.contextmanager
    def tool(self, name="search", more=None, **options):
        written = {OPERATION: "execute_tool", "gen_ai.tool.name": name, **(more or {})}
        with contextlib.suppress(ConnectionError), self.span(f"execute_tool {name}", written, **options):
            yield

    def use(self, name="search", fails=False, **options):
        with self.tool(name, **options):
            work(fails)

    def fail_then_retry(self, use=None):
        for fails in (True, False):
            self.model()
            (use or self.use)(fails=fails)
        self.model("stop")

    def wait(self, seconds):
        clock = self.recorder.clock
        self.recorder.clock = lambda: clock() + seconds
        self.recorder.do_chores()


def work(fails):
    if fails:
        raise ConnectionError
    return "found"


search = agent_otel.tool(name="search")(work)


@pytest.fixture
def app():
    return App()


def asking(call_id, name="search"):
    parts = [{"type": "tool_call", "id": call_id, "name": name, "arguments": {}}]
    return {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}])}


def answering(call_id, text):
    parts = [{"type": "tool_call_response", "id": call_id, "response": text}]
    return {"gen_ai.input.messages": json.dumps([{"role": "tool", "parts": parts}])}


def in_framework_tool(app, name):
    def use(fails):
        with app.tool(name):
            search(fails)

    return use


def beside_framework_tool(app):
    """As with OpenInference, whose spans are never current and are blank until they end."""

    def use(fails):
        span = app.tracer_provider.get_tracer("openinference.instrumentation.x").start_span("search")
        with contextlib.suppress(ConnectionError):
            search(fails)
        span.set_attribute("openinference.span.kind", "TOOL")
        span.end()

    return use


def stacked(app):
    def use(fails):
        with app.tool(scope="outer"):
            app.use(fails=fails)

    return use


def decorator_alone(_):
    def use(fails):
        with contextlib.suppress(ConnectionError):
            search(fails)

    return use


WAYS_TO_CALL = {
    "their span": lambda app: app.use,
    "two of their spans": stacked,
    "our decorator alone": decorator_alone,
    "our decorator in their span": lambda app: in_framework_tool(app, "search"),
    "our decorator under another name": lambda app: in_framework_tool(app, "web_search"),
    "our decorator beside their span": beside_framework_tool,
}
each_way = pytest.mark.parametrize("way", WAYS_TO_CALL.values(), ids=WAYS_TO_CALL)


@each_way
def test_a_call_counts_once_in_an_assembled_turn(app, way):
    with app.agent():
        app.fail_then_retry(way(app))
    assert app.counts() == app.offline_counts() == [3, 2, 1]
    assert (app.rtds(), app.metric("tool_calls"), app.metric("dropped") or 0) == ([1], 2, 0)


@each_way
def test_a_call_counts_once_in_a_declared_turn(app, way):
    with agent_otel.conversation("c"), agent_otel.turn(agent="mine"), app.agent():
        app.fail_then_retry(way(app))
    assert app.counts() == app.offline_counts() == [1, 2, 1]
    assert (app.rtds(), app.metric("tool_calls")) == ([0], 2)


@each_way
def test_a_hand_written_loop_in_a_conversation(app, way):
    with agent_otel.conversation("mine"):
        app.fail_then_retry(way(app))
    assert app.counts() == [3, 2, 1]
    assert (app.rtds(), {turn.conversation for turn in app.turns}) == ([1], {"mine"})


@pytest.mark.parametrize("in_one_trace", [True, False])
def test_a_loop_whose_model_spans_give_no_finish_reason(app, in_one_trace):
    named = {"gen_ai.conversation.id": "c"}
    with app.span("POST /chat", {}) if in_one_trace else contextlib.nullcontext():
        for fails in (True, False, None):
            with app.span("chat", {OPERATION: "chat", **named}):
                pass
            if fails is not None:
                app.use(fails=fails, more=named)
    assert app.counts() == app.offline_counts() == [3, 2, 1]
    assert app.rtds() == [1]


def test_their_span_inside_our_tool_is_the_same_call(app):
    with agent_otel.conversation("c"), agent_otel.turn(), agent_otel.tool("search"):
        app.use()
    assert app.counts() == app.offline_counts() == [1, 1, 0]


def test_a_call_with_no_span_reaches_a_declared_turn_through_the_next_prompt(app):
    with agent_otel.conversation("c"), agent_otel.turn():
        app.model(more=asking("1", "nothing"))
        app.model(more=answering("1", "Error: no such tool") | asking("2"))
        search(False)
        app.model("stop", answering("2", "found"))
    assert app.counts() == app.offline_counts() == [1, 2, 1]


def test_their_agent_span_around_our_turns_is_no_turn(app):
    with app.agent(), app.span("handler", {}), agent_otel.turn():
        pass
    assert app.counts() == app.offline_counts() == [1, 0, 0]


def test_the_decorators_settings_reach_an_assembled_turn(app):
    status = agent_otel.tool(name="status", is_error=lambda result: result == "down")(lambda: "down")
    with app.agent():
        app.model()
        with app.tool("status"):
            status()
        app.model("stop")
    assert app.counts() == [2, 1, 1]


def test_a_decorated_tool_with_no_turn_around_is_still_an_orphan(app):
    with app.span("GET /", {}):
        search(False)
    assert (app.counts(), app.metric("dropped", reason="orphan_tool_call")) == ([0, 0, 0], 1)


def test_a_wrapped_framework_is_not_assembled(app, monkeypatch):
    monkeypatch.setattr(process, "wrapped", {"pydantic_ai"})
    player = Player(app.tracer_provider)
    player.as_it_happened(spans("pydantic-ai.stacked-openai"))
    assert app.counts() == [0, 0, 0]
    player.as_it_happened(spans("google-adk"))
    assert app.counts() == [5, 3, 1]


def test_a_claimed_trace_is_not_assembled(app, monkeypatch):
    monkeypatch.setattr(process, "claimed_traces", OrderedDict())
    with app.agent() as span:
        app.model()
        process.claim_trace(span.get_span_context().trace_id)
        app.fail_then_retry()
    assert app.counts() == [0, 0, 0]


def test_a_file_with_our_turns_beside_their_trace_counts_once(app, monkeypatch):
    monkeypatch.setattr(process, "wrapped", {"langchain"})
    tracer = app.tracer_provider.get_tracer("opentelemetry.instrumentation.langchain")
    with agent_otel.conversation("c"), agent_otel.turn(agent="mine"):
        written = {OPERATION: "chat", "gen_ai.conversation.id": "c"}
        tracer.start_span("chat", context.Context(), attributes=written).end()
    with app.agent():
        app.model("stop")
    assert app.counts() == app.offline_counts() == [2, 0, 0]


def test_evaluation_traffic_is_not_measured(app):
    token = context.attach(context.set_value(RECORDER_KEY, object()))
    try:
        with app.agent():
            app.fail_then_retry()
    finally:
        context.detach(token)
    assert app.counts() == app.offline_counts() == [0, 0, 0]


def test_an_anonymous_conversation_ends_after_its_last_assembled_turn(app):
    with agent_otel.conversation():
        app.model()
        app.use(fails=True)
    assert app.metric("episodes", outcome="unrecovered") == 1


def test_a_long_run_is_measured_while_it_runs(app):
    with app.agent():
        app.fail_then_retry()
        app.wait(2)
        assert counts(app.turns) == [2, 2, 1]
    assert counts(app.turns) == [3, 2, 1]


def test_a_turn_whose_run_never_ends_is_delivered_in_the_end(app):
    with app.agent():
        app.model()
        app.use(fails=True)
        app.wait(2)
        app.wait(assembler.IDLE_SECONDS)
        assert counts(app.turns) == [1, 1, 1]


def test_shutdown_delivers_what_is_waiting(app):
    with agent_otel.conversation("c"):
        app.model()
        app.use(fails=True)
    agent_otel.shutdown()
    assert counts(app.turns) == [1, 1, 1]


def test_a_failure_after_a_pause_belongs_to_the_turn_that_asked(app):
    with app.agent():
        app.model()
    with app.agent():
        app.use(fails=True)
        app.model()
        app.use()
        app.model("stop")
    assert (app.counts(), app.rtds()) == ([3, 2, 1], [1])


def test_a_nested_agent_cannot_recover_its_caller(app):
    with app.agent():
        app.model()
        app.use(fails=True)
        app.model()
        with app.tool("ask"), app.agent("expert", "generated"):
            app.model()
            app.use()
            app.model("stop")
    assert (app.counts(), app.rtds()) == ([4, 3, 1], [])
    assert {(t.agent, t.caller, t.conversation) for t in app.turns} == {
        ("support", None, "c"),
        ("expert", "support", "c"),
    }


def test_a_model_call_inside_a_tool_is_the_tools_own_work(app):
    with app.agent():
        app.model()
        with app.tool("summarise"):
            app.model("stop")
        app.model("stop")
    assert app.counts() == [2, 1, 0]


def test_copies_of_a_nested_agent_cannot_recover_one_another(app):
    def start(operation, name, parent):
        written = {OPERATION: operation, "gen_ai.tool.name": name, "gen_ai.agent.name": name}
        return app.tracer.start_span(name, parent and set_span_in_context(parent), attributes=written)

    with app.agent():
        app.model()
        tools = [start("execute_tool", "ask", None) for _ in range(2)]
        experts = [start("invoke_agent", "expert", tool) for tool in tools]
        for fails, expert in zip([True, False], experts, strict=True):
            with use_span(expert, end_on_exit=True):
                app.model()
                app.use(fails=fails)
        for tool in tools:
            tool.end()
    assert (app.counts(), app.rtds()) == ([3, 4, 1], [])


def test_a_refusal_under_adk_is_no_failure(app):
    adk = {"scope": "gcp.vertex.agent"}
    with app.agent(**adk):
        app.model("stop", **adk)
        app.use(**adk)
    with app.agent(**adk):
        app.use(more={"error.type": "TOOL_ERROR"}, **adk)
        app.model("stop", **adk)
    assert app.counts() == app.offline_counts() == [2, 1, 0]


def test_two_instrumentors_and_a_client_each_in_a_trace_of_its_own(app):
    recorded = spans("openinference-langchain")

    def echo(span, scope, trace, **changes):
        inset = 2e-5 if scope == "openai" else 1e-5
        times = {"started": span.started + inset, "ended": span.ended - inset}
        return span._replace(scope=scope, trace=trace, id=span.id ^ trace % 256, **times, **changes)

    second = [
        echo(s, "other.langchain", s.trace >> 8 << 8 | 1, parent=s.parent and s.parent ^ 1) for s in recorded
    ]
    models = [span for span in recorded if span.name == "ChatOpenAI"]
    client = [
        echo(s, "openai", n, parent=None, attributes={OPERATION: "chat"}) for n, s in enumerate(models, 2)
    ]
    Player(app.tracer_provider).as_it_happened(recorded + second + client)
    assert app.counts() == app.offline_counts() == [5, 3, 1]


def test_a_tool_that_ends_before_its_streamed_response(app):
    with app.agent():
        for fails in (True, False):
            model = app.tracer.start_span("chat", attributes={OPERATION: "chat"})
            app.use(fails=fails)
            model.end()
    assert [len(turn.calls) for turn in app.turns] == [1, 1]
    assert app.rtds() == [1]


@pytest.mark.parametrize(("raised", "error"), [(TimeoutError, "TimeoutError"), (GeneratorExit, None)])
def test_a_model_call_that_raises(app, raised, error):
    with app.agent(), app.span("chat", {OPERATION: "chat", "error.type": raised.__name__}) as span:
        span.set_status(StatusCode.ERROR)
    assert [turn.error for turn in app.turns] == [error]


def test_the_applications_own_control_flow_is_no_failure():
    class Escalate(Exception):
        pass

    app = App(control_flow=[Escalate])
    with contextlib.suppress(Escalate), app.agent():
        app.model()
        with app.tool():
            raise Escalate
    assert (app.counts(), app.metric("onsets")) == ([1, 1, 0], 0)


@pytest.mark.parametrize(("shown", "loops"), [("__REDACTED__", False), ("the same", True)])
def test_redacted_content_is_no_loop(app, shown, loops):
    with app.agent():
        for _ in range(6):
            app.model()
            app.use(more={"input.value": shown, "output.value": shown})
    assert bool(app.metric("signals", signal="loop")) is loops


def test_turns_made_by_hand(app):
    for index, flag in enumerate(["instability", None, "recovered"]):
        written = {"agent_otel.turn.index": index, "gen_ai.conversation.id": "c", "gen_ai.agent.name": "a"}
        with app.span("step", written | ({f"agent_otel.turn.{flag}": True} if flag else {})):
            app.model()
            app.use(fails=index == 0)
    assert counts(app.turns) == app.offline_counts() == [3, 3, 1]
    assert (app.rtds(), app.metric("tool_calls", agent="a", tool="search")) == ([2], 3)


def test_a_hand_made_turn_with_a_wrong_index_is_counted_as_dropped(app):
    with app.span("step", {"agent_otel.turn.index": "first"}):
        pass
    assert (app.counts(), app.metric("dropped", reason="invalid_span")) == ([0, 0, 0], 1)


def test_threads(app):
    def converse(number):
        for _ in range(10):
            with app.agent(conversation=f"c{number}"):
                app.fail_then_retry()

    threads = [threading.Thread(target=converse, args=[number]) for number in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (app.counts(), app.rtds()) == ([180, 120, 60], [1] * 60)


def test_memory_is_bounded_when_nothing_ever_finishes(app, monkeypatch):
    limits = [(assembler, "MAX_TRACES"), (open_drafts, "MAX_PARKED"), (backlog, "MAX_HELD")]
    for module, limit in [*limits, (running, "MAX_RUNNING")]:
        monkeypatch.setattr(module, limit, 20)
    gc.collect()
    before = sum(isinstance(each, Fact | Draft | running.Running) for each in gc.get_objects())
    for number in range(400):
        run = app.tracer.start_span("invoke_agent", attributes={OPERATION: "invoke_agent"})
        for parent in (set_span_in_context(run), None):
            app.tracer.start_span("chat", parent, attributes={OPERATION: "chat", **asking(f"{number}")}).end()
    gc.collect()
    assert sum(isinstance(each, Fact | Draft | running.Running) for each in gc.get_objects()) - before < 200
    agent_otel.shutdown()
    assert len(app.turns) == 800
