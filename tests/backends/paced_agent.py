"""For each number read from standard input, runs that many conversations and prints its turns' times.

A conversation is three turns: a tool works, fails, then works again. That is one episode of RTD 1.
"""

import itertools
import json
import sys
import time

import agent_otel

agent_otel.configure()
serials = itertools.count()


@agent_otel.tool
def look_up(key, broken):
    return {"error": "unavailable"} if broken else {"key": key}


@agent_otel.turn(agent="paced")
def step(broken):
    look_up(next(serials), broken)


for line in sys.stdin:
    seconds = []
    for _ in range(int(line)):
        with agent_otel.conversation(f"c-{next(serials)}"):
            for broken in (False, True, False):
                began = time.perf_counter()
                step(broken)
                seconds.append(time.perf_counter() - began)
                time.sleep(0.01)  # the model thinks
    print(json.dumps(seconds), flush=True)
