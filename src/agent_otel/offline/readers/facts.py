"""What a log may say about a turn, beyond its calls and its reply."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from agent_otel.offline.values import as_flag, as_number
from agent_otel.tracing.reports import READERS

_LIST_SEPARATOR = re.compile(r"\s*[;,|]\s*")


def as_list(value: Any) -> Any:
    """A cell holds a list as JSON, or as `a; b`."""
    if not isinstance(value, str):
        return value
    if value.startswith(("[", "{")):
        return json.loads(value)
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
