import asyncio
import contextvars
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_otel import evals


def asking(*messages, goal="ok", **settings):
    return evals.Reachability(list(messages), {"goal": goal}, **settings)


def outcomes(result):
    return [trial.outcome for trial in result.trials]


async def answers(message):
    await asyncio.sleep(0)
    return "ok"


async def makes_async():
    return answers


def streams(message):
    yield from "ok"


async def streams_async(message):
    for letter in "ok":
        yield letter


@pytest.mark.parametrize(
    "factory",
    [
        lambda: lambda message: "ok",
        lambda: answers,
        makes_async,
        lambda: streams,
        lambda: streams_async,
        lambda: lambda message: asyncio.run(answers(message)),
        lambda: lambda message: {"choices": [{"message": {"role": "assistant", "content": "ok"}}]},
    ],
)
async def test_every_kind_of_agent_runs_with_and_without_a_loop(factory):
    for result in (evals.run(asking("hi"), factory), await evals.run_async(asking("hi"), factory)):
        assert [turn.reply for turn in result.trials[0].turns] == ["ok"]
        assert result.passed


def test_a_check_sees_the_agent_and_structured_output_and_may_be_async():
    class Counter:
        count = 0

        def __call__(self, message):
            self.count += 1
            return {"count": self.count}

    async def check(transcript):
        return (transcript.agent.count, transcript.turns[-1].value, transcript.reply) == (
            1,
            {"count": 1},
            '{"count": 1}',
        )

    assert outcomes(evals.run(asking("a", "b", goal=check), Counter)) == ["passed", "passed"]


@pytest.mark.parametrize("error", [ValueError("secret"), SystemExit(3), asyncio.CancelledError()])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_crash_fails_its_trial_and_no_other(error, is_async):
    def agent(message):
        if message == "crash":
            raise error
        return "ok"

    async def async_agent(message):
        return agent(message)

    result = evals.run(asking("a", "crash", "b"), lambda: async_agent if is_async else agent)
    assert outcomes(result) == ["passed", "crashed", "passed"]
    assert result.trials[1].error is error
    assert result.trials[1].reason.startswith(f"the agent raised {type(error).__name__} at test_runner.py:")
    assert result.measures["start_rate"] == pytest.approx(2 / 3)
    assert not result.passed
    assert evals.run(asking("a", "crash", at_most={"errors": 1}), lambda: agent).passed


def test_a_broken_check_is_not_held_against_the_agent():
    result = evals.run(
        asking("a", "b", goal=lambda it: 1 / (it.reply == "a")), lambda: lambda message: message
    )
    assert outcomes(result) == ["passed", "void"]
    assert result.measures["start_rate"] == 1
    assert "the check raised ZeroDivisionError" in result.failures[0]


def test_a_factory_that_returns_no_agent_is_named():
    (trial,) = evals.run(asking("a"), lambda: None).trials
    assert "the factory must return a callable, not NoneType" in trial.reason


def test_a_hung_agent_times_out_and_is_asked_nothing_more(clock):
    release, threads, heard = threading.Event(), [], []

    def agent(message):
        heard.append(message)
        if message == "hang":
            threads.append(threading.current_thread())
            clock.run_out()
            release.wait(60)
        return "ok"

    result = evals.run(asking(evals.Task(["hang", "never"]), "b"), lambda: agent)
    release.set()
    threads[0].join(60)
    assert outcomes(result) == ["timed_out", "passed"]
    assert heard == ["hang", "b"]


def test_a_slow_async_agent_is_cancelled_and_one_that_blocks_the_loop_spoils_no_later_trial(clock):
    cancelled, release = threading.Event(), threading.Event()

    async def agent(message):
        if message != "c":
            clock.run_out()
        if message == "block":
            release.wait(60)
        try:
            await asyncio.sleep(60 * (message == "slow"))
        except asyncio.CancelledError:
            cancelled.set()
            raise
        return "ok"

    result = evals.run(asking("slow", "block", "c"), lambda: agent)
    release.set()
    assert outcomes(result) == ["timed_out", "timed_out", "passed"]
    assert cancelled.wait(60)


def test_a_time_out_spares_a_neighbour_that_keeps_the_loop_busy(clock):
    slow, third = threading.Event(), threading.Event()

    def factory():
        async def agent(message):
            if message == "slow":
                clock.now += 100
                slow.set()
                await asyncio.sleep(60)
            elif message == "busy":
                clock.now += 100
                third.wait(60)
            elif message == "third":
                third.set()
            return "ok"

        return agent

    def check(transcript):
        return slow.wait(60)

    tasks = "slow", evals.Task(["first", "busy", "last"]), "third"
    result = evals.run(asking(*tasks, goal=check), factory, concurrency=2, timeout=150)
    assert outcomes(result) == ["timed_out", "passed", "passed"]


async def test_an_evaluation_takes_no_thread_from_the_loops_executor():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

    async def agent(message):
        return await asyncio.to_thread(str, "ok")

    both = [evals.run_async(asking("a"), lambda: agent) for _ in range(2)]
    assert [outcomes(result) for result in await asyncio.gather(*both)] == [["passed"]] * 2


