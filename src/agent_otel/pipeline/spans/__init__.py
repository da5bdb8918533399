"""Assembles turns from spans, live and from files.

`dialects` reduces each span to a bounded `Fact`, `lineage` places it among its ancestors, and
`assembler` groups the facts into turns.
"""
