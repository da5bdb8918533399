"""Speed, scaling and memory of `analyze`, with every detector and the ASI.

    python benchmarks/analyze.py

Reads ../shared/corpus/sql in place. Times are CPU time, the best of several runs. Exits with 1
if a target is missed.
"""

import argparse
import gzip
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would count as CPU time

import agent_otel

SQL = Path(__file__).resolve().parents[2] / "shared/corpus/sql"
LEAST_TURNS_PER_SECOND, MOST_SLOWDOWN, MOST_GROWTH_MB = 10_000, 13, 20
CONVERSATIONS, TURNS_EACH = 500, 4

PEAK_MEMORY = """
import resource, sys, agent_otel
agent_otel.analyze(sys.argv[1])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""


def timed(source, runs, repeats=1):
    best = float("inf")
    for _ in range(runs):
        started = time.process_time()
        for _ in range(repeats):
            turns = agent_otel.analyze(source).turns
        best = min(best, (time.process_time() - started) / repeats)
    return turns, best


def speed(runs):
    turns, seconds = timed(SQL, runs)
    print(f"speed    {turns:,} turns in {seconds:.2f} s: {turns / seconds:,.0f} turns a second")
    return turns / seconds >= LEAST_TURNS_PER_SECOND


def scaling(folder, runs):
    """Every fifth conversation, once and ten times over."""
    lines = [
        line for file in sorted(SQL.iterdir()) for line in gzip.decompress(file.read_bytes()).splitlines()
    ]
    records, results = [json.loads(line) for line in lines[::5]], []
    for copies in (1, 10):
        log = folder / f"{copies}.jsonl"
        write(
            log, ({**record, "id": f"{record['id']}/{copy}"} for copy in range(copies) for record in records)
        )
        # Both are timed for equally long, or a quiet moment would favour the short one.
        results.append(timed(log, runs, repeats=10 // copies))
    (few, short), (many, long) = results
    print(
        f"scaling  {few:,} turns in {short:.2f} s, {many:,} in {long:.2f} s: {long / short:.1f} times as long"
    )
    return long / short <= MOST_SLOWDOWN


def memory(folder):
    """The same turns, with messages a hundred times as long."""
    peaks = []
    for characters in (1_000, 100_000):
        log = folder / "long.jsonl"
        write(log, (conversation(number, characters) for number in range(CONVERSATIONS)))
        peaks.append(float(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, log])))
        print(f"memory   a log of {log.stat().st_size / 1e6:,.0f} MB: {peaks[-1]:.0f} MB at the peak")
    return peaks[1] - peaks[0] <= MOST_GROWTH_MB


def conversation(number, characters):
    messages = []
    for turn in range(TURNS_EACH):
        text = (f"word{number} line{turn} " * characters)[:characters]
        call = {"id": "c", "function": {"name": "read", "arguments": json.dumps({"page": turn})}}
        messages += [
            {"role": "assistant", "content": text, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": text},
        ]
    return {"id": number, "messages": messages}


def write(path, records):
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as name:
        # First, since on Linux a child's peak starts at the size of its parent.
        met = {"memory": memory(Path(name))}
        if SQL.is_dir():
            met |= {"speed": speed(runs), "scaling": scaling(Path(name), runs)}
        else:
            print(
                "speed and scaling are skipped: they need ../shared/corpus/sql, which is not in the project"
            )
    if missed := [target for target, ok in met.items() if not ok]:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
