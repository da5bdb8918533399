"""Measure how LLM agents wobble, recover and drift, with OpenTelemetry."""
