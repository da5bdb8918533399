"""`run` and `run_async`."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypedDict, Unpack

from agent_otel.engine.checks import check_callable, check_count, check_number
from agent_otel.evals.evaluation import Evaluation
from agent_otel.evals.export import Exporter
from agent_otel.evals.isolation import unrecorded
from agent_otel.evals.loops import on_own_thread
from agent_otel.evals.progress import Progress
from agent_otel.evals.results import Result
from agent_otel.evals.runner import Runner

CONCURRENCY, TIMEOUT = 1, 120.0


class RunOptions(TypedDict, total=False):
    concurrency: int
    """How many agents may run at once. Default 1."""
    timeout: float
    """Seconds for each call of the factory, the agent or a check. Default 120."""
    progress: bool | None
    """Show progress on standard error. By default, if that is a terminal."""
    export: bool | None
    """Export the result. By default, if the application has providers or an OTLP endpoint is set."""


def run(evaluation: Evaluation, factory: Callable[[], Any], **options: Unpack[RunOptions]) -> Result:
    """Runs an evaluation, apart from production's metrics, baselines and hooks.

    `factory` takes nothing and returns a fresh agent: a callable from a message to a reply.
    Either may be async. The options are `concurrency`, `timeout`, `progress` and `export`.
    """
    return _prepare(evaluation, factory, options)[1]()


async def run_async(
    evaluation: Evaluation, factory: Callable[[], Any], **options: Unpack[RunOptions]
) -> Result:
    """As `run`, but async agents run on the caller's event loop. Cancelling it cancels them."""
    runner, conduct = _prepare(evaluation, factory, options)
    runner.loop = asyncio.get_running_loop()
    try:
        return await on_own_thread(conduct)
    finally:
        runner.stopping.set()


def _prepare(
    evaluation: Evaluation, factory: Callable[[], Any], options: RunOptions
) -> tuple[Runner, Callable[[], Result]]:
    if not isinstance(evaluation, Evaluation) or type(evaluation) is Evaluation:
        raise TypeError(f"evaluation must be a Recovery, a Replay or the like, not {evaluation!r}")
    check_factory("factory", factory)
    _check(options)
    exporter = Exporter(options.get("export"))
    shown = options.get("progress")
    progress = Progress(evaluation.name, bool(sys.stderr and sys.stderr.isatty()) if shown is None else shown)
    concurrency, timeout = options.get("concurrency", CONCURRENCY), options.get("timeout", TIMEOUT)
    runner = Runner(factory, concurrency, timeout, exporter.tracer, progress)
    runner.label = evaluation.name

    def conduct() -> Result:
        try:
            with progress.showing():
                result: Result = unrecorded(evaluation._conduct, runner)
        finally:
            runner.close()
        exporter.export(result)
        return result

    return runner, conduct


def _check(options: RunOptions) -> None:
    for name, value in options.items():
        if name not in RunOptions.__annotations__:
            raise TypeError(f"unknown option {name!r}; choose from {', '.join(RunOptions.__annotations__)}")
        if name in ("progress", "export") and not isinstance(value, bool | None):
            raise TypeError(f"{name} must be True, False or None, not {value!r}")
    check_count("concurrency", options.get("concurrency", CONCURRENCY), 1)
    check_number("timeout", options.get("timeout", TIMEOUT), 0.001)


def check_factory(setting: str, factory: Any) -> None:
    check_callable(setting, factory)
    try:
        inspect.signature(factory).bind()
    except ValueError:  # a builtin may have no signature
        pass
    except TypeError:
        raise TypeError(
            f"{setting} must take no arguments and return a fresh agent; "
            "for an agent without state, pass `lambda: agent`"
        ) from None
