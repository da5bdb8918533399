"""Lets a trial, which is plain code on a thread of its own, wait for an async agent."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any

ANSWER_SECONDS = 1.0


class OwnLoop:
    """One event loop for all trials, since agents share clients that are tied to a loop."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread = threading.Thread(
                    target=contextvars.Context().run,
                    args=(_serve, self._loop),
                    name="agent-otel-trials",
                    daemon=True,
                )
                self._thread.start()
            return self._loop

    def replace_if_blocked(self) -> None:
        """An agent that blocks the loop for good must not time out every later trial."""
        if (loop := self._loop) is not None:
            answered = threading.Event()
            loop.call_soon_threadsafe(answered.set)
            if not answered.wait(ANSWER_SECONDS):
                self.close(0)

    def close(self, timeout: float = ANSWER_SECONDS) -> None:
        with self._lock:
            loop, self._loop = self._loop, None
        if loop is not None:
            loop.call_soon_threadsafe(loop.stop)
            self._thread.join(timeout)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):  # on leaving, it cancels what the agents left running
        loop.run_forever()


class Pending:
    """An awaitable that runs on another thread's loop."""

    def __init__(
        self, awaitable: Awaitable[Any], loop: asyncio.AbstractEventLoop, context: contextvars.Context
    ) -> None:
        self._loop = loop
        self._outcome: Future[tuple[Any, BaseException | None]] = Future()
        self._task: asyncio.Task[None] | None = None
        loop.call_soon_threadsafe(self._start, awaitable, context)

    def _start(self, awaitable: Awaitable[Any], context: contextvars.Context) -> None:
        self._task = self._loop.create_task(self._watch(awaitable), context=context)

    async def _watch(self, awaitable: Awaitable[Any]) -> None:
        try:
            outcome: tuple[Any, BaseException | None] = await awaitable, None
        except BaseException as error:  # SystemExit would otherwise stop the loop, and every trial on it
            outcome = None, error
        if self._outcome.set_running_or_notify_cancel():
            self._outcome.set_result(outcome)

    def wait(self) -> Any:
        value, error = self._outcome.result()
        if error is not None:
            raise error
        return value

    def cancel(self) -> None:
        self._outcome.cancel()
        with suppress(RuntimeError, CancelledError):  # the loop has closed
            self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())
