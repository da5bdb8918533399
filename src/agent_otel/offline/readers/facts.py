"""What a log may say about a turn, beyond its calls and its reply."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from agent_otel.offline.values import as_flag, as_number, as_time, decoded
from agent_otel.tracing.reports import READERS

TIME_KEYS = ("timestamp", "created_at", "created", "time")

_SPREADSHEET_DATES = range(40_000, 60_000)
"""Days since 1900, for this half of the century. They would pass for seconds."""
_LIST_SEPARATOR = re.compile(r"\s*[;,|]\s*")


def as_list(value: Any) -> Any:
    """A cell holds a list as JSON, or as `a; b`."""
    if not isinstance(value, str):
        return value
    if value.startswith(("[", "{")):
        return decoded(value)
    return [part for part in _LIST_SEPARATOR.split(value.strip()) if part]


_NAME = READERS["task_type"]
_FACTS = {**READERS, "agent": _NAME, "workflow": _NAME}
_FROM_TEXT: dict[str, Callable[[Any], Any]] = {
    "confidence": as_number,
    "outcome": as_flag,
    "overridden": as_flag,
    "votes": as_list,
    "violations": as_list,
}
_KEYS = frozenset({*_FACTS, "metadata"})
OF_A_CONVERSATION = ("agent", "workflow", "task_type")


def read_facts(source: Mapping[str, Any], notes: Counter[str], only: tuple[str, ...] = ()) -> dict[str, Any]:
    """Fields of a `Turn`, from the source's own keys or its `metadata`.

    Logs use these words for things of their own, so a value of another kind is only noted.
    """
    if _KEYS.isdisjoint(source):
        return {}
    if isinstance(metadata := source.get("metadata"), Mapping):
        source = {**metadata, **source}
    facts = {}
    for name in only or _FACTS:
        value, (read, expected) = source.get(name), _FACTS[name]
        if value is None or (value == "" and name != "violations"):
            continue
        try:
            facts[name] = read(_FROM_TEXT[name](value) if name in _FROM_TEXT else value)
        except (ValueError, TypeError):
            notes[f'Values of "{name}" that are not {expected}, and were left out'] += 1
    return facts


def read_time(source: Mapping[str, Any], notes: Counter[str]) -> float | None:
    for key in TIME_KEYS:
        if key in source and (value := source[key]) not in (None, ""):
            time = as_time(value)
            if time is not None and not (isinstance(value, str) and int(time) in _SPREADSHEET_DATES):
                return time
            notes["Timestamps that were left out as unclear; write them as in 2026-03-14T10:00:00Z"] += 1
            break
    return None
