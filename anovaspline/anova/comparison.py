"""Two-sample tests between some rows and a model's draws, on cells and on means within groups.

A model is itself an estimate from N rows, so even a right one differs from new rows by more than
its draws do. With n rows and m draws, every variance is therefore multiplied by the *dispersion*
(1/n + 1/m + 1/N) / (1/n + 1/m).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, xlogy

from anovaspline.arrays import Floats, Ints

_RAKING_STEPS = 8
_FEWEST_IN_GROUP = 10  # A mean of fewer bounded scores is too far from Gaussian to be tested.


@dataclass(frozen=True)
class Finding:
    """A test's `pvalue`, the `nats` per row that the model loses, and the cell that is most off.

    That cell is given by one of its `member`s, and has the `observed` rows or mean where the model
    has the `expected`. The nats are an estimate less twice its standard error under chance.
    """

    pvalue: float
    nats: float
    member: int
    observed: float
    expected: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """Rows followed by draws, as the weight of each among the `rows` and among the `draws`."""

    rows: Floats
    draws: Floats
    fitted_rows: float

    def _dispersion(self, n: float, m: float) -> float:
        return 1 + 1 / self.fitted_rows / (1 / n + 1 / m)

    def cells(self, codes: Ints, margins: tuple[Ints, Ints] | None = None) -> Finding | None:
        """Compare the counts in some cells. A code of −1 is in none.

        Given a cell's total t, its rows are Binomial(t, π). With `margins`, which are the two codes
        that make up each cell, π is fitted to those, so that only the dependence is tested.
        One test is of the worst cell, by Chernoff's bound, and the other is `_sum_of_products`.
        """
        observed, drawn = (
            np.bincount(codes + 1, weights)[1:] for weights in (self.rows, self.draws)
        )
        held = np.flatnonzero(observed + drawn)
        observed, drawn, n, m = observed[held], drawn[held], observed.sum(), drawn.sum()
        if len(held) < 2 or not n or not m:
            return None
        members = np.zeros(codes.max() + 2, dtype=int)
        members[codes + 1] = np.arange(len(codes))
        members, t, φ = members[held + 1], observed + drawn, self._dispersion(n, m)
        π, fitted = np.full(len(t), n / (n + m)), 0.0
        if margins:
            π, fitted = _raked(observed, t, [side[members] for side in margins])
        deviances = 2 * (xlogy(observed, observed / (t * π)) + xlogy(drawn, drawn / (t * (1 - π))))
        worst, expected = int(deviances.argmax()), drawn * π / (1 - π)
        excess, spread, overall = _sum_of_products(observed, t, π, fitted, φ)
        pvalue = 2 * min(overall, 2 * len(t) * np.exp(-deviances[worst] / φ / 2))
        # Twice the nats that the rows would gain from the cells' own shares is about the excess.
        # The plain log-likelihood ratio, with half a draw added to each cell, caps that for a large
        # one.
        ratios = observed / (expected + π / (1 - π) / 2)
        ratio = xlogy(observed, ratios).sum() - n * np.log(n / np.sum(expected + π / (1 - π) / 2))
        together = min(2 * ratio, (excess - 2 * spread) * (1 + n / m))
        nats = max(together, deviances[worst] - 2 * φ * np.log(len(t)), 0) / (2 * n)
        return Finding(
            min(float(pvalue), 1), float(nats), members[worst], observed[worst], expected[worst]
        )

    def beyond(self, ranks: Ints) -> Finding | None:
        """Count the draws that rank above every row. A rank of −1 is not counted.

        Each member from the top is a draw with the chance m / (n + m), until the first row.
        """
        n, m = (weights[ranks >= 0].sum() for weights in (self.rows, self.draws))
        if not n or not m:
            return None
        last = int(np.argmax(np.where(self.rows > 0, ranks, -1)))
        count = self.draws[ranks > ranks[last]].sum()
        pvalue = (m / (n + m)) ** (count / self._dispersion(n, m))
        return Finding(
            float(pvalue), float(np.log1p(count / (m - count + 1))), last, 0, count * n / m
        )

    def means(self, groups: Ints, scores: Floats) -> Finding | None:
        """Compare the mean of some bounded scores within each group. NaN or −1 is in none."""
        groups, scores = np.where(np.isnan(scores), 0, groups + 1), np.nan_to_num(scores)
        (n, x, xx), (m, y, yy) = (
            [np.bincount(groups, weights * scores**k)[1:] for k in range(3)]
            for weights in (self.rows, self.draws)
        )
        if not len(kept := np.flatnonzero(np.minimum(n, m) >= _FEWEST_IN_GROUP)):
            return None
        rows, φ = n.sum(), self._dispersion(n.sum(), m.sum())
        n, x, xx, m, y, yy = (part[kept] for part in (n, x, xx, m, y, yy))
        variances = np.maximum((xx + yy) / (n + m) - ((x + y) / (n + m)) ** 2, 0)
        # One more member at the greatest score keeps a rare value from passing for a shift.
        variances += np.abs(scores).max() ** 2 / n + 1e-300
        squares = (x / n - y / m) ** 2 / variances / (1 / n + 1 / m) / φ
        worst, count = int(squares.argmax()), len(kept)
        pvalue = 2 * min(chdtrc(count, squares.sum()), count * chdtrc(1, squares[worst]))
        excess = max(
            squares.sum() - count - 2 * np.sqrt(2 * count),
            squares[worst] - 2 * np.log(count) - 4,
            0,
        )
        member = int(np.argmax(groups == kept[worst] + 1))
        return Finding(
            min(float(pvalue), 1),
            excess * φ / 2 / rows,
            member,
            x[worst] / n[worst],
            y[worst] / m[worst],
        )


def _sum_of_products(
    observed: Floats, t: Floats, π: Floats, fitted: float, φ: float
) -> tuple[float, float, float]:
    """Return Q = Σ_cells Σ_{i ≠ k} x_i x_k / t, its standard deviation, and its p-value.

    x_i is the standardised indicator that a cell's member i is a row, and has the skewness γ. Q is
    Pearson's statistic without each member's own square, so it suits cells of any size. A cell adds
    0 to its mean, 2 (1 − 1/t) to its variance and (1 − 1/t) (8 (1 − 2/t) + 4γ² / t) to its third
    moment. The p-value is that of a shifted χ² with those moments. `fitted` makes up for a fitted
    π, and φ is the dispersion.
    """
    variances, others = t * π * (1 - π), np.maximum(1 - 1 / t, 0)
    squares = observed * (1 - π) ** 2 + (t - observed) * π**2
    Q = float(np.sum(((observed - t * π) ** 2 - squares) / variances)) + fitted
    variance = 2 * others.sum() + 1e-9
    third = others @ (8 * np.maximum(1 - 2 / t, 0) + 4 * (1 - 2 * π) ** 2 / variances) + 1e-9
    df, undispersed = 8 * variance**3 / third**2, Q / φ - (1 - 1 / φ) * others.sum()
    pvalue = chdtrc(df, df + undispersed * np.sqrt(2 * df / variance)) if undispersed > 1 else 1.0
    return Q, φ * float(np.sqrt(variance)), float(pvalue)


def _raked(observed: Floats, totals: Floats, sides: list[Ints]) -> tuple[Floats, float]:
    """Return each cell's chance of being a row, with log odds that add over the two sides.

    With it comes the amount by which that fit lowers the expected sum of products.
    """
    odds = np.full(len(totals), observed.sum() / (totals - observed).sum())
    for side in sides * _RAKING_STEPS:
        π = odds / (1 + odds)
        rows, fitted, total = (np.bincount(side, part) for part in (observed, totals * π, totals))
        factors = (rows + 1e-3) / (fitted + 1e-3) * (total - fitted + 1e-3) / (total - rows + 1e-3)
        odds *= factors[side]
    used = -1.0
    for side in sides:
        rows, total, cells = (
            np.bincount(side, observed),
            np.bincount(side, totals),
            np.bincount(side),
        )
        mixed = (rows > 0) & (rows < total) & (total > 1)
        used += np.sum(np.maximum(total - cells, 0)[mixed] / (total[mixed] - 1))
    return np.clip(odds / (1 + odds), 1e-9, 1 - 1e-9), max(used, 0.0)
