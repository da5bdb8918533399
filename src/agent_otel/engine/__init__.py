"""Turns in, verdicts and events out. No OpenTelemetry, no I/O and no clock of its own."""
