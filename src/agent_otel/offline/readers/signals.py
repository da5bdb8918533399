"""Signal logs: one record per turn, with its two flags."""

from collections.abc import Iterator, Mapping
from typing import Any

from agent_otel.engine.turns import DEFAULT_AGENT, Flags, Turn


class SignalLog:
    """Collects the rows, since they may come in any order."""

    def __init__(self) -> None:
        self._turns: dict[str, dict[int, Turn]] = {}

    def add(self, record: Mapping[str, Any]) -> None:
        name, index, signals = record.get("trace_id"), record.get("turn_index"), record["signals"]
        if name is None:
            raise ValueError('"trace_id" is missing')
        if type(index) is not int:
            raise ValueError(f'"turn_index" must be a whole number, not {index!r}')
        if not isinstance(signals, Mapping):
            raise ValueError('"signals" must be an object with "instability" and "recovered"')
        flags = Flags(_flag(signals, "instability"), _flag(signals, "recovered"))
        turn = Turn(str(record.get("agent") or DEFAULT_AGENT), str(name), flags=flags, turn_index=index)
        if self._turns.setdefault(str(name), {}).setdefault(index, turn) != turn:
            raise ValueError(f"turn {index} of {name!r} appears twice, with different flags")

    def conversations(self) -> Iterator[list[Turn]]:
        for turns in self._turns.values():
            yield [turns[index] for index in sorted(turns)]


def _flag(signals: Mapping[str, Any], name: str) -> bool:
    value = signals.get(name, False)
    if not isinstance(value, bool):
        raise ValueError(f'"{name}" must be true or false, not {value!r}')
    return value
