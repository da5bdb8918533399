"""What `analyze` found."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from agent_otel.engine.events import Episode
from agent_otel.engine.stability.results import Alert, Window


@dataclass(frozen=True, kw_only=True)
class Report:
    conversations: int
    turns: int
    tool_calls: int
    failed_tool_calls: int
    signals: Counter[str]
    """The number of turns with each signal."""
    episodes: list[Episode]
    windows: list[Window]
    alerts: list[Alert]
    dropped: Counter[str] = field(default_factory=Counter)
    """How often a custom detector or recovery sign raised."""

    @property
    def rtds(self) -> list[int]:
        return [episode.rtd for episode in self.episodes if episode.rtd is not None]

    @property
    def recovery_rate(self) -> float | None:
        """None if there was no episode."""
        return len(self.rtds) / len(self.episodes) if self.episodes else None

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `agent-otel analyze --json` prints it."""
        return {
            "conversations": self.conversations,
            "turns": self.turns,
            "tool_calls": self.tool_calls,
            "failed_tool_calls": self.failed_tool_calls,
            "signals": dict(self.signals.most_common()),
            "recovery_rate": self.recovery_rate,
            "episodes": [_episode(episode) for episode in self.episodes],
            "windows": [window.to_dict() for window in self.windows],
            "alerts": [alert.to_dict() for alert in self.alerts],
            "dropped": dict(self.dropped),
        }


def _episode(episode: Episode) -> dict[str, Any]:
    return {
        "conversation": episode.conversation,
        "agent": episode.agent,
        "onset": episode.onset,
        "rtd": episode.rtd,
        "signals": list(episode.signals),
        "evidence": episode.evidence,
        "tools": list(episode.tools),
        "relapse": episode.relapse,
        "attempts": episode.attempts,
        "seconds": episode.seconds,
    }
