"""Logs a contained exception once, without its message, which may quote content."""

import sys
import threading
from pathlib import PurePath
from traceback import walk_tb

from agent_otel.tracing.runtime import warn_once


def is_deadline(control_flow: tuple[type[BaseException], ...]) -> bool:
    """Whether the exception in hand is a signal handler's time-out that happened to land in our code."""
    error = sys.exception()
    by_name = any(word in type(error).__name__ for word in ("Timeout", "TimeLimit"))
    return (
        by_name or isinstance(error, control_flow)
    ) and threading.current_thread() is threading.main_thread()


def log_fault(what: str) -> None:
    """Call it in an `except` block."""
    kind, _, traceback = sys.exc_info()
    frames = [f"{PurePath(frame.f_code.co_filename).name}:{line}" for frame, line in walk_tb(traceback)]
    name = kind.__name__ if kind else "an error"
    warn_once(f"contained {what}: {name} at {' > '.join(frames[-4:])}. It is counted in agent_otel.dropped.")
