"""`configure`, `flush` and `shutdown`."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics.export import MetricReader

from agent_otel.engine.checks import check_name
from agent_otel.pipeline import providers
from agent_otel.pipeline.at_exit import AtExit
from agent_otel.pipeline.faults import log_fault
from agent_otel.pipeline.flushing import Flusher
from agent_otel.pipeline.options import Options, sdk_is_disabled, settle
from agent_otel.pipeline.processor import StabilityProcessor, active_processor, check_providers
from agent_otel.pipeline.recorder import LiveRecorder
from agent_otel.pipeline.sampler import warn_if_sampling
from agent_otel.tracing.runtime import Recorder, process, warn_once

EXIT_SECONDS = 3.0


class Installation:
    """What one `configure` set up."""

    def __init__(
        self,
        service_name: str | None,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        options: Options,
        further_readers: Sequence[MetricReader] = (),
    ) -> None:
        self.arguments = service_name, tracer_provider, meter_provider, options
        joined_tracing = tracer_provider or _global(trace.get_tracer_provider())
        self._joined_metrics = meter_provider or _global(metrics.get_meter_provider())
        resource = providers.build_resource(service_name, getattr(joined_tracing, "resource", None))
        self._own_tracing = self._own_metrics = None
        try:
            if self._joined_metrics is None:
                self._own_metrics = providers.MeterProviders(resource, further_readers)
            if joined_tracing is None:
                self._own_tracing = providers.build_tracer_provider(resource)
            self._tracing: Any = joined_tracing or self._own_tracing
            self.processor = StabilityProcessor(self._metrics(), tracer_provider=self._tracing, **options)
        except BaseException:
            for stop in self._own_shutdowns():
                stop()
            raise
        self._watched = [self._tracing]
        self.flusher = Flusher()
        if service_name is not None:
            self.processor._recorder.rename_service(service_name)
        if self._own_metrics is not None:
            self.processor._fresh_meter_provider = self._own_metrics.rebuild
        self._attach(self._tracing)
        if self._own_tracing is not None:
            self._own_tracing.lend()
            self.processor._recorder.chores.append(self._join_late_provider)

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        settled = self.processor.force_flush(int(timeout * 500))
        return self.flusher.flush((self._tracing, self._metrics()), deadline) and settled

    def shutdown(self, timeout: float) -> bool:
        """Joined providers are flushed and left running."""
        deadline = time.monotonic() + timeout
        self.processor._close(timeout / 2)
        if self._own_tracing is not None:
            self._own_tracing.take_back()
        for provider in self._watched:
            self._detach(provider)
        steps = [
            (self._tracing, "shutdown" if self._own_tracing else "force_flush"),
            (self._metrics(), "shutdown" if self._own_metrics else "force_flush"),
        ]
        return self.flusher.finish(steps, deadline)

    def _metrics(self) -> Any:
        return self._own_metrics.current if self._own_metrics else self._joined_metrics

    def _own_shutdowns(self) -> list[Callable[[], object]]:
        own = self._own_tracing, self._own_metrics and self._own_metrics.current
        return [provider.shutdown for provider in own if provider]

    def _attach(self, provider: Any) -> None:
        if hasattr(provider, "add_span_processor"):
            provider.add_span_processor(self.processor)
            warn_if_sampling(provider)

    def _detach(self, provider: Any) -> None:
        """The SDK has no call for this. Left there, each set-up's processor would slow every later span."""
        holder: Any = getattr(provider, "_active_span_processor", None)
        if isinstance(getattr(holder, "_span_processors", None), tuple) and hasattr(holder, "_lock"):
            with holder._lock:  # or a processor that the application is adding could be lost
                others = [each for each in holder._span_processors if each is not self.processor]
                holder._span_processors = tuple(others)

    def _join_late_provider(self) -> None:
        provider = _global(trace.get_tracer_provider())
        if provider is not None and provider not in self._watched:
            self._watched.append(provider)
            self._attach(provider)


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.installation: Installation | None = None
        self.adopted: StabilityProcessor | None = None
        self.flusher: Flusher | None = None
        """For the providers of a processor that `configure` did not make."""


_state = _State()


def configure(
    service_name: str | None = None,
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
    **options: Unpack[Options],
) -> None:
    """Starts measuring. A second call changes nothing, unless it passes other providers.

    It joins the providers that it is given, else the global ones. Those that are missing it builds,
    with OTLP exporters set by the standard OTEL_* variables. A wrong setting raises.

    Args:
        service_name: Defaults to OTEL_SERVICE_NAME.
        options: `baseline`, `detectors`, `episodes`, `stability`, `state_dir`, `control_flow`, `strict`.
    """
    install(service_name, tracer_provider, meter_provider, options)


