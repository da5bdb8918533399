"""What turns and tool calls share: a span, a stopwatch and the text of a stream."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from zlib import crc32

from opentelemetry.context import Context, get_current
from opentelemetry.trace import INVALID_SPAN, Span, set_span_in_context

from agent_otel.engine.content import digest
from agent_otel.engine.replies import MAX_REPLY_TEXT
from agent_otel.tracing.lanes import release_lanes
from agent_otel.tracing.runtime import Recorder
from agent_otel.tracing.scopes import ENDED, SCOPE_KEY, Scope, scope_in

# Knowing the key saves a second copy of the context for every span.
(_SPAN_KEY,) = set_span_in_context(INVALID_SPAN, Context())


class Stream:
    """The start, length and checksum of the text that a generator yields."""

    __slots__ = ("checksum", "length", "start")

    def __init__(self) -> None:
        self.start = ""
        self.length = self.checksum = 0

    def add(self, text: str) -> None:
        if self.length < MAX_REPLY_TEXT:
            self.start += text[: MAX_REPLY_TEXT - self.length]
        self.length += len(text)
        # A running checksum does not depend on where the chunks break.
        data = text.encode("utf-8", "surrogatepass") if len(text) < 48_000 else b"%d" % digest(text)
        self.checksum = crc32(data, self.checksum)


class TracedScope(Scope):
    __slots__ = ("_suspended_at", "recorder", "span", "started", "stream")

    span: Span
    started: float

    def __init__(self, recorder: Recorder, parent: Scope | None) -> None:
        Scope.__init__(self, parent)
        self.recorder = recorder
        self.stream: Stream | None = None
        self._suspended_at: float | None = None

    def suspend(self, item: object) -> None:
        if type(item) is str:
            self.stream = self.stream or Stream()
            self.stream.add(item)
        self._suspended_at = self.recorder.clock()

    def resume(self) -> None:
        if self._suspended_at is not None:
            self.excluded += self.recorder.clock() - self._suspended_at
            self._suspended_at = None

    def _start(self, name: str, attributes: Mapping[str, str], context: Context) -> None:
        try:
            self.span = self.recorder.tracer.start_span(name, context, attributes=attributes)
        except Exception:  # somebody's sampler or span processor; the metrics need no span
            self.recorder.user_fault("span_error")
            self.span = INVALID_SPAN
            self.context = Context({**context, SCOPE_KEY: self})
        else:
            self.context = Context({**context, SCOPE_KEY: self, _SPAN_KEY: self.span})
        self.started = self.recorder.clock()

    def _stop(self) -> tuple[float, float]:
        """Returns the time, and the seconds that were this scope's own."""
        self.open = False
        ended = self.recorder.clock()
        if self.lanes:
            release_lanes(self)
        if (outer := timed(self.parent)) is not None:
            outer.excluded += ended - self.started
        return ended, max(0.0, ended - self.started - self.excluded)

    def _end_span(self) -> None:
        self.context = ENDED
        try:
            self.span.end()
        except Exception:  # before SDK 1.46, another processor's fault arrives here
            self.recorder.user_fault("span_error")


def timed(scope: Scope | None) -> TracedScope | None:
    """The nearest running turn or tool call."""
    while scope is not None and not (scope.open and isinstance(scope, TracedScope)):
        scope = scope.parent
    return scope


@contextmanager
def paused(fallback: TracedScope) -> Iterator[None]:
    """Takes the block's time off the clock of the innermost turn or tool call."""
    context = get_current()
    scope = (timed(scope_in(context)) if fallback.encloses(context) else None) or fallback
    started = scope.recorder.clock()
    try:
        yield
    finally:
        scope.excluded += scope.recorder.clock() - started
