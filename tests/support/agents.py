"""A scripted agent under the real decorators."""

from contextlib import suppress
from itertools import count

import agent_otel

_serials = count()


def call(name="lookup", *, fails=False, result=None, arguments=None, **settings):
    """One tool call. Unless told otherwise it differs from every other, and fails in its own way."""
    serial = next(_serials)
    arguments = {"n": serial} if arguments is None else arguments
    with suppress(ConnectionError), agent_otel.tool(name, arguments=arguments, **settings) as handle:
        if fails:
            raise ConnectionError(fails if isinstance(fails, str) else "x" * (serial % 300))
        handle.set_result("ok" if result is None else result)


def play(script, conversation="c", agent="agent"):
    """One turn per word: `.` is quiet, `a` a good call of tool a, `A` a failed one; `Aa` is both."""
    with agent_otel.conversation(conversation):
        for word in script.split():
            with agent_otel.turn(agent=agent):
                for letter in word.strip("."):
                    call(letter.lower(), fails=letter.isupper())


def outcomes(captured):
    return [(episode.onset, episode.rtd, episode.evidence) for episode in captured.episodes]


def signals(captured):
    return [list(turn.signals) for turn in captured.turns]


def flagged(captured, signal):
    return [number for number, turn in enumerate(captured.turns) if signal in turn.signals]
