"""Flushes and stops providers within a time limit."""

import threading
import time
from collections.abc import Sequence

from agent_otel.pipeline.worker import Worker


class _Job:
    def __init__(self, worker: Worker, provider: object, method: str) -> None:
        self._step = getattr(provider, method, lambda: None)  # the API's own providers have neither method
        self.begun, self.done = False, threading.Event()
        if not worker.submit(self._run):  # shut down meanwhile
            self.done.set()

    def _run(self) -> None:
        self.begun = True
        try:
            self._step()
        finally:
            self.done.set()


class Flusher:
    """The exporters retry for longer than any time-out that we pass, so they wait on threads of ours."""

    def __init__(self) -> None:
        self._workers = Worker("traces"), Worker("metrics")
        self._latest: dict[Worker, _Job] = {}

    def flush(self, providers: Sequence[object], deadline: float) -> bool:
        """Callers share a flush that has not begun, so that none pile up while the collector is down."""
        jobs = []
        for worker, provider in zip(self._workers, providers, strict=True):
            if (job := self._latest.get(worker)) is None or job.begun:
                job = self._latest[worker] = _Job(worker, provider, "force_flush")
            jobs.append(job)
        return _wait(jobs, deadline)

    def finish(self, steps: Sequence[tuple[object, str]], deadline: float) -> bool:
        """Calls one last method of each provider."""
        jobs = [_Job(worker, *step) for worker, step in zip(self._workers, steps, strict=True)]
        self.stop()
        return _wait(jobs, deadline)

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()


def _wait(jobs: Sequence[_Job], deadline: float) -> bool:
    return all(job.done.wait(max(0.0, deadline - time.monotonic())) for job in jobs)
