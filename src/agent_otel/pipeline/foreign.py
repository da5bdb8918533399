"""Reads turns from spans that our own wrappers did not make."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import NonRecordingSpan, set_span_in_context

from agent_otel.engine.calls import tool_call
from agent_otel.engine.content import clean_name
from agent_otel.engine.failures import RETURNED_ERROR
from agent_otel.engine.turns import Flags, Turn
from agent_otel.pipeline.recorder import LiveRecorder
from agent_otel.tracing import attributes


class ForeignSpans:
    def __init__(self, recorder: LiveRecorder) -> None:
        self._recorder = recorder

    def started(self, span: ReadableSpan, parent_context: Context | None) -> None:
        """A turn made by hand says all that it has to say when it ends."""

    def ended(self, span: ReadableSpan) -> None:
        written = span.attributes
        if not written or attributes.INDEX not in written or span.context is None:
            return
        recorder = self._recorder
        if type(written[attributes.INDEX]) is not int:
            recorder.dropped("invalid_span", f"a span is ignored, as its {attributes.INDEX} is not an int.")
            return
        turn = _turn(written, recorder.service_name, span)
        lane = str(written.get(attributes.SEQUENCE, ""))
        key = turn.conversation or (("sequence", lane) if lane else ("trace", span.context.trace_id))
        if conversation := recorder.begin(key, turn.conversation, None):
            context = set_span_in_context(NonRecordingSpan(span.context), Context())
            recorder.finish(turn, conversation, lane, context, lambda _: None)


def _turn(written: Mapping[str, Any], default_agent: str, span: ReadableSpan) -> Turn:
    names, errors = _names(written.get(attributes.TOOL_NAMES)), written.get(attributes.TOOL_ERRORS)
    failed = errors if type(errors) is int else 0
    conversation, evidence = written.get(attributes.CONVERSATION), written.get(attributes.EVIDENCE)
    return Turn(
        agent=clean_name(str(written.get(attributes.AGENT) or default_agent)),
        conversation=None if conversation is None else str(conversation),
        calls=tuple(
            tool_call(name, error=RETURNED_ERROR if n < failed else None) for n, name in enumerate(names)
        ),
        flags=Flags(
            written.get(attributes.INSTABILITY) is True,
            written.get(attributes.RECOVERED) is True,
            _names(written.get(attributes.SIGNALS)),
            clean_name(evidence) if isinstance(evidence, str) else None,
        ),
        turn_index=written[attributes.INDEX],
        ended=span.end_time and span.end_time / 1e9,
    )


def _names(value: object) -> tuple[str, ...]:
    return tuple(clean_name(str(name)) for name in value) if isinstance(value, (list, tuple)) else ()
