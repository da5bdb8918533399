"""Like with like: a row is compared with the baseline's rows of the same context and position."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

BANDS = (0, 1, 2, 3, 4, 5, 6, 8, 10, 14, 20, 32)
"""The first position of each band. Behaviour changes quickly early in a conversation, then slowly."""
MIN_CONTEXT_ROWS = 5
MIN_CELL_ROWS = 10
MIN_CELL_BLOCKS = 4
MAX_CONTEXTS = 64
MAX_CELLS = 128


class Cells:
    """Numbers the cells. Each context has one or more, which start at the given positions."""

    def __init__(self, starts: Mapping[str, Sequence[int]]) -> None:
        self.starts = starts
        self.context_of = [number for number, positions in enumerate(starts.values()) for _ in positions]
        self._by_position: dict[str, list[int]] = {}
        first = 0
        for context, positions in starts.items():
            self._by_position[context] = [
                first + bisect_right(positions, at) - 1 for at in range(BANDS[-1] + 1)
            ]
            first += len(positions)

    def __len__(self) -> int:
        return len(self.context_of)

    def find(self, contexts: Sequence[str], positions: Sequence[int]) -> list[int]:
        table, last = self._by_position, BANDS[-1]
        return [table[name][at if at < last else last] for name, at in zip(contexts, positions, strict=True)]

    @classmethod
    def fit(cls, contexts: Sequence[str], positions: Sequence[int], blocks: Sequence[int]) -> "Cells":
        """Leaves out contexts with too few rows, and joins neighbouring bands that have too few."""
        common = {name: n for name, n in Counter(contexts).most_common(MAX_CONTEXTS) if n >= MIN_CONTEXT_ROWS}
        bands: dict[str, dict[int, list[int]]] = {name: defaultdict(list) for name in common}
        for name, position, block in zip(contexts, positions, blocks, strict=True):
            if name in common:
                bands[name][bisect_right(BANDS, position) - 1].append(block)
        enough = max(MIN_CELL_ROWS, len(contexts) // MAX_CELLS)
        return cls({name: _starts(bands[name], enough) for name in sorted(common)})


def _starts(bands: Mapping[int, list[int]], enough: int) -> list[int]:
    starts: list[int] = []
    gathered: list[int] = []
    start = 0
    for band in range(len(BANDS)):
        gathered += bands.get(band, ())
        if len(gathered) >= enough and len(set(gathered)) >= MIN_CELL_BLOCKS:
            starts.append(BANDS[start])
            gathered, start = [], band + 1
    return starts or [0]
