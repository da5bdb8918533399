"""How often the replay suite fails a steady agent, and how often it catches a worn one.

    python benchmarks/replay_gate.py

The agent is scripted and random. No task has a check, so only the stability index can fail it.
"""

import random
from functools import partial
from itertools import count

import agent_otel
from agent_otel import evals

RUNS = 50
TOPICS = ["owls", "tides", "jazz", "maps", "salt", "glass", "rivers", "clocks", "bread", "kites"]
SENTENCES = [
    "Here is what I found about {}.",
    "There are several good pages on {}.",
    "The first result looks the most useful.",
    "Shall I look any further?",
    "Most sources agree on the basics of {}.",
]


@agent_otel.tool
def search(query: str) -> list[str]:
    return [query]


@agent_otel.tool
def read(page: str) -> str:
    return page


class Agent:
    """Once worn, it guesses at half of its answers without searching."""

    def __init__(self, seeds: count, wears: bool) -> None:
        self.rng, self.wears, self.aged = random.Random(next(seeds)), wears, False

    @agent_otel.turn(agent="librarian")
    def __call__(self, topic: str) -> str:
        if not (self.wears and self.aged and self.rng.random() < 0.5):
            pages = search(topic)
            if self.rng.random() < 0.4:
                read(pages[0])
        return " ".join(self.rng.sample(SENTENCES, self.rng.randint(1, 3))).replace("{}", topic)


def main() -> None:
    tasks = [evals.Task([topic, f"more on {topic}"]) for topic in TOPICS]
    print(f"{'turns an age':>12}{'steady failed':>15}{'worn failed':>13}   of {RUNS} runs")
    for repetitions in (3, 15):
        suite = evals.Replay(tasks, lambda agent: setattr(agent, "aged", True), repetitions=repetitions)
        steady, worn = (
            sum(not evals.run(suite, factory, export=False).passed for _ in range(RUNS))
            for factory in (partial(Agent, count(), wears) for wears in (False, True))
        )
        print(f"{2 * len(tasks) * repetitions:>12}{steady:>15}{worn:>13}", flush=True)


if __name__ == "__main__":
    main()
