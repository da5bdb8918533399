"""The one error that bad input raises."""

import reprlib

_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 80, 2


class InputError(ValueError):
    """A source cannot be read. The message says where and why."""


def quoted(value: object) -> str:
    """A user's value, short and without control characters, for a message."""
    return _BRIEF.repr(value)
