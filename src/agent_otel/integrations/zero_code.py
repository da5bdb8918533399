"""What `opentelemetry-instrument python app.py` loads."""

import os
from typing import Any

from agent_otel.integrations.switches import instrument, uninstrument
from agent_otel.pipeline.lifecycle import configure


class Instrumentor:
    """It has the methods of OpenTelemetry's `BaseInstrumentor`, without depending on its package."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, **providers: Any) -> None:
        configure(
            tracer_provider=providers.get("tracer_provider"), meter_provider=providers.get("meter_provider")
        )
        try:
            instrument(*os.environ.get("AGENT_OTEL_FRAMEWORKS", "").replace(",", " ").split())
        except ValueError as error:
            raise ValueError(f"AGENT_OTEL_FRAMEWORKS: {error}") from None

    def uninstrument(self, **_: Any) -> None:
        uninstrument()
