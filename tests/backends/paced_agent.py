"""For each number read from standard input, runs that many conversations and prints what it observed.

A conversation is three turns: a tool works, fails, then works again. That is one episode of RTD 1.
"""

import itertools
import json
import sys
import threading
import time
import traceback

import agent_otel

agent_otel.configure()
serials = itertools.count()


@agent_otel.tool
def look_up(key, broken):
    return {"error": "unavailable"} if broken else {"key": key}


@agent_otel.turn(agent="paced")
def step(broken):
    look_up(next(serials), broken)


def is_exporter(frame):
    return frame.f_globals.get("__name__", "").startswith("opentelemetry.exporter.")


def waits_in(work, *arguments):
    """Run `work`, and name the calls on this thread that export, sleep or wait for another thread."""
    waits = set()

    def watch(frame, event, callee):
        if event == "call" and (is_exporter(frame) or frame.f_code is threading.Condition.wait.__code__):
            waits.add(frame.f_code.co_qualname)
        elif event == "c_call" and callee is time.sleep:
            waits.add("sleep")

    sys.setprofile(watch)
    work(*arguments)
    sys.setprofile(None)
    return waits


def exports_in_flight():
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return sum(any(is_exporter(frame) for frame, _ in stack) for stack in stacks)


def take_turn(conversation, broken):
    with agent_otel.conversation(conversation):
        step(broken)


for line in sys.stdin:
    waits = set()
    for _ in range(int(line)):
        conversation = f"c-{next(serials)}"
        for broken in (False, True, False):
            waits |= waits_in(take_turn, conversation, broken)
            time.sleep(0.01)  # the model thinks
    print(json.dumps({"waits": sorted(waits), "exports_in_flight": exports_in_flight()}), flush=True)
