"""Haar wavelets on any partition, and the dyadic partitions of the classical ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import anovaspline as asp


def _splits(start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Halve a run of pieces again and again: the start, middle and end of each split."""
    if end - start > 1:
        middle = (start + end) // 2
        yield start, middle, end
        yield from _splits(start, middle)
        yield from _splits(middle, end)


@dataclass(frozen=True)
class Haar(asp.Basis):
    """The constant, and one step for each split. They are orthonormal on [0, 1]."""

    def size(self, breaks: np.ndarray) -> int:
        return len(breaks) - 1

    def evaluate(self, breaks: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pieces = len(breaks) - 1
        steps = np.zeros((pieces, pieces))
        steps[:, 0] = 1
        for k, (start, middle, end) in enumerate(_splits(0, pieces), 1):
            left, right = np.diff(breaks[[start, middle, end]])
            steps[start:middle, k] = np.sqrt(right / left / (left + right))
            steps[middle:end, k] = -np.sqrt(left / right / (left + right))
        return np.zeros(len(x), dtype=int), steps[np.searchsorted(breaks[1:-1], x, side="right")]

    def roughness(self, breaks: np.ndarray, derivative: int) -> np.ndarray:
        """A Besov norm: a wavelet of width h is as rough as a wave of that length."""
        widths = [breaks[end] - breaks[start] for start, _, end in _splits(0, len(breaks) - 1)]
        # Steps cannot be smoother than this, so a higher power would only forbid fine detail.
        smoothness = 0.5 + derivative / 4
        return np.diag(np.r_[0, (2 * np.pi) ** derivative / np.array(widths) ** smoothness])


@dataclass(frozen=True)
class Dyadic(asp.Partition):
    """2ᵏ equal pieces, for k = `level` or for every k up to 8 that the rows allow."""

    level: int | None = None

    def candidates(self, column: asp.Observed) -> list[np.ndarray]:
        finest = min(int(np.log2(column.max_pieces)), 8)
        levels = range(finest + 1) if self.level is None else [self.level]
        return [np.linspace(column.lower, column.upper, 2**k + 1) for k in levels]


@asp.hookimpl
def anovaspline_bases() -> dict[str, type]:
    return {"wavelet": Haar}


@asp.hookimpl
def anovaspline_partitions() -> dict[str, type]:
    return {"dyadic": Dyadic}
