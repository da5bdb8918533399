"""Real frameworks under other people's instrumentation, with none of our wrappers."""

import asyncio
from importlib import import_module

import pytest
from drivers import DRIVERS
from scenarios import BASIC_TURNS, PARIS, RETRY, run_basic, weather
from scripted_model import Step, call, say

import agent_otel

from support.recorded_spans import Watched

OPENINFERENCE = "openinference.instrumentation.langchain", "LangChainInstrumentor"
LANGCHAIN = "opentelemetry.instrumentation.genai.langchain", "LangChainInstrumentor"
OPENAI = "opentelemetry.instrumentation.genai.openai", "OpenAIInstrumentor"

SOURCES = {
    "genai": ("create_agent", [LANGCHAIN]),
    "genai on a graph": ("langgraph", [LANGCHAIN]),
    "openinference": ("create_agent", [OPENINFERENCE]),
    "openinference on a graph": ("langgraph", [OPENINFERENCE]),
    "openinference and the client's": ("create_agent", [OPENINFERENCE, OPENAI]),
    "openinference and genai": ("create_agent", [OPENINFERENCE, LANGCHAIN]),
}


@pytest.fixture(params=SOURCES.values(), ids=SOURCES)
def traced(request):
    name, wanted = request.param
    for module, _ in wanted:
        pytest.importorskip(module)
    live = Watched()
    live.driver = DRIVERS[name]()
    instrumentors = [getattr(import_module(module), kind)() for module, kind in wanted]
    for instrumentor in instrumentors:
        instrumentor.instrument(tracer_provider=live.tracer_provider)
    yield live
    agent_otel.uninstrument()  # first, as theirs removes whichever wrapper is outermost
    for instrumentor in reversed(instrumentors):
        instrumentor.uninstrument()
    assert not live.metric("dropped")
    assert live.offline_counts() == live.counts()


def outline(live):
    agent_otel.flush()
    return [(tuple(c.name for c in t.calls), sum(c.error is not None for c in t.calls)) for t in live.turns]


@pytest.mark.parametrize("mode", ["sync", "async", "stream"])
@pytest.mark.parametrize("decorate", [lambda tool: tool, agent_otel.tool], ids=["plain", "decorated"])
def test_basic(traced, model, mode, decorate):
    with traced.tracer.start_as_current_span("POST /chat"):
        run_basic(traced.driver(model, [decorate(weather("Paris"))]), mode)

    assert outline(traced) == BASIC_TURNS
    assert {turn.conversation for turn in traced.turns} == {"conv-123"}
    assert (traced.rtds(), traced.metric("tool_calls")) == ([1], 3)


@pytest.mark.parametrize("decorate", [lambda tool: tool, agent_otel.tool], ids=["plain", "decorated"])
def test_inside_a_declared_turn(traced, model, decorate):
    model.script(*RETRY)
    with agent_otel.conversation("c"), agent_otel.turn(agent="mine"):
        traced.driver(model, [decorate(weather("Paris"))]).ask("Weather?")

    assert outline(traced) == [(("get_weather",) * 2, 1)]


@pytest.mark.parametrize("approve", [True, False])
def test_a_pause_is_no_failure(traced, model, approve):
    model.script(PARIS, say("Done."))
    agent = traced.driver(model, [weather()], guarded=["get_weather"])
    agent.ask("Weather?")
    agent.resume(approve)

    assert traced.counts() == [2, 1, 0]
    assert not traced.events


def test_a_handoff_is_no_failure(traced, model):
    model.script(traced.driver.handoff_step, say("Refunded."))
    traced.driver(model).hand_off("A refund, please.", "conv-123")

    assert traced.counts() == [2, 1, 0]
    assert not traced.events


def test_a_model_that_fails(traced, model):
    model.script(PARIS, Step("No such model.", status=404))
    with pytest.raises(Exception, match="No such model"):
        traced.driver(model, [weather()]).ask("Weather?")

    assert traced.counts() == [2, 1, 0]
    assert [turn.error is not None for turn in traced.turns] == [False, True]


def test_concurrent_conversations_in_one_trace(traced, model):
    cities = [f"City{letter}" for letter in "ABCD"]
    for city in cities:
        model.script(*[call("get_weather", city=city)] * (1 + (city in cities[::2])), say("Sunny."), cue=city)
    agent = traced.driver(model, [weather(*cities[::2])])

    async def all_at_once():
        with traced.tracer.start_as_current_span("batch"):
            await asyncio.gather(*(agent.run_async(f"Weather in {city}?", city) for city in cities))

    asyncio.run(all_at_once())

    assert (traced.counts(), traced.rtds()) == ([10, 6, 2], [1, 1])
    assert {turn.conversation for turn in traced.turns} == set(cities)


def test_beside_our_wrapper(traced, model):
    agent_otel.instrument("langchain")
    run_basic(traced.driver(model, [weather("Paris")]))

    assert outline(traced) == BASIC_TURNS