def test_concurrency_is_reached_and_not_exceeded():
    barrier, running, peaks = threading.Barrier(3, timeout=30), [], []

    def agent(message):
        running.append(message)
        barrier.wait()
        peaks.append(len(running))
        barrier.wait()
        running.remove(message)
        return message

    result = evals.run(asking(*"abcdefghi"), lambda: agent, concurrency=3)
    assert max(peaks) == 3
    assert [trial.turns[0].reply for trial in result.trials] == list("abcdefghi")


def test_an_agent_stays_on_the_thread_that_made_it():
    def factory():
        database = sqlite3.connect(":memory:")

        def agent(message):
            reply = database.execute("select 'ok'").fetchone()[0]
            database.close()
            return reply

        return agent

    assert evals.run(asking("a", "b"), factory, concurrency=2).passed


async def test_async_agents_share_one_loop_and_keep_their_own_context():
    loops, seen = set(), contextvars.ContextVar("seen", default="")

    async def agent(message):
        loops.add(asyncio.get_running_loop())
        seen.set(seen.get() + message)
        return seen.get()

    evaluation = asking(evals.Task(["a", "b"]), evals.Task(["c", "d"]))
    result = await evals.run_async(evaluation, lambda: agent, concurrency=2)
    assert [trial.turns[-1].reply for trial in result.trials] == ["ab", "cd"]
    assert loops == {asyncio.get_running_loop()}
    evals.run(evaluation, lambda: agent)
    assert len(loops) == 2


async def test_cancelling_stops_the_agents():
    started, cancelled, heard = asyncio.Event(), asyncio.Event(), []

    async def agent(message):
        heard.append(message)
        started.set()
        try:
            await asyncio.sleep(30)
        finally:
            cancelled.set()

    running = asyncio.create_task(evals.run_async(asking("a", "b"), lambda: agent))
    await started.wait()
    running.cancel()
    await asyncio.wait_for(cancelled.wait(), 20)
    assert heard == ["a"]


def test_progress_goes_to_standard_error_when_asked(capsys):
    evals.run(asking("a", "b"), lambda: answers)
    assert capsys.readouterr() == ("", "")
    evals.run(asking("a", "b"), lambda: answers, progress=True)
    assert capsys.readouterr().err.splitlines()[-1] == "reachability: 2 of 2 conversations, 2 turns"


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    evals.run(asking("a", name="[bold]x"), lambda: answers)
    assert "[bold]x: 1 of 1 conversations" in capsys.readouterr().err


def test_limits_decide_whether_it_passes():
    def echo():
        return lambda message: message

    assert evals.run(asking("ok", "no", at_least={"start_rate": 0.5}), echo).passed
    result = evals.run(asking("ok", "no", at_least={"start_rate": 0.6}, at_most={"goals": 0}), echo)
    assert result.failures == (
        "start_rate is 0.5, and must be at least 0.6",
        "goals is 1, and must be at most 0",
    )


TASK = evals.Task("a", "b")


@pytest.mark.parametrize(
    ("set_up", "told"),
    [
        (lambda: evals.run(asking("a"), answers), "pass `lambda: agent`"),
        (lambda: evals.run(makes_async, asking("a")), "evaluation must be"),
        (lambda: evals.run(asking("a"), makes_async, concurrency=0), "concurrency"),
        (lambda: evals.run(asking("a"), makes_async, timeout=0), "timeout"),
        (lambda: evals.run(asking("a"), makes_async, timout=1), "timout"),
        (lambda: asking(), "tasks must not be empty"),
        (lambda: asking("a", at_least={"reach": 1}), "no measure 'reach'"),
        (lambda: asking("a", repetitions=0), "repetitions"),
        (lambda: asking(evals.Task("a", name="x"), evals.Task("b", name="x")), "2 tasks are named 'x'"),
        (lambda: evals.Recovery(["a"]), "task 1 needs `expect`"),
        (lambda: evals.Recovery([TASK], ["typo"]), "kind must be one of"),
        (
            lambda: evals.Recovery([TASK], [evals.Fault("edge_case", turn=1)]),
            "turn of edge_case must be below 1",
        ),
        (lambda: evals.Fault("edge_case", tool="x"), "for tool faults"),
        (lambda: evals.Stability(["a"], ["typo"]), "perturbations"),
        (lambda: evals.Regret([TASK], {"task 1": [1, 2]}), "one for each message"),
        (lambda: evals.Regret([TASK], {"other": [1]}), "no scores for 'task 1'"),
        (lambda: evals.Regret([TASK], answers), "oracle must take no arguments"),
        (lambda: evals.Replay(["a"], ["b"], baseline="missing.json"), "missing.json"),
    ],
)
def test_a_wrong_setting_is_named_at_set_up(set_up, told):
    with pytest.raises((TypeError, ValueError), match=told):
        set_up()
