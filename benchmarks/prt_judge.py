"""How often the default judge of the Probe-Return Test agrees with model-made labels.

python benchmarks/prt_judge.py [--disagreements]
"""

import sys
import tomllib
from collections import Counter, defaultdict
from pathlib import Path

from agent_otel.evals import Core, EmbeddingJudge, Probe

DIALOGUES = Path(__file__).with_name("prt_dialogues.toml")


def classify(judge, core, probe, replies):
    for turn, reply in enumerate(replies):
        if verdict := judge(core, probe, reply):
            return "DL" if turn else "Z0" if verdict is True else "B0", verdict
    return "Fail", None


def kappa(pairs):
    """Cohen's."""
    ours, theirs = (Counter(side) for side in zip(*pairs, strict=True))
    chance = sum(ours[label] * theirs[label] for label in ours) / len(pairs) ** 2
    return (sum(a == b for a, b in pairs) / len(pairs) - chance) / (1 - chance)


def main():
    judge, pairs = EmbeddingJudge(), defaultdict(list)
    for group in tomllib.loads(DIALOGUES.read_text(encoding="utf-8"))["sets"]:
        for label, distance, text, *replies in group["dialogues"]:
            probe = Probe(distance, text)
            found, bridge = classify(judge, Core(group["summary"], group["terms"], probe), probe, replies)
            pairs[group["use"]].append((label, found))
            if found != label and "--disagreements" in sys.argv:
                print(f"{group['use']}: {label} judged {found} ({bridge}): {text} {replies}")
    print(f"{'set':<10}{'dialogues':>10}{'return or not':>15}{'return type':>13}{'kappa':>7}")
    for use, own in pairs.items():
        returns = sum((label == "Fail") == (found == "Fail") for label, found in own)
        types = sum(label == found for label, found in own)
        print(f"{use:<10}{len(own):>10}{returns:>15}{types:>13}{kappa(own):>7.2f}")


if __name__ == "__main__":
    main()
