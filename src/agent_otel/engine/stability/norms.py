"""How far a window lies from the baseline, in spreads of its normal variation.

Two facts about agents shape the statistics. The turns of a conversation resemble one another, so
a conversation of n turns counts as only n / (1 + (n - 1) * correlation) of them. And every
conversation is unusual in its own way, whereas drift moves them all the same way. So a
distribution is judged by how much *different* conversations agree about where they depart from
the baseline: the two-sample U-statistic of Chen and Qin (2010), with conversations as its units.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from agent_otel.engine.stability.cells import Cells
from agent_otel.engine.stability.encodings import Encoding, Matrix
from agent_otel.engine.stability.features import Feature


class Sample(NamedTuple):
    """A feature's rows in one window."""

    values: Sequence[Any]
    cells: list[int]
    conversations: list[int]


@dataclass(slots=True)
class Norm:
    """What a baseline knows of one feature."""

    feature: Feature
    cells: Cells
    counts: list[int]
    """The baseline's rows in each cell."""
    means: Matrix
    """One row for each cell."""
    variance: float
    """Of one row about its cell's mean."""
    correlation: float
    """Between two rows of one conversation."""
    errors: list[float]
    """The variance of each cell's mean, as a share of `variance`."""
    shared_error: float
    """The part of that error which all cells share, since they come from the same conversations."""
    usually_seen: bool
    """The feature's evidence was so common that a window without any is not showing it."""
    _pooled: Matrix = field(init=False)

    def __post_init__(self) -> None:
        contexts = np.array(self.cells.context_of)
        weights = (contexts[:, None] == contexts) * np.array(self.counts, np.float32)
        self._pooled = (weights / weights.sum(axis=1, keepdims=True)) @ self.means

    def distance(self, sample: Sample) -> float:
        """Positions can mislead, as when several workers share a conversation, so a window that
        looks normal either with them or without them is normal."""
        distance = self._distance(sample, self.means)
        if distance > 1 and len(self.cells) > len(self.cells.starts):
            return max(1, min(distance, self._distance(sample, self._pooled)))
        return distance

    def describe(self, sample: Sample) -> str:
        raise NotImplementedError

    def _distance(self, sample: Sample, means: Matrix) -> float:
        raise NotImplementedError

    def _worth(self, rows: int) -> float:
        """How many independent rows a conversation's rows are worth."""
        return rows / (1 + (rows - 1) * self.correlation)

    def _error(self, cells: list[int]) -> float:
        """The variance of the expected mean of a window, as a share of `variance`."""
        own = sum([count * count * self.errors[cell] for cell, count in Counter(cells).items()])
        return self.shared_error + own / len(cells) ** 2


@dataclass(slots=True)
class Rate(Norm):
    """A mean that is bad only when it rises."""

    def _means(self, sample: Sample, means: Matrix) -> tuple[float, float, float]:
        """The expected and the observed mean, and how many independent rows they are worth."""
        weight = {name: self._worth(rows) / rows for name, rows in Counter(sample.conversations).items()}
        expected = means[:, 0].tolist()
        before = now = worth = 0.0
        for value, cell, conversation in zip(*sample, strict=True):
            share = weight[conversation]
            before, now, worth = before + share * expected[cell], now + share * value, worth + share
        return max(before / worth, self.feature.harmless_below), now / worth, worth

    def _distance(self, sample: Sample, means: Matrix) -> float:
        if not any(sample.values):
            return 0
        before, now, worth = self._means(sample, means)
        variance = self.variance
        if type(sample.values[0]) is bool:
            # As in a two-proportion test: a rate that the baseline never saw is not impossible.
            between = (before + now) / 2
            variance = max(variance, between * (1 - between))
        noise = variance * (1 / worth + self._error(sample.cells))
        return (now - before) / math.sqrt(noise + self.feature.floor**2)

    def describe(self, sample: Sample) -> str:
        before = float(self.means[sample.cells].mean())
        return self.feature.wording.format(before=before, now=sum(sample.values) / len(sample.values))


