"""Chooses the official exporters by the standard OTEL_* variables."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import urlsplit

from opentelemetry.sdk.metrics.export import MetricExporter, MetricExportResult, MetricsData
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

Signal = Literal["traces", "metrics", "logs"]
_Exporter = TypeVar("_Exporter")

_PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}
_CLASSES: dict[Signal, tuple[str, str]] = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
}


def exporter_factories(signal: Signal) -> list[Callable[[], Any]]:
    """One for each name in OTEL_<SIGNAL>_EXPORTER, by default `otlp`. Raises, naming the variable."""
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    names = [name.strip().lower() for name in (os.environ.get(variable, "").strip() or "otlp").split(",")]
    factories = []
    for name in dict.fromkeys(names):
        if name == "otlp":
            factories.append(_otlp(signal))
        elif name not in ("none", ""):
            installed = entry_points(group=f"opentelemetry_{signal}_exporter")
            if name not in installed.names:
                choices = ", ".join(sorted({"none", *installed.names}))
                raise ValueError(f"{variable} names {name!r}, which is not installed; choose from {choices}")
            factories.append(installed[name].load())
    return factories


def has_endpoint(signal: Signal | None = None) -> bool:
    """Whether the user has said where OTLP goes: for this signal, or for any."""
    return any(_otlp_variable(each, "ENDPOINT")[1] for each in ([signal] if signal else _CLASSES))


def _otlp_variable(signal: Signal, suffix: str) -> tuple[str, str]:
    for variable in (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}"):
        if value := os.environ.get(variable, "").strip():
            return variable, value
    return "", ""


def _otlp(signal: Signal) -> Callable[[], Any]:
    variable, protocol = _otlp_variable(signal, "PROTOCOL")
    transport = _PROTOCOLS.get(protocol.lower() or "http/protobuf")
    if transport is None:
        raise ValueError(f"{variable} must be http/protobuf or grpc, not {protocol!r}")
    variable, endpoint = _otlp_variable(signal, "ENDPOINT")
    if endpoint and transport == "http" and not _is_http_url(endpoint):
        raise ValueError(f"{variable} must be an http:// or https:// URL, such as http://localhost:4318")
    module, name = _CLASSES[signal]
    package = f"opentelemetry.exporter.otlp.proto.{transport}"
    if find_spec(f"{package}.{module}") is None:  # the log exporter was private before 1.46
        module = f"_{module}"
    return partial(getattr(import_module(f"{package}.{module}"), name))


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


class _PerProcess(Generic[_Exporter]):
    """A forked child must not share its parent's connection. It builds its own on first use."""

    def __init__(self, factory: Callable[[], _Exporter], first: _Exporter) -> None:
        self._factory = factory
        self._by_process = {os.getpid(): first}

    def get(self) -> _Exporter:
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = self._factory()
        return self._by_process[os.getpid()]

    def existing(self) -> _Exporter | None:
        return self._by_process.get(os.getpid())


class ForkSafeSpanExporter(SpanExporter):
    def __init__(self, factory: Callable[[], SpanExporter]) -> None:
        self._exporters = _PerProcess(factory, factory())

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporters.get().export(spans)

    def shutdown(self) -> None:
        if exporter := self._exporters.existing():
            exporter.shutdown()


class ForkSafeMetricExporter(MetricExporter):
    """Falls silent in a forked child, where the SDK restarts its reader with the parent's totals."""

    def __init__(self, exporters: _PerProcess[MetricExporter], model: MetricExporter) -> None:
        super().__init__(model._preferred_temporality, model._preferred_aggregation)
        self._exporters, self._model = exporters, model
        self._pid = os.getpid()

    @classmethod
    def around(cls, factory: Callable[[], MetricExporter], first: MetricExporter) -> "ForkSafeMetricExporter":
        return cls(_PerProcess(factory, first), first)

    def for_this_process(self) -> "ForkSafeMetricExporter":
        return ForkSafeMetricExporter(self._exporters, self._model)

    def export(
        self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any
    ) -> MetricExportResult:
        if os.getpid() != self._pid:
            return MetricExportResult.SUCCESS
        return self._exporters.get().export(metrics_data, timeout_millis, **kwargs)

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        if os.getpid() == self._pid and (exporter := self._exporters.existing()):
            exporter.shutdown(timeout_millis)
