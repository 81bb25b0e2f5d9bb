"""Where the data were, without the rows: each column's histogram and each term's counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anovaspline.arrays import Bools, Floats, mode_products
from anovaspline.bases import BSpline
from anovaspline.bases.basis import dense
from anovaspline.columns.axis import Axis
from anovaspline.columns.rows import Dataset
from anovaspline.space.design import Design, Subset

_NEARBY = 0.35  # For each axis, the share of a row's own kernel weight that still counts as near.


@dataclass(frozen=True, eq=False)
class Histogram:
    """The shares of the rows between `edges`, and at each atom."""

    edges: Floats
    shares: Floats
    atom_shares: Floats

    @classmethod
    def of(cls, axis: Axis, y: Floats, weights: Floats, step: float) -> "Histogram":
        """The histogram of a column, with bins that are whole multiples of its rounding `step`."""
        weights = weights / weights.sum()
        atom = axis.atom_index(y) if len(axis.atoms) else np.full(len(y), -1)
        at_atoms = np.bincount(atom + 1, weights, len(axis.atoms) + 1)[1:]
        if axis.splines is None:
            return cls(np.empty(0), np.empty(0), at_atoms)
        y, weights, coordinate = y[atom < 0], weights[atom < 0], axis.splines.coordinate
        lower, upper = max(coordinate.lower, y.min()), min(coordinate.upper, y.max())
        width = (upper - lower or 1) / np.clip(3 * len(y) ** (1 / 3), 15, 60)
        if step := 1 if axis.splines.measure.on_integers else step:
            width = step * max(round(width / step), 1)
            lower = y.min() + step * (np.ceil((lower - y.min()) / step - 1e-6) - 0.5)
        count = int((upper - lower) / width - 1e-9) + 1
        shares, edges = np.histogram((y - lower) / width, count, (0, count + 1e-9), weights=weights)
        return cls(lower + width * edges, shares, at_atoms)


def _kernel_axis(axis: Axis, pieces: int) -> Axis:
    """The axis with quadratic B-splines as its basis, which serve as smoothing kernels."""
    if axis.splines is None:
        return axis
    return replace(
        axis, splines=replace(axis.splines, basis=BSpline(2), breaks=np.linspace(0, 1, pieces + 1))
    )


@dataclass(frozen=True, eq=False)
class Coverage:
    """Each column's range and histogram, and each term's kernel-weighted counts of rows."""

    ranges: Floats
    histograms: tuple[Histogram, ...]
    pieces: int
    counts: dict[Subset, Floats]

    @classmethod
    def of(
        cls, axes: Sequence[Axis], terms: Iterable[Subset], data: Dataset, steps: Sequence[float]
    ) -> "Coverage":
        """From the sample."""
        sample, terms = data.thinned(1 << 14).sample, list(terms)
        pieces = int(np.clip(3.2 * sample.n**0.25, 6, 24 if max(map(len, terms)) <= 3 else 6))
        design = Design([_kernel_axis(axis, pieces) for axis in axes], sample.y)
        counts = {
            s: np.minimum(design.scatter(s, sample.counts), 1e3).astype(np.float32) for s in terms
        }
        whole = data.sample
        histograms = (
            Histogram.of(axis, y, whole.weights, step)
            for axis, y, step in zip(axes, whole.y, steps, strict=True)
        )
        return cls(data.ranges, tuple(histograms), pieces, counts)

    def supported(self, axes: Sequence[Axis], term: Subset, grid: Sequence[Floats]) -> Bools:
        """Whether there are data near each point of a grid."""
        kernels = []
        for j, y in zip(term, grid, strict=True):
            axis, (least, greatest) = _kernel_axis(axes[j], self.pieces), self.ranges[j]
            slack = 0.02 * (greatest - least)
            inside = (y >= least - slack) & (y <= greatest + slack)
            kernels.append(dense(*axis.runs(y), axis.size) * inside[:, None] / _NEARBY)
        return mode_products(self.counts[term].astype(float), kernels) >= 1
