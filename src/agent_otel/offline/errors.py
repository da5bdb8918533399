"""The one error that bad input raises."""

import reprlib

_KINDS = {
    dict: "an object",
    str: "text",
    int: "a number",
    float: "a number",
    bool: "a flag",
    type(None): "null",
}
_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 80, 2


class InputError(ValueError):
    """A source cannot be read. The message says where and why."""


def quoted(value: object) -> str:
    """A user's value, short and without control characters, for a message."""
    return _BRIEF.repr(value)


def kind_of(value: object) -> str:
    """For a value that may be content, since the messages about skipped records go into reports."""
    return _KINDS.get(type(value), f"a {type(value).__name__}")
