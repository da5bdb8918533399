"""A decorated function behaves as the original, whatever its kind."""

import asyncio
import contextvars
import copy
import functools
import gc
import inspect
import pickle
import traceback
import typing

import pydantic
import pytest
from opentelemetry import trace

import agent_otel
from agent_otel import conversation, current_turn, tool, turn

from support.live import Live

decorators = pytest.mark.parametrize("decorator", [turn, tool, conversation])
traced = pytest.mark.parametrize("decorator", [turn, tool])


def plain(city: str, days: int = 3) -> str:
    """The forecast."""
    return city


async def coroutine(city: str, days: int = 3) -> str:
    """The forecast."""
    return city


def generator(city: str, days: int = 3):
    """The forecast."""
    yield city


async def async_generator(city: str, days: int = 3):
    """The forecast."""
    yield city


@turn
def picklable():
    return 1


@turn
def picklable_stream():
    yield 1


class Agent:
    @turn
    def method(self, text):
        return self, text

    @turn
    def stream(self, text):
        yield self, text

    @turn
    @classmethod
    def above(cls, text):
        return cls, text

    @classmethod
    @turn
    def below(cls, text):
        yield cls, text

    @tool
    @staticmethod
    def static(text):
        yield text


def span_name():
    return getattr(trace.get_current_span(), "name", None)


@pytest.fixture(autouse=True)
def no_complaints_from_opentelemetry(caplog):
    yield
    assert [
        r.getMessage() for r in caplog.get_records("call") if r.name.startswith(("opentel", "asyncio"))
    ] == []


@decorators
@pytest.mark.parametrize("function", [plain, coroutine, generator, async_generator])
def test_inspect_sees_the_original(decorator, function):
    wrapped = decorator(function)
    for test in (inspect.isfunction, inspect.iscoroutinefunction, inspect.isgeneratorfunction,
                 inspect.isasyncgenfunction, inspect.signature, inspect.getdoc,
                 typing.get_type_hints):  # fmt: skip
        assert test(wrapped) == test(function)
    assert (wrapped.__name__, wrapped.__module__) == (function.__name__, function.__module__)


@pytest.mark.parametrize("function", [plain, coroutine, generator])
def test_a_framework_derives_the_same_schema(function):
    assert pydantic.TypeAdapter(tool(function)).json_schema() == pydantic.TypeAdapter(function).json_schema()


def test_pickling_and_copying():
    for function in (picklable, picklable_stream):
        assert pickle.loads(pickle.dumps(function)) is function
        assert copy.deepcopy(function) is function
    for method in (pickle.loads(pickle.dumps(Agent().stream)), copy.deepcopy(Agent().stream)):
        assert next(method("a"))[1] == "a"


def test_methods(captured):
    agent = Agent()
    assert agent.method("a") == next(agent.stream("a")) == next(Agent.stream(agent, "a")) == (agent, "a")
    assert Agent.above("a") == next(agent.below("a")) == (Agent, "a")
    assert list(agent.static("a")) == ["a"]
    assert [t.agent for t in captured.turns] == ["method", "stream", "stream", "above", "below"]


@decorators
def test_no_keyword_is_taken_or_injected(captured, decorator):
    keywords = {name: name for name in ("self", "function", "scope", "agent", "conversation", "name")}

    async def later(**given):
        return given

    def now(**given):
        return given

    assert decorator(now)(**keywords) == keywords
    assert asyncio.run(decorator(later)(**keywords)) == keywords


@traced
async def test_the_span_covers_the_body_and_not_the_consumer(captured, decorator):
    @decorator
    async def wait():
        await asyncio.sleep(0)
        return span_name()

    @decorator
    def stream():
        yield span_name()
        yield span_name()

    @decorator
    async def later():
        yield span_name()
        await asyncio.sleep(0)
        yield span_name()

    assert (await wait()).endswith(" wait")
    assert [(inside.split()[1], span_name()) for inside in stream()] == [("stream", None)] * 2
    assert [(inside.split()[1], span_name()) async for inside in later()] == [("later", None)] * 2
    assert len(captured.spans) == 3


def test_a_span_that_the_body_holds_across_a_yield_stays_current_there():
    live = Live()

    @turn
    def stream():
        with live.tracer.start_as_current_span("inner"):
            yield span_name()
            yield span_name()
        yield span_name()

    assert [(name, span_name()) for name in stream()] == [("inner", None)] * 2 + [
        ("invoke_agent stream", None)
    ]


@traced
@pytest.mark.parametrize("ending", ["break", "close", "collect", "cycle"])
def test_an_abandoned_generator_ends_its_span_once(captured, decorator, ending):
    cleaned_up_in = []

    @decorator
    def stream(box):
        try:
            yield "a"
            yield "b"
        finally:
            cleaned_up_in.append(span_name())

    box = []
    if ending == "break":
        for _ in stream(box):
            break
    else:
        box.append(stream(box if ending == "cycle" else None))
        next(box[0])
        assert captured.spans == []
        if ending == "close":
            box[0].close()
        del box
        gc.collect()
    assert [span.status.is_ok for span in captured.spans] == [True]
    assert span_name() is None
    assert cleaned_up_in == [captured.spans[0].name] or ending == "cycle"


