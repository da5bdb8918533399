"""Decorators and context managers, and the spans that they emit."""
