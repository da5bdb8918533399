"""`analyze`."""

import os
from collections import Counter
from collections.abc import Iterable

from agent_otel.engine.detectors.plan import Detector
from agent_otel.engine.episodes import EpisodeSettings
from agent_otel.engine.events import EpisodeEvent
from agent_otel.engine.stability.index import StabilityIndex
from agent_otel.engine.stability.results import Alert, Record, Window
from agent_otel.engine.stability.settings import StabilitySettings
from agent_otel.offline.baselines import Baseline
from agent_otel.offline.replay import Replay
from agent_otel.offline.report import Report
from agent_otel.offline.sources import FilePath, Source, read


def analyze(
    source: Source,
    baseline: Baseline | FilePath | None = None,
    *,
    detectors: Iterable[Detector] | None = None,
    episodes: EpisodeSettings | None = None,
    stability: StabilitySettings | None = None,
) -> Report:
    """Runs logged conversations through the engine that measures live traffic.

    Args:
        source: A path, several paths, or an iterable of the records that a file would hold.
        baseline: Without one, each agent's first turns serve as its baseline.

    Raises:
        InputError: The source cannot be read.
    """
    replay = Replay(detectors, episodes)
    index = StabilityIndex(
        Baseline.load(baseline) if isinstance(baseline, (str, os.PathLike)) else baseline, stability
    )
    conversations, signals = set(), Counter[str]()
    turns = calls = failed = 0
    events: list[EpisodeEvent] = []
    records: list[Record] = []
    for item in replay.run(read(source)):
        if isinstance(item, EpisodeEvent):
            events.append(item)
            continue
        (turn, key, _), verdict = item
        conversations.add(key)
        turns += 1
        calls += len(turn.calls)
        failed += sum(call.error is not None for call in turn.calls)
        signals.update(verdict.signals)
        events += verdict.events
        records += index.observe(turn, verdict.place)
    return Report(
        conversations=len(conversations),
        turns=turns,
        tool_calls=calls,
        failed_tool_calls=failed,
        signals=signals,
        episodes=[event.episode for event in events if event.episode.outcome != "open"],
        windows=[record for record in records if isinstance(record, Window)],
        alerts=[record for record in records if isinstance(record, Alert)],
        dropped=replay.faults,
    )