@traced
@pytest.mark.parametrize("ending", ["aclose", "collect", "loop shutdown", "other task"])
def test_an_abandoned_async_generator_ends_its_span_once(captured, decorator, ending):
    cleaned_up, kept = [], []

    @decorator
    async def stream():
        try:
            yield "a"
        finally:
            await asyncio.sleep(0)
            cleaned_up.append(span_name())

    async def main():
        kept.append(stream())
        await anext(kept[0])
        if ending == "aclose":
            await kept[0].aclose()
        elif ending == "other task":
            await asyncio.ensure_future(kept[0].aclose())
        elif ending == "collect":
            kept.clear()
            await asyncio.sleep(0.01)

    asyncio.run(main())
    assert [span.name for span in captured.spans] == cleaned_up
    assert len(cleaned_up) == 1


@traced
async def test_cancellation_ends_the_span_and_is_no_failure(captured, decorator):
    task = asyncio.create_task(decorator(asyncio.Event().wait)())
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [span.status.is_ok for span in captured.spans] == [True]
    assert captured.events == []


def test_a_coroutine_collected_elsewhere_leaves_that_context_alone(captured):
    class Forever:
        def __await__(self):
            yield

    @turn
    async def hang():
        await Forever()

    started = hang()
    contextvars.copy_context().run(started.send, None)
    with turn(agent="bystander") as handle:
        del started
        assert current_turn() is handle
    assert [t.agent for t in captured.turns] == ["hang", "bystander"]


@decorators
def test_send_throw_and_the_return_value_pass_through(captured, decorator):
    @decorator
    def echo():
        try:
            yield (yield "ready")
        except KeyError as error:
            yield error
        return "done"

    running, thrown = echo(), KeyError()
    assert inspect.isgenerator(running)
    assert (next(running), running.send("sent"), running.throw(thrown)) == ("ready", "sent", thrown)
    with pytest.raises(StopIteration) as stop:
        next(running)
    assert stop.value.value == "done"


@decorators
async def test_asend_and_athrow_pass_through(captured, decorator):
    @decorator
    async def echo():
        try:
            yield (yield "ready")
        except KeyError as error:
            yield error

    running, thrown = echo(), KeyError()
    assert [await anext(running), await running.asend(1), await running.athrow(thrown)] == [
        "ready",
        1,
        thrown,
    ]
    assert [item async for item in running] == []


@decorators
def test_the_same_exception_and_traceback_arrive(captured, decorator):
    error = ValueError("no")

    @decorator
    def fail():
        raise error

    with pytest.raises(ValueError) as caught:
        fail()
    assert caught.value is error
    assert error.__context__ is None
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"


async def test_an_async_function_behind_a_plain_wrapper(captured):
    async def fetch():
        raise TimeoutError

    wrapped = tool(functools.wraps(fetch)(lambda: fetch()))
    with turn(), pytest.raises(TimeoutError):
        await wrapped()
    assert captured.turns[0].tool_errors == 1


def test_a_generator_belongs_to_the_conversation_that_created_it(captured):
    stream = turn(generator)
    with conversation("first"):
        running = stream("Oslo")
    with conversation("second"):
        list(running)
    assert captured.turns[0].conversation == "first"


def test_a_generator_may_outlive_its_anonymous_conversation(captured):
    @turn
    def stream():
        current_turn().mark_unstable()
        yield

    with conversation():
        running = stream()
    list(running)
    assert [episode.outcome for episode in captured.episodes] == ["unrecovered"]


def test_a_block_in_a_plain_generator_closed_from_another_context(captured):
    def stream():
        with turn():
            yield

    running = stream()
    contextvars.copy_context().run(next, running)
    running.close()
    assert len(captured.turns) == 1


async def test_without_set_up_everything_passes_straight_through():
    with conversation("c"), turn() as handle, tool("x") as call:
        handle.mark_unstable()
        call.set_result(1)
        assert handle is current_turn()
    assert turn(plain)("a") == await turn(coroutine)("a") == next(tool(generator)("a")) == "a"
    assert agent_otel.conversation_state("c") is None


@pytest.mark.parametrize(
    ("decorate", "named"),
    [
        (lambda: turn(agent=7)(plain), "agent"),
        (lambda: turn(workflow="")(plain), "workflow"),
        (lambda: turn(conversation=[])(plain), "conversation"),
        (lambda: turn(schema=3)(plain), "schema"),
        (lambda: turn(schema={"type": "nonsense"})(plain), "schema"),
        (lambda: tool(polling="yes")(plain), "polling"),
        (lambda: tool(key="town")(plain), "key"),
        (lambda: tool(target="town")(plain), "target"),
        (lambda: tool(is_error=True)(plain), "is_error"),
        (lambda: tool(Agent), "function"),
    ],
)
def test_a_wrong_setting_raises_when_decorating(decorate, named):
    with pytest.raises((TypeError, ValueError), match=named):
        decorate()


def test_a_wrong_setting_of_a_block_is_only_logged(captured, caplog):
    with conversation("c"), turn(agent=7, schema=3), tool(None, arguments=object()):
        pass
    assert captured.turns[0].tool_names == ("unnamed",)
    assert "agent must be a string" in caplog.text
