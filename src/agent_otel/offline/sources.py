"""Opens a source, recognises each record's format, and yields its turns in order."""

import gzip
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

from agent_otel.offline.errors import InputError as InputError
from agent_otel.offline.items import End, Step
from agent_otel.offline.readers.chat import read_conversation
from agent_otel.offline.readers.signals import SignalLog

FilePath: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = FilePath | Iterable[FilePath | Mapping[str, Any]]

_EXPECTED = 'a chat log record with "messages", or a signal log record with "turn_index" and "signals"'


def read(source: Source) -> Iterator[Step | End]:
    signal_log, keys, found = SignalLog(), count(), False
    for where, record in _records(source):
        try:
            if not isinstance(record, Mapping) or not ("messages" in record or "signals" in record):
                raise ValueError(f"expected {_EXPECTED}")
            if "messages" not in record:
                signal_log.add(record)
                continue
            name = record.get("id")
            turns = list(read_conversation(record, None if name is None else str(name)))
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None
        key, found = next(keys), found or bool(turns)
        yield from (Step(turn, key) for turn in turns)
        yield End(key)
    for turns in signal_log.conversations():
        key, found = next(keys), True
        yield from (Step(turn, key) for turn in turns)
        yield End(key)
    if not found:
        raise InputError(f"no turn was found; expected {_EXPECTED}")


def _records(source: Source) -> Iterator[tuple[str, Any]]:
    for number, item in enumerate([source] if isinstance(source, (str, os.PathLike)) else source, 1):
        if isinstance(item, (str, os.PathLike)):
            yield from _lines(Path(item))
        else:
            yield f"record {number}", item


def _lines(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        with path.open("rb") as file:
            lines = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        yield f"{path}, line {number}", json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise InputError(f"{path}, line {number}: not valid JSON ({error})") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {error}") from None
