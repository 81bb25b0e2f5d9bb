"""Stone's form as a `Distribution`, whose functionals are exact wherever a tree is affordable."""

from collections.abc import Iterator, Sequence

import numpy as np

from anovaspline.arrays import Bools, Floats, blocks
from anovaspline.axes.axis import QuadratureRule
from anovaspline.data.observations import Observations
from anovaspline.distribution import imputation, marginal, sampling
from anovaspline.distribution.distribution import Distribution, Marginal, Spread
from anovaspline.distribution.integrand import EXACT_LIMITS, Integrand, TreeLimits
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.exact.rowwise import RowSums
from anovaspline.integrate.field import ROW
from anovaspline.kernels import normalise
from anovaspline.solve.estimate import Estimate

# A functional uses the finest rules within so many cells, which take about 20 ms. A probability
# has fewer, since it needs a tree for each row.
_CELLS, _CELLS_PER_ROW = 8e6, 5e5
_AVERAGED_CELLS = 2000  # For each draw, where there is no tree.
_ENTROPY_DRAWS = 16_384  # Its error is then about 1% of the spread of log f.
_FEW = 5  # Up to so many columns, each can have a marginal of its own, on finer cells.
_MOST_KEPT = 5  # A joint table of more columns than this is too coarse to be of use.


