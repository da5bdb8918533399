"""Span exports: OTLP JSON, Jaeger, Tempo and the SDK's console JSON."""

from agent_otel.offline.readers.spans.formats import holds_spans
from agent_otel.offline.readers.spans.log import SpanLog

__all__ = ["SpanLog", "holds_spans"]
