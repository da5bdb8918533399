"""Which words a text holds, as a fixed-size set of bits from which the text cannot be read back.

A whole batch is tokenised and hashed at once in numpy, which is several times quicker than a
loop over words. Stored baselines depend on every detail here: a change needs a new format version.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

_IDEOGRAPHS = 0x2E80
_TABLE = 0x4000
# Fixed ranges rather than `str.isalpha`, whose answers change with Python's Unicode version.
# Scripts that are written without spaces are left out, so each of their characters is a word.
_LETTERS = (
    (0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A), (0xC0, 0xDFF), (0x10A0, 0x177F), (0x1E00, 0x1FFF),
)  # fmt: skip
_NOTHING = np.zeros(1, np.uint32)
_SPACES = [0, 9, 13, 32, 0xA0]


@cache
def _tables() -> tuple[NDArray[np.uint32], np.uint32]:
    """Each character's code, which is odd for letters and digits and 0 for spaces; and the digits' code."""
    codes = np.arange(1, _TABLE + 1, dtype=np.uint32)
    for multiplier in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        codes *= np.uint32(multiplier)
        codes ^= codes >> np.uint32(15)
    codes &= np.uint32(0xFFFFFFFE)
    for first, last in _LETTERS:
        codes[first : last + 1] |= np.uint32(1)
    codes[_SPACES] = 0
    codes[0x30:0x3A] = codes[0x30]
    return codes, codes[0x30]


def word_matrix(texts: Sequence[str], size: int, *, neighbours: bool = False) -> NDArray[np.bool_]:
    """One row of `size` bits for each text. Punctuation counts as words, and all numbers as one word."""
    table, digit = _tables()
    points = np.frombuffer(f" {' '.join(texts)} ".encode("utf-32-le", "surrogatepass"), np.uint32)
    if points.max() >= _TABLE:
        points = np.where(points < _TABLE, points, points % (_TABLE - _IDEOGRAPHS) + _IDEOGRAPHS)
    codes = table.take(points, mode="clip")
    before, codes = codes[:-1], codes[1:]
    continues = (before & codes & 1).astype(np.bool_)
    starts = ((codes != 0) > continues).nonzero()[0]
    matrix = np.zeros((len(texts), size), np.bool_)
    if len(starts):
        # A word's hash is the sum over its pairs of neighbours, so anagrams differ.
        pairs = codes * ((before >> 7) * continues + 1)
        pairs *= (codes != digit) | (before != digit)
        hashes = np.add.reduceat(pairs, starts, dtype=np.uint32) * np.uint32(0x9E3779B1)
        ends = starts.searchsorted(list(accumulate([len(text) + 1 for text in texts])))
        counts = ends.copy()
        counts[1:] -= ends[:-1]
        rows = np.arange(0, matrix.size, size).repeat(counts)
        bits = matrix.reshape(-1)
        bits[rows + ((hashes >> 16) & (size - 1))] = True
        if neighbours:
            before = np.concatenate([_NOTHING, hashes[:-1]])
            before[ends[ends < len(before)]] = 0
            bits[rows + (((hashes ^ (before >> 3)) * np.uint32(0x85EBCA6B) >> 16) & (size - 1))] = True
    return matrix


def word_bits(texts: Sequence[str], size: int) -> list[bytes]:
    packed, width = np.packbits(word_matrix(texts, size, neighbours=True)).tobytes(), size // 8
    return [packed[start : start + width] for start in range(0, len(packed), width)]