class LogSpline(Distribution):
    """f(y) = Π_j m_j(y_j) · exp(g_θ(y) − C), which is its `integrand` normalised.

    `fences` (columns, 2) are the ends outside which its rows had only stray values.
    """

    def __init__(self, integrand: Integrand, fences: Floats | None = None) -> None:
        self.integrand, self.axes = integrand, integrand.space.axes
        self.modelled, self.fences = list(integrand.sizes), fences

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        log_normalizer: float,
        limits: TreeLimits = EXACT_LIMITS,
        fences: Floats | None = None,
    ) -> LogSpline:
        """Return the density that an estimate describes."""
        space, θ, sizes = estimate.space, estimate.θ, estimate.sizes
        return cls(Integrand(space, θ, sizes, log_normalizer, estimate.proposal, limits), fences)

    def strays(self, rows: Observations) -> Bools:
        if self.fences is None:
            return super().strays(rows)
        return np.any(
            (rows.values < self.fences[:, :1]) | (rows.values > self.fences[:, 1:]), axis=0
        )

    def log_integral(self, rows: Observations) -> Floats:
        return self.integrand.log_integral(rows)

    def draw(self, rows: Observations, repeats: int, rng: np.random.Generator) -> Floats:
        return sampling.draw(self.integrand, rows, repeats, rng)

    def spreads(self, rows: Observations, rng: np.random.Generator) -> Iterator[Spread]:
        return imputation.spreads(self.integrand, rows, rng)

    def marginal(self, j: int, rows: Observations, alone: bool = False) -> Marginal:
        return marginal.marginal(self.integrand, j, rows, alone)

    def _tree(self, row: Observations, keep: Sequence[int] = ()) -> Exact | None:
        """Return a tree over the row's empty columns on fine rules, if one is affordable."""
        sizes = self.integrand.finest(row.unknown, _CELLS, tuple(keep))
        return (
            None
            if sizes is None
            else Exact(self.integrand.field(row.values, sizes), np.inf, tuple(keep))
        )

    def on_nodes(
        self, row: Observations, columns: Sequence[int]
    ) -> tuple[list[QuadratureRule], Floats] | None:
        """Return some empty columns' rules and their nodes' joint probabilities, if affordable."""
        if (exact := self._tree(row, columns)) is None:
            return None
        rules = [exact.field.rules[j] for j in columns]
        p, _ = normalise(exact.log_normalizers(self.integrand.θ)[None])
        return rules, p.reshape([len(rule) for rule in rules])

    def moments(self, row: Observations, columns: Sequence[int]) -> tuple[Floats, Floats]:
        """A moment that the tails do not have is infinite, and its covariances are NaN."""
        if exact := self._tree(row):
            rules = [exact.field.rules[j] for j in columns]
            mean, covariance = _moments_on_tree(exact, self.integrand.θ, columns)
        else:
            rules = [self.axes[j].rule(self.integrand.sizes[j]) for j in columns]
            mean, covariance = super().moments(row, columns)
        for a, rule in enumerate(rules):
            mean[a] += sum(rule.values[np.isinf(rule.values)].tolist())
            if not np.isfinite(rule.variances).all():
                covariance[a] = covariance[:, a] = np.nan
                covariance[a, a] = np.inf
        return mean, covariance

    def divergence(self, row: Observations, columns: Sequence[int]) -> float:
        if not columns:
            return 0.0
        if len(columns) == len(row.unknown) and (exact := self._tree(row)):
            moments = exact.moments(self.integrand.θ)
            return float(self.integrand.θ @ moments.mean - moments.log_normalizer)
        joint = self.on_nodes(row, columns) if len(columns) <= _MOST_KEPT else None
        if not joint and len(columns) <= 2 and len(row.unknown) == len(self.axes):
            field, p = self.integrand.averaged(columns, _AVERAGED_CELLS)
            joint = [*field.rules.values()], p
        if not joint:
            return super().divergence(row, columns)
        rules, p = joint
        total = float(np.sum(p * np.log(p)))
        for k, rule in enumerate(rules):
            total -= np.moveaxis(p, k, 0).reshape(len(rule), -1).sum(axis=1) @ np.log(rule.masses)
        return total

    def entropy(self, row: Observations, columns: Sequence[int]) -> float:
        """One tree, or else one set of draws, serves for all of many columns."""
        if len(columns) < len(row.unknown) or (len(columns) <= _FEW and self._tree(row)):
            return super().entropy(row, columns)
        if self._tree(row):
            each = marginal.all_marginals(self.integrand, row).items()
            bases = (m.probabilities[0] @ self.axes[j].log_base(m.cells.points) for j, m in each)
            return -self.divergence(row, columns) - float(sum(bases))
        rows = Observations(self.draws(row, _ENTROPY_DRAWS))
        return float(self.log_integral(row)[0] - self.log_integral(rows).mean())

    def probability(self, rows: Observations) -> Floats:
        """Each node counts with the share of its mass that lies in the interval."""
        integrand, values = self.integrand, np.empty(len(rows))
        for free, group in rows.patterns():
            # The empty cells that no term joins to an interval do not change its probability.
            free = [
                j
                for piece in integrand.space.connected(free)
                if rows.intervals.keys() & piece
                for j in piece
            ]
            if (sizes := integrand.finest(free, _CELLS_PER_ROW)) is None:
                values[group] = super().probability(rows[group])
                continue
            whole = RowSums(integrand.space, sizes, len(group)).at(
                integrand.θ, rows.values[:, group]
            )
            for block in blocks(len(group), max(int(_CELLS / integrand.cost(sizes)), 1)):
                part = rows[group[block]]
                exact = Exact(integrand.field(part.values, sizes), np.inf, conditional=True)
                potentials = exact.potentials.at(integrand.θ)
                for j, ends in part.intervals.items():
                    if j not in sizes:  # It is exact in these rows.
                        continue
                    below, within = (
                        self.axes[j].shares_below(exact.field.rules[j], y) for y in ends
                    )
                    shares = np.maximum(within - below, 1e-300)
                    potentials[exact.tree.slots[ROW, j]] += np.log(shares).ravel()
                values[group[block]] = np.exp(exact.tree.collect(potentials) - whole[block])
        return np.where(values < 1e-200, 0, np.minimum(values, 1))  # That small, a share was 0.


def _moments_on_tree(exact: Exact, θ: Floats, columns: Sequence[int]) -> tuple[Floats, Floats]:
    """Return the mean and covariance of some columns, with any infinite part of a tail as 0."""
    calibration = exact.moments(θ).calibration
    slots, rules = [exact.tree.slots[j,] for j in columns], [exact.field.rules[j] for j in columns]
    values = [np.nan_to_num(rule.values, posinf=0, neginf=0) for rule in rules]
    p = [calibration.marginals[slot] for slot in slots]
    mean, covariance = (
        np.array([*map(np.dot, p, values, strict=False)]),
        np.empty((len(slots), len(slots))),
    )
    for a, slot in enumerate(slots):
        change = np.zeros(exact.tree.length)
        change[slot] = values[a] - mean[a]
        moved = calibration.covariances(change)
        covariance[a] = [moved[other] @ (values[b] - mean[b]) for b, other in enumerate(slots)]
        covariance[a, a] += p[a] @ np.nan_to_num(rules[a].variances, posinf=0)
    return mean, (covariance + covariance.T) / 2
