"""The Agent Stability Index: dimensions, baselines, windows and alerts."""