def install(
    service_name: str | None,
    tracer_provider: trace.TracerProvider | None,
    meter_provider: metrics.MeterProvider | None,
    options: Options,
    further_readers: Sequence[MetricReader] = (),
) -> None:
    if service_name is not None:
        check_name("service_name", service_name)
    check_providers(tracer_provider, meter_provider)
    if (detectors := settle(options).detectors) is not None and options.get("detectors") is not None:
        options["detectors"] = detectors  # it may have been an iterator
    if sdk_is_disabled():
        process.adopt = None
        return
    with _state.lock:
        if _keeps_earlier_set_up((service_name, tracer_provider, meter_provider, options)):
            return
        _stop(10.0)
        _state.installation = Installation(
            service_name, tracer_provider, meter_provider, options, further_readers
        )
        _exit.arm()


def _keeps_earlier_set_up(arguments: tuple[Any, ...]) -> bool:
    if process.recorder is None or _state.adopted is not None:
        return False
    earlier = _state.installation.arguments if _state.installation else (None, None, None, {})
    if any(arguments[1:3]) and arguments[1:3] != earlier[1:3]:
        return False
    if arguments != earlier and any(arguments):
        warn_once(
            "it is already set up, so configure() changes nothing. Call shutdown() first to start again."
        )
    return True


def flush(timeout: float = 10.0) -> bool:
    """Exports everything so far, and keeps episodes open. Returns False if time ran out first.

    True does not mean that the backend accepted the data; the exporters log a refusal.
    """
    if (installation := _state.installation) is not None:
        return installation.flush(timeout)
    if not isinstance(recorder := process.recorder, LiveRecorder):
        return True
    deadline = time.monotonic() + timeout
    settled = recorder.flush(timeout / 2)
    return _flush_providers_of(active_processor(), deadline) and settled


def shutdown(timeout: float = 10.0) -> bool:
    """Closes open episodes as `unknown`, exports what is left and stops. It also runs at exit."""
    deadline, processor = time.monotonic() + timeout, None if _state.installation else active_processor()
    done = _stop(timeout)
    flushed = _flush_providers_of(processor, deadline)
    flusher, _state.flusher = _state.flusher, None
    if flusher is not None:
        flusher.stop()
    return flushed and done


def _stop(timeout: float) -> bool:
    with _state.lock:
        installation, _state.installation, _state.adopted = _state.installation, None, None
        recorder, process.recorder, process.adopt, process.on_replaced = process.recorder, None, None, None
    done = installation is None or installation.shutdown(timeout)
    if isinstance(recorder, LiveRecorder):
        recorder.close(timeout / 2)
    return done


def _flush_providers_of(processor: StabilityProcessor | None, deadline: float) -> bool:
    if processor is None:
        return True
    tracing, metering = processor._providers
    # A stand-in passes everything on to the global provider, which may have been set since.
    both = _global(tracing) or trace.get_tracer_provider(), _global(metering) or metrics.get_meter_provider()
    try:
        _state.flusher = _state.flusher or Flusher()
    except RuntimeError:  # no thread starts at exit, when the providers flush themselves
        return False
    return _state.flusher.flush(both, deadline)


def configured_metrics() -> tuple[metrics.MeterProvider | None, bool]:
    """The meter provider in use, if there is one, and whether `configure` built it."""
    if (installation := _state.installation) is not None:
        return installation._metrics(), installation._own_metrics is not None
    return _global(metrics.get_meter_provider()), False


def adopt() -> Recorder | None:
    """Joins the global providers of an application that decorates but never calls `configure`."""
    with _state.lock:
        if process.adopt is not None:
            process.adopt = None
            try:
                _state.adopted = StabilityProcessor()
                process.on_replaced = _retire_adopted
                _exit.arm()
            except Exception as error:  # a wrong variable, met at run time
                warn_once(f"it is off, because {error}")
        return process.recorder


def _retire_adopted() -> None:
    adopted, _state.adopted, process.on_replaced = _state.adopted, None, None
    if adopted is not None:
        adopted.shutdown()


def _global(provider: Any) -> Any:
    """None for the API's stand-ins, which record nothing."""
    stand_in = type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))
    return None if stand_in else provider


def _at_exit() -> None:
    try:
        _stop(EXIT_SECONDS)
    except Exception:
        log_fault("a fault at exit")


def _at_child_exit() -> None:
    recorder = process.recorder
    # The application's meter provider holds the parent's totals, which an idle child should not send.
    if not isinstance(recorder, LiveRecorder) or not (recorder.ledger.has_turns() or configured_metrics()[1]):
        return
    # `multiprocessing` waits for the child's other threads only after this, and they may still take turns.
    busy = any(
        not thread.daemon for thread in threading.enumerate() if thread is not threading.current_thread()
    )
    try:
        (flush if busy else shutdown)(EXIT_SECONDS)
    except Exception:
        log_fault("a fault at exit")


_exit = AtExit(_at_exit, _at_child_exit)


def _after_fork() -> None:
    _state.lock, _state.flusher = threading.RLock(), None
    if _state.installation is not None:
        _state.installation.flusher = Flusher()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