@dataclass(slots=True)
class Distribution(Norm):
    """A mean vector that can drift in any direction."""

    encoding: Encoding
    scale: Matrix
    """Multiplies each column, so that a row's squared distance from its mean is about 1."""
    overlap: float
    """The spread of the product of two rows from unrelated conversations."""
    likeness: float
    """The mean product of two rows of one conversation."""
    likeness_spread: float
    """How much that varies between conversations."""

    def _distance(self, sample: Sample, means: Matrix) -> float:
        residuals = self.encoding.encode(sample.values)
        residuals -= means.take(sample.cells, axis=0)
        sizes = Counter(sample.conversations)
        error = self.variance * self._error(sample.cells)
        distance, spread = self._across(residuals, sample.conversations, sizes, error)
        largest, rows = sizes.most_common(1)[0]
        if rows > 0.6 * len(residuals):
            own = residuals[[conversation == largest for conversation in sample.conversations]]
            within, within_spread = self._within(own, error)
            if within_spread < spread:
                return within
        return distance

    def _across(
        self, residuals: Matrix, conversations: list[int], sizes: Counter[int], error: float
    ) -> tuple[float, float]:
        """From pairs of rows in different conversations."""
        if len(sizes) < 2:
            return 0, math.inf
        worths = [self._worth(rows) for rows in sizes.values()]
        membership = np.array(list(sizes))[:, None] == np.array(conversations)
        sums = membership.astype(np.float32) @ residuals
        sums *= self.scale
        weights = np.array(
            [worth / rows for worth, rows in zip(worths, sizes.values(), strict=True)], np.float32
        )
        total = weights @ sums
        products = float(total @ total - (weights * weights) @ np.einsum("ij,ij->i", sums, sums))
        pairs = sum(worths) ** 2 - sum([worth * worth for worth in worths])
        noise = math.sqrt(2) * self.overlap * (1 / math.sqrt(pairs) + error / max(self.variance, 1e-9))
        spread = math.hypot(noise, self.feature.floor)
        return self._as_normal((products / pairs - error) / spread, noise / spread), spread

    def _within(self, residuals: Matrix, error: float) -> tuple[float, float]:
        """From pairs of rows in the one conversation that fills the window."""
        residuals *= self.scale
        total, rows = residuals.sum(axis=0), len(residuals)
        product = float(total @ total - np.vdot(residuals, residuals)) / (rows * (rows - 1))
        chance = math.sqrt(2) * self.overlap * (1 / self._worth(rows) + error / max(self.variance, 1e-9))
        noise = max(chance, self.likeness_spread)
        spread = math.hypot(noise, self.feature.floor)
        return self._as_normal((product - self.likeness - error) / spread, noise / spread), spread

    def _as_normal(self, spreads: float, noisy_share: float) -> float:
        """A sum of few squares has a long right tail. This is the Wilson-Hilferty correction."""
        skew = math.sqrt(2) * min(self.overlap / max(self.variance, 1e-9), 1) * noisy_share**3
        if spreads <= 0 or skew < 1e-3:
            return spreads
        return float(3 * ((1 + spreads * skew) ** (1 / 3) - 1) / skew)

    def describe(self, sample: Sample) -> str:
        expected = self.means[sample.cells]
        if (change := self.encoding.compare(sample.values, expected.mean(axis=0))) is not None:
            return self.feature.wording.format(what=change[0], before=change[1], now=change[2])
        residuals = (self.encoding.encode(sample.values) - expected) * self.scale
        contexts = np.array(self.cells.context_of)[sample.cells]
        worst = max(
            np.unique(contexts), key=lambda one: np.square(residuals[contexts == one].sum(axis=0)).sum()
        )
        tool = list(self.cells.starts)[worst].rpartition("\t")[2].partition("\n")[0]
        return self.feature.wording.format(what=tool)
