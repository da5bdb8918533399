"""Spans are timed by the wall clock, and live turns by the recorder's."""

import time
from collections.abc import Callable

from agent_otel.engine.turns import Turn

_TOLERANCE_SECONDS = 1e-4


class Offset:
    """What to add to a span's time. It moves only when a clock is set, or turns in a row could overlap."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def to(self, clock: Callable[[], float]) -> float:
        before, wall, after = clock(), time.time(), clock()  # the thread may be paused between these
        if not before - _TOLERANCE_SECONDS <= wall + self._seconds <= after + _TOLERANCE_SECONDS:
            self._seconds = (before + after) / 2 - wall
        return self._seconds


def shifted(turn: Turn, seconds: float) -> Turn:
    def shift(moment: float | None) -> float | None:
        return None if moment is None else moment + seconds

    calls = tuple(call._replace(started=shift(call.started), ended=shift(call.ended)) for call in turn.calls)
    return turn._replace(calls=calls, started=shift(turn.started), ended=shift(turn.ended))
