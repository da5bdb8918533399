"""Runs the Agent Stability Index on a thread of its own, so that no turn waits for it."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any, TypeAlias, TypeVar

from agent_otel.engine.stability.baseline import Profiles, check_version
from agent_otel.engine.stability.index import StabilityIndex
from agent_otel.engine.stability.results import Reading, Record, Window
from agent_otel.engine.stability.settings import StabilitySettings
from agent_otel.engine.turns import Place, Turn
from agent_otel.pipeline.baseline_files import load_baseline
from agent_otel.pipeline.faults import log_fault
from agent_otel.pipeline.state_folder import StateFolder
from agent_otel.tracing.runtime import warn_once

BASELINE_VARIABLE, STATE_DIR_VARIABLE = "AGENT_OTEL_BASELINE", "AGENT_OTEL_STATE_DIR"
MAX_QUEUED = 10_000
POLL_SECONDS = 0.25
"""The thread looks for work rather than being woken, which would cost the agent a system call."""
TURNS_PER_LOCK = 200
READING_WAIT_SECONDS = 0.5
CAPTURE_WAIT_SECONDS = 60
MIN_SAVE_SECONDS, MAX_SAVE_SECONDS = 1, 60
SAVING_SHARE = 0.01
"""Saves are spaced so that they take about this share of a core."""
_BEHIND = (
    "turns come faster than they can be scored, so the stability index is late and sees only some of them. "
    "The rest are counted in agent_otel.dropped as scoring_queue_full. Episodes and RTD miss nothing."
)

FilePath: TypeAlias = str | os.PathLike[str]
P = TypeVar("P", bound=Profiles)


class Scoring:
    def __init__(
        self,
        *,
        baseline: Profiles | FilePath | None,
        settings: StabilitySettings | None,
        state_dir: FilePath | None,
        clock: Callable[[], float],
        emit: Callable[[Record], None],
        dropped: Callable[[str], None],
        fault: Callable[[str], None],
        inline: bool = False,
    ) -> None:
        if baseline is None:
            baseline = _baseline_from_environment()
        elif isinstance(baseline, str | os.PathLike):
            baseline = load_baseline(Profiles, baseline)
        self._clock, self._emit, self._dropped, self._fault, self._inline = (
            clock,
            emit,
            dropped,
            fault,
            inline,
        )
        index = StabilityIndex(baseline, settings, fault=fault)
        if state_dir is None and not inline:  # a test must not inherit production's state
            state_dir = os.environ.get(STATE_DIR_VARIABLE) or None
        self._start(index, None if state_dir is None else StateFolder.prepare(state_dir))

    def _start(self, index: StabilityIndex, folder: StateFolder | None) -> None:
        self._index, self._folder = index, folder
        self._queue: deque[tuple[Turn, Place, bool | None]] = deque()
        self._flushes: deque[threading.Event] = deque()
        self._lock = threading.RLock()
        """Guards the index. It is never held while a hook runs."""
        self._wake = threading.Event()
        self._closed = self._restored = self._unsaved = self._overflowed = self._readings_missed = False
        self._next_save = 0.0
        self._last_turn: dict[tuple[str | None, str | None], float] = {}
        self._readings: list[Reading] = []
        self._thread = (
            None
            if self._inline
            else threading.Thread(target=self._run, name="agent-otel-scoring", daemon=True)
        )
        if self._thread is not None:
            self._thread.start()

    def submit(self, turn: Turn, place: Place) -> None:
        self._enqueue((turn, place, None))

    def report_outcome(self, turn: Turn, place: Place, outcome: bool) -> None:
        self._enqueue((turn, place, outcome))

    def _enqueue(self, item: tuple[Turn, Place, bool | None]) -> None:
        if self._closed:
            return
        if len(self._queue) >= MAX_QUEUED:
            self._overflowed = True
            self._dropped("scoring_queue_full")
            return
        self._queue.append(item)
        if self._inline:
            self._work()

    def readings(self) -> list[Reading]:
        """Waits only briefly for the scoring thread, which may be stuck in an embedder."""
        if self._lock.acquire(timeout=READING_WAIT_SECONDS):
            try:
                self._read()
            finally:
                self._lock.release()
        else:
            self._readings_missed = True
        active_since = self._clock() - self._index.settings.quiet_seconds
        return [
            it
            if (seen := self._last_turn.get((it.agent, it.workflow))) is not None and seen >= active_since
            else Reading(agent=it.agent, workflow=it.workflow, baseline=it.baseline, progress=it.progress)
            for it in self._readings
        ]

    def _read(self) -> None:
        self._readings_missed = False
        try:
            self._readings = self._index.readings()
        except Exception:
            self._fault("scoring")

    def flush(self, timeout: float) -> bool:
        """True once every turn submitted so far is scored and, with a state folder, saved."""
        if self._thread is None:
            self._work(save=True)
            return True
        if not self._thread.is_alive() or self._thread is threading.current_thread():
            return not self._queue  # a hook cannot wait for the thread that it runs on
        self._flushes.append(done := threading.Event())
        self._wake.set()
        if done.wait(timeout):
            return True
        with suppress(ValueError):
            self._flushes.remove(done)
        return False

    def close(self, timeout: float) -> None:
        self._closed = True
        if self._thread is None:
            self._finish()
        elif self._thread is not threading.current_thread():
            self._wake.set()
            self._thread.join(timeout)

    def capture(self, version: str, kind: type[P]) -> P:
        """A baseline fitted on each agent's latest turns."""
        check_version(version)
        flushed = self.flush(CAPTURE_WAIT_SECONDS) or self._thread is threading.current_thread()
        if not flushed or not self._lock.acquire(timeout=CAPTURE_WAIT_SECONDS):
            raise TimeoutError("turns are still waiting to be scored; is a hook or the embedder stuck?")
        try:
            fit = self._index.capture(kind, version)
        finally:
            self._lock.release()
        return fit()

    def forked(self) -> "Scoring":
        """For a forked child. It keeps the baselines and touches none of the parent's locks."""
        child = copy(self)
        if self._folder is not None:
            self._folder.release()
        child._start(self._index.restarted(), self._folder and StateFolder(self._folder.folder))
        return child

    def _run(self) -> None:
        while not self._closed:
            self._wake.wait(POLL_SECONDS)
            self._wake.clear()
            flushes = self._take_flushes()
            self._survive(self._work, save=bool(flushes))
            for done in flushes:
                done.set()
        self._survive(self._finish)
        for done in self._take_flushes():
            done.set()

    def _take_flushes(self) -> list[threading.Event]:
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(self._flushes.popleft())
        return taken

    def _survive(self, work: Callable[..., None], **options: Any) -> None:
        try:
            work(**options)
        except BaseException:  # in strict mode `fault` raises, and this thread has no caller to tell
            log_fault("a fault of its own in scoring")

    def _finish(self) -> None:
        try:
            self._work(save=True)
        finally:
            if self._folder is not None:
                self._folder.release()

    def _work(self, *, save: bool = False) -> None:
        # Only at the first turn, so that the parent of a pre-forking server inherits nothing.
        if self._queue and not self._restored:
            self._restored = True
            self._use_folder(self._gather)
        for _ in range(0, len(self._queue), TURNS_PER_LOCK):
            if self._overflowed:  # said here, so that the agent's thread never waits for a log
                warn_once(_BEHIND)
            for record in self._score_some():
                save = save or not isinstance(record, Window)
                try:
                    self._emit(record)
                except Exception:
                    self._fault("scoring")
        if self._unsaved and (save or time.monotonic() >= self._next_save):
            self._use_folder(self._save)

    def _score_some(self) -> list[Record]:
        records: list[Record] = []
        with self._lock:
            index, queue, agents, workflows = self._index, self._queue, set(), set()
            for _ in range(min(len(queue), TURNS_PER_LOCK)):
                turn, place, outcome = queue.popleft()
                try:
                    if outcome is not None:
                        index.report_outcome(turn, place, outcome)
                        continue
                    agents.add(turn.agent)
                    workflows.add(turn.workflow)
                    records += index.observe(turn, place)
                except Exception:
                    self._fault("scoring")
            active = [(name, None) for name in agents] + [(None, name) for name in workflows if name]
            self._last_turn.update(dict.fromkeys(filter(index.follows, active), self._clock()))
            unscored, index.unscored, self._unsaved = index.unscored, 0, self._folder is not None
            # A thread that is behind hardly lets go of the lock, and the gauges must still move.
            if self._readings_missed:
                self._read()
        for _ in range(unscored):
            self._dropped("too_many_agents")
        return records

    def _use_folder(self, work: Callable[[StateFolder], None]) -> None:
        if self._folder is not None:
            try:
                work(self._folder)
            except Exception:
                self._next_save = time.monotonic() + MAX_SAVE_SECONDS
                self._fault("state_folder")

    def _gather(self, folder: StateFolder, *, first: bool = True) -> None:
        def merge(state: Any, inherit: bool) -> None:
            with self._lock:
                self._index.merge(state, inherit=inherit)

        folder.gather(merge, peers=first or self._index.learning, fault=self._fault)

    def _save(self, folder: StateFolder) -> None:
        started = time.thread_time()
        # In a rolling deploy, the process before this one ends after this one has begun.
        self._gather(folder, first=False)
        with self._lock:
            state = self._index.snapshot()
        folder.save(state)
        pause = (time.thread_time() - started) / SAVING_SHARE
        self._next_save = time.monotonic() + min(max(pause, MIN_SAVE_SECONDS), MAX_SAVE_SECONDS)
        self._unsaved = False


def _baseline_from_environment() -> Profiles | None:
    if not (path := os.environ.get(BASELINE_VARIABLE)):
        return None
    try:
        return load_baseline(Profiles, path)
    except ValueError as error:
        raise ValueError(f"{BASELINE_VARIABLE}: {error}") from None
