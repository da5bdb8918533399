"""A daemon thread with a bounded queue, for work that must not hold up the agent or the exit."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from agent_otel.pipeline.faults import log_fault

MAX_QUEUED = 10_000


class Worker:
    """Starts at once, since Python 3.12 cannot start a thread at exit. Make a new one after a fork."""

    def __init__(self, name: str, tick: Callable[[], None] | None = None, interval: float = 1.0) -> None:
        # SimpleQueue.put is safe in a finaliser or a signal handler, and Queue.put is not.
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._tick, self._interval = tick, interval if tick else None
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=f"agent-otel-{name}", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[], object]) -> bool:
        """Returns False if the work was refused."""
        if self._stopped or self._queue.qsize() >= MAX_QUEUED:
            return False
        self._queue.put(work)
        return True

    def drain(self, timeout: float) -> bool:
        """Waits for what has been submitted so far."""
        if self._stopped or threading.current_thread() is self._thread:
            return True
        if self._queue.qsize() >= 2 * MAX_QUEUED:  # stuck, and each earlier wait has left its marker
            return False
        done = threading.Event()
        self._queue.put(done.set)
        return done.wait(max(0.0, timeout))

    def stop(self) -> None:
        self._stopped = True
        self._queue.put(None)

    def _run(self) -> None:
        while True:
            try:
                work = self._queue.get(timeout=self._interval)
            except Empty:
                work = self._tick
            if work is None:
                return
            try:
                work()
            except BaseException:  # even a hook's `sys.exit` must not end the thread
                log_fault(f"a fault on {self._thread.name}")
            del work
