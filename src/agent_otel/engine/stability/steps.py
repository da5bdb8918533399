"""What the index keeps of a turn: names, counts and hashes, and no content once it is sealed."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from agent_otel.engine.content import clean_name, digest
from agent_otel.engine.failures import RETURNED_ERROR
from agent_otel.engine.stability.settings import Embedder
from agent_otel.engine.stability.words import word_bits
from agent_otel.engine.turns import NO_ARGUMENTS, Place, Turn

REPLY_BITS = 2048
ARGUMENT_BITS = 1024
MAX_REPLY_TEXT = 1_000
MAX_ARGUMENT_TEXT = 400
MAX_CALLS = 16
MAX_NUMBERS = 4
MAX_SEQUENCES = 20_000
SUPERMAJORITY = 2 / 3
START = "the start"


@dataclass(slots=True)
class Step:
    conversation: int
    position: int
    agent: str
    task: str = ""
    move: str | None = None
    """What kind of step this was, after what kind. None for an outcome that was reported late."""
    tools: Sequence[str] = ()
    previous_tool: str = START
    repeats: bool = False
    """Its first call has the same tool and arguments as the call before."""
    failures: Sequence[tuple[int, bool] | None] = ()
    """For each call that failed, the kind of failure and whether it was raised."""
    raised: int | None = None
    length: int | None = None
    numbers: Sequence[tuple[str, float]] = ()
    """The order of magnitude of each numeric argument, under its tool and a hash of its name."""
    handoff: str | None = None
    handoff_failed: bool | None = None
    confidence: float | None = None
    outcome: bool | None = None
    split: bool | None = None
    overridden: bool | None = None
    violated: bool | None = None
    words: bytes | None = None
    arguments: Sequence[tuple[str, bytes]] = ()
    meaning: bytes | None = None
    """A unit vector of 16-bit floats."""
    unsealed_reply: str | None = None
    unsealed_arguments: Sequence[tuple[str, str]] = ()

    def to_dict(self) -> dict[str, Any]:
        data = {name: value for name, default in _STORED if (value := getattr(self, name)) != default}
        data.update({name: data[name].hex() for name in ("words", "meaning") if name in data})
        if self.arguments:
            data["arguments"] = [(tool, bits.hex()) for tool, bits in self.arguments]
        return data

    @classmethod
    def from_dict(cls, data: dict[str, Any], *, keep_meaning: bool) -> "Step":
        step = cls(**data)
        step.words = bytes.fromhex(data["words"]) if "words" in data else None
        step.meaning = bytes.fromhex(data["meaning"]) if keep_meaning and "meaning" in data else None
        step.arguments = [(tool, bytes.fromhex(bits)) for tool, bits in data.get("arguments", ())]
        return step


_STORED = [(spec.name, spec.default) for spec in fields(Step) if not spec.name.startswith("unsealed")]


class _Trail(NamedTuple):
    """What the next turn of a sequence is read against."""

    next_position: int = 0
    kind: str = START
    tool: str = START
    arguments: int | None = None
    handoff_to: str | None = None


_NO_TRAIL, _LOST_TRAIL = _Trail(), _Trail(tool="")
_MOVES = {
    before: [f"{kind} after {before}" for kind in ("an answer", "one call", "several calls")]
    for before in (START, "an answer", "calls")
}


class StepReader:
    def __init__(self) -> None:
        self._trails: OrderedDict[str, _Trail] = OrderedDict()

    def read(self, turn: Turn, place: Place) -> Step | None:
        """None for a turn that shows nothing of how the agent behaves."""
        calls, reply = turn.calls, turn.reply
        if (turn.interrupted or turn.flags is not None) and not (calls or reply or turn.error):
            return None
        trail = self._trails.pop(place.sequence, _NO_TRAIL)
        kind = min(len(calls), 2)
        step = _bare_step(turn, place)
        if trail.next_position == place.position:
            step.move = _MOVES[trail.kind][kind]
        else:  # the turn before was dropped or forgotten, which must not pass for a change
            step.move, trail = "", _LOST_TRAIL
        tool, arguments = trail.tool, trail.arguments
        if calls:
            step.previous_tool = tool
            tool, arguments = calls[-1].name, _read_calls(turn, step, trail)
        if reply is not None:
            step.length, step.unsealed_reply = reply.length, reply.text[:MAX_REPLY_TEXT]
        if turn.error is not None:
            step.raised = digest(turn.error)
        if (
            turn.handoff_to
            or turn.caller
            or trail.handoff_to
            or place.previous_agent not in (None, turn.agent)
        ):
            _read_handoff(turn, place, step, trail)
        if turn.votes and (total := sum(turn.votes)) > 1:
            step.split = max(turn.votes) < SUPERMAJORITY * total - 1e-9
        step.overridden = turn.overridden
        if turn.violations is not None:
            step.violated = bool(turn.violations)
        self._trails[place.sequence] = _Trail(
            place.position + 1, "calls" if calls else "an answer", tool, arguments, turn.handoff_to
        )
        if len(self._trails) > MAX_SEQUENCES:
            self._trails.popitem(last=False)
        return step


def late_outcome(turn: Turn, place: Place, outcome: bool) -> Step | None:
    """None unless the turn stated a confidence and had no outcome yet."""
    if turn.confidence is None or turn.outcome is not None:
        return None
    return _bare_step(turn._replace(outcome=outcome), place)


def _bare_step(turn: Turn, place: Place) -> Step:
    step = Step(digest(turn.conversation or place.sequence), place.position, turn.agent)
    if turn.task_type:
        step.task = clean_name(turn.task_type)
    if turn.confidence is not None and turn.outcome is not None and 0 <= turn.confidence <= 1:
        step.confidence, step.outcome = turn.confidence, turn.outcome
    return step


def _read_calls(turn: Turn, step: Step, trail: _Trail) -> int | None:
    """Returns a digest of the last arguments that were seen."""
    tools, texts, numbers = [], [], list[tuple[str, float]]()
    failures: list[tuple[int, bool] | None] = []
    calls = turn.calls
    # An even sample of a long tool loop, so that its end counts as much as its start.
    for call in calls if len(calls) <= MAX_CALLS else calls[:: math.ceil(len(calls) / MAX_CALLS)]:
        tools.append(call.name)
        failures.append(None if call.error is None else (call.failure or 0, call.error != RETURNED_ERROR))
        if call.arguments is not NO_ARGUMENTS:
            texts.append((call.name, repr(call.arguments)[:MAX_ARGUMENT_TEXT]))
            for name, value in call.arguments.items():
                if (type(value) is int or type(value) is float) and len(numbers) < MAX_NUMBERS:
                    numbers.append((f"{call.name}\n{digest(name):x}", _magnitude(value)))
    step.tools, step.failures, step.unsealed_arguments, step.numbers = tools, failures, texts, numbers
    if not texts:
        return None
    step.repeats = not calls[0].polling and hash(texts[0]) == trail.arguments
    return hash(texts[-1])


def _magnitude(value: float) -> float:
    """Rounded to a factor of two, so that the value itself is not kept."""
    size = min(round(math.log2(1 + min(abs(value), 2**32))), 32) if value == value else 0
    return -size if value < 0 else size


def _read_handoff(turn: Turn, place: Place, step: Step, trail: _Trail) -> None:
    giver = place.previous_agent if place.previous_agent not in (None, turn.agent) else turn.caller
    if turn.handoff_to:
        step.handoff = f"{turn.agent} to {turn.handoff_to}"
    elif giver:
        step.handoff = f"{giver} to {turn.agent}"
    if giver or trail.handoff_to:
        astray = trail.handoff_to not in (None, turn.agent)
        step.handoff_failed = astray or turn.error is not None or turn.outcome is False


def seal(steps: Sequence[Step], embedder: Embedder | None, *, embed: bool = True) -> None:
    """Turns the steps' text into hashes and vectors, and forgets it.

    With `embed` off, text that still awaits the embedder is kept for a later call.
    """
    if replies := [step for step in steps if step.unsealed_reply is not None]:
        texts = [step.unsealed_reply or "" for step in replies]
        for step, bits in zip(replies, word_bits(texts, REPLY_BITS), strict=True):
            step.words = bits
            if embed or embedder is None:
                step.unsealed_reply = None
        if embed and embedder is not None:
            for step, vector in zip(replies, unit_vectors(embedder, texts), strict=True):
                step.meaning = vector.astype("<f2").tobytes() or None
    if callers := [step for step in steps if step.unsealed_arguments]:
        texts = [text for step in callers for _, text in step.unsealed_arguments]
        hashed = iter(word_bits(texts, ARGUMENT_BITS))
        for step in callers:
            step.arguments = [(tool, next(hashed)) for tool, _ in step.unsealed_arguments]
            step.unsealed_arguments = ()


def unit_vectors(embedder: Embedder, texts: Sequence[str]) -> Any:
    vectors = np.asarray(embedder(texts), np.float32)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
        raise ValueError(
            f"embedder must return one vector of finite numbers for each text, "
            f"but gave shape {vectors.shape} for {len(texts)} texts"
        )
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
