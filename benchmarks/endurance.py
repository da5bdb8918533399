"""Memory over a long run, and the time to exit when the collector is in trouble. Linux only.

python benchmarks/endurance.py [soak] [conversation] [exit]
"""

import gc
import os
import socket
import subprocess
import sys
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "overhead"))
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import workload

import agent_otel

from support.receiver import Receiver

TEXTS = workload.texts(1009)


@agent_otel.tool
def update_order(order_id, status):
    if order_id % 11 == 0:
        raise TimeoutError
    return {"order_id": order_id, "status": status}


@agent_otel.turn(agent="support")
def respond(number, with_calls=True):
    if with_calls:
        for offset in range(2):
            with suppress(TimeoutError):
                update_order(2 * number + offset, "sent")
    return TEXTS[number % len(TEXTS)]


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def soak():
    """A million turns over 200,000 conversations that never end, on default settings"""
    workload.ours()
    for number in range(1_000_000):
        with agent_otel.conversation(number // 5):
            respond(number)
        if (number + 1) % 5_000 == 0:
            agent_otel.flush()  # a loop that never waits would starve the scoring thread
        if (number + 1) % 100_000 == 0:
            print(f"  {number + 1:>9,} turns  {resident_megabytes():5.0f} MB resident", flush=True)


def conversation():
    """Memory per live conversation with every history full"""
    workload.ours()

    def traced_after(conversations):
        for name in conversations:
            with agent_otel.conversation(f"conversation-{name:024}"):
                for step in range(30):
                    respond(name * 30 + step, with_calls=step < 20)
                respond(name * 11)  # ends in an open episode
        agent_otel.flush()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    before = traced_after(range(300))  # the index reaches its own caps here
    print(f"  {(traced_after(range(300, 1300)) - before) / 1000 / 1000:.1f} KB")
    tracemalloc.stop()


AGENT = """
import time, agent_otel
agent_otel.configure()
started = time.perf_counter()
for _ in range(2000):
    with agent_otel.turn(conversation="c"):
        time.sleep(0.001)
print((time.perf_counter() - started) / 2000 * 1000, time.time())
"""


def exit_():
    """2,000 turns of 1 ms each, and then exit"""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for trouble in ("healthy", "refuses", "hangs", "429", "503"):
            with Receiver() as receiver:
                receiver.status = int(trouble) if trouble.isdigit() else 200
                if trouble == "hangs":
                    receiver.answering.clear()
                port = unused.getsockname()[1] if trouble == "refuses" else receiver.port
                env = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}
                done = subprocess.run([sys.executable, "-c", AGENT], env=env, capture_output=True, check=True)
                per_turn, finished = map(float, done.stdout.split())
                print(f"  {trouble:8} {per_turn:.2f} ms a turn, exit after {time.time() - finished:.1f} s")


MEASURES = {"conversation": conversation, "exit": exit_, "soak": soak}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(MEASURES):
        sys.exit(__doc__)
    for chosen in sys.argv[1:] or MEASURES:
        print(MEASURES[chosen].__doc__, flush=True)
        MEASURES[chosen]()
