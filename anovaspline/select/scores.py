"""The score test of an absent term, from the residuals of each column given all the others.

If the model is right, r_j = G_j(y_j) − E[G_j | the rest] is uncorrelated with any function of the
rest. So U = Σ_i w_i r_ji ⊗ r_ki tests the pair (j, k), even if the two columns' correlation is 0.

There are two estimates of U's variance, and each fails alone. Under the hypothesis it is
V₀ = Σ_i w_i² Var[G_j | row i] ⊗ Var[G_k | row i], but then one outlier, or one chance meeting of
two rare levels, gives a huge statistic. The products' own sample variance V₁ absorbs those, but it
vanishes wherever a combination of levels does not occur. The statistic is therefore

    Uᵀ (⅔ V₀ + ⅓ V₁)⁻¹ U.

For a cell with O rows where E are expected, that is (O − E)² / (E + (O − E) / 3): the exponent of
Bernstein's inequality, and a close lower bound on the likelihood-ratio statistic.

With two residuals, the blend is made within each, which takes one sum over the rows in place of
two. V₁ keeps its third. Part of V₀'s share goes to the mixed products Var[G_j | row i] ⊗ r_ki r_kiᵀ
and their mirror images, which have the same expectation under the hypothesis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from anovaspline.arrays import Floats, Ints, blocks, inverse_root, row_products
from anovaspline.data.sample import Sample
from anovaspline.integrate.conditional import FullConditional
from anovaspline.solve.estimate import Estimate
from anovaspline.space.design import Subset

BERNSTEIN = 1 / 3  # The share of V₁ in the variance.
MOST_FUNCTIONS = 12  # Of one column in a test, whose cost grows as the fourth power of that.
_SHIFTED = 16  # A mean over four standard errors from 0 is no accident.
_BLOCK_CELLS = 1 << 17  # Products of factors are formed for this many entries at a time.


@dataclass(frozen=True)
class Score:
    """For a term, a χ² statistic and its degrees of freedom at each of the ranks tried.

    The statistics decide whether the term enters. Its rank among rivals also counts the `surplus`:
    the nats by which its gain is expected to exceed χ² / 2, as that of a strong pair does.
    A statistic that is the greatest of some `rivals`, such as those of a column's levels, pays
    more.
    """

    term: Subset
    statistics: Floats
    dimensions: Floats
    surplus: float
    rivals: int = 1


class ScoreFactor:
    """One column's part in a score: k functions of it at the sample's rows.

    Attributes
    ----------
    values
        The functions, of shape (rows, k). The first few always span the smoothest few.
    variances
        Their covariance in each row under the hypothesis, as a packed lower triangle of shape
        (rows, k (k + 1) / 2). It is `None` if the test holds them at their observed values.
    """

    def __init__(self, values: Floats, variances: Floats | None = None) -> None:
        self.values, self.variances = values, variances
        self._squares: dict[float, Floats] = {}

    @classmethod
    def residual(
        cls, estimate: Estimate, j: int, G: dict[int, Floats], width: int, sample: Sample
    ) -> ScoreFactor:
        """The residuals of column j's first functions, given all columns' functions G at the rows.

        They are made uncorrelated under the fit, with variance 1 on average over the rows.
        """
        axis = estimate.space.axes[j]
        rule = axis.rule(estimate.sizes[j])
        p, _ = FullConditional.of(estimate.space, estimate.θ, j, G, len(sample.weights)).on(rule)
        at_nodes, at_rows = rule.features[1][:, :width], G[j][:, :width]
        if axis.is_grouping:  # Its functions are then the contrasts of its commonest levels.
            at_nodes = axis.ungrouped().rule(0).features[1][:, :width]
            at_rows = G[j] @ at_nodes
        means = p @ at_nodes
        # An imputed cell is no evidence: given the rest, its residual's expectation is 0.
        seen = None if sample.imputed is None else ~sample.imputed[j][:, None]
        shares = sample.weights / sample.n * (True if seen is None else seen[:, 0])
        second = (at_nodes.T * (shares @ p)) @ at_nodes
        root = _whitening(second - (means.T * shares) @ means, np.trace(second)).T
        means = means @ root
        variances = p @ _packed_products(at_nodes @ root) - _packed_products(means)
        values = at_rows @ root - means
        return cls(values, variances) if seen is None else cls(values * seen, variances * seen)

    def first(self, k: int) -> ScoreFactor:
        """The first k functions of a residual."""
        assert self.variances is not None
        return ScoreFactor(self.values[:, :k].copy(), self.variances[:, : k * (k + 1) // 2])

    def take(self, rows: slice) -> ScoreFactor:
        """The same functions at some of the rows."""
        return ScoreFactor(
            self.values[rows], None if self.variances is None else self.variances[rows]
        )

    def squares(self, observed: float) -> Floats:
        """values ⊗ values in each row, packed: this share as `observed`, the rest as expected."""
        if self.variances is None or observed == 1:  # Keeping these would double the memory.
            return _packed_products(self.values)
        if not observed:
            return self.variances
        if observed not in self._squares:
            blend = observed * _packed_products(self.values) + (1 - observed) * self.variances
            self._squares[observed] = blend
        return self._squares[observed]


def _packed_products(x: Floats) -> Floats:
    """The lower triangle of x ⊗ x in each row."""
    a, b = _triangle(x.shape[1])
    return x.take(a, axis=1) * x.take(b, axis=1)


@cache
def _triangle(k: int) -> tuple[Ints, Ints]:
    return np.tril_indices(k)


@cache
def unpacking(widths: tuple[int, ...]) -> Ints:
    """Where each entry of ⊗ of some symmetric matrices lies in ⊗ of their packed triangles."""
    places = np.zeros((1, 1), dtype=int)
    for k in widths:
        a, b = _triangle(k)
        packed = np.empty((k, k), dtype=int)
        packed[a, b] = packed[b, a] = np.arange(len(a))
        places = places[:, None, :, None] * len(a) + packed[:, None, :]
        places = places.reshape(len(places) * k, -1)
    return places


def _whitening(covariance: Floats, size: float) -> Floats:
    """The lower triangular W with W · covariance · Wᵀ = I.

    A variance that is mere rounding error beside `size` is left small.
    """
    return inverse_root(covariance, 1e-9 * size)


def whiten(x: Floats, sample: Sample) -> Floats:
    """Orthonormal columns under the sample, the first k of which span the first k of x."""
    gram = (x.T * sample.weights) @ x / sample.n
    return x @ _whitening(gram, np.trace(gram)).T


def _sum_of_products(matrices: Sequence[Floats], weights: Floats) -> Floats:
    """Σ_i weights[i] · ⊗_j matrices[j][i], flattened."""
    first, *middle, last = matrices
    width = first.shape[1] * np.prod([matrix.shape[1] for matrix in middle], dtype=int)
    total = np.zeros((width, last.shape[1]))
    for rows in blocks(len(weights), _BLOCK_CELLS // width + 1):
        leading = [first[rows] * weights[rows, None], *(matrix[rows] for matrix in middle)]
        total += row_products(leading).T @ last[rows]
    return total.ravel()


def _among_seen(factors: Sequence[ScoreFactor], sample: Sample) -> Sequence[ScoreFactor]:
    """Centre the factors on which the others' gaps depend, among the rows in which all are seen.

    The model's mean and variance do not hold for such a factor there, so it is taken as fixed. The
    least shifted residual stays as it is, and keeps the product's mean at 0.
    """
    seen = np.all([factor.values[:, :1].any(axis=1) for factor in factors], axis=0)
    if not (total := (weights := seen * sample.weights).sum()):
        return factors
    means = [weights @ factor.values / total for factor in factors]
    shifts = [total * np.square(mean).max(initial=0) for mean in means]
    kept = min(
        (k for k, factor in enumerate(factors) if factor.variances is not None),
        key=shifts.__getitem__,
    )
    return [
        factor
        if k == kept or shifts[k] < _SHIFTED
        else ScoreFactor((factor.values - means[k]) * seen[:, None], None)
        for k, factor in enumerate(factors)
    ]


def chi_squares(
    factors: Sequence[ScoreFactor], sample: Sample, order: Ints, observed: float = BERNSTEIN
) -> Floats:
    """A χ² of one degree of freedom for each product of two or three factors' functions.

    The products are taken in some `order`, and each is adjusted for those before it, so that the
    partial sums are nested tests. `observed` is the share of V₁, and 0 gives Rao's statistic.
    """
    factors = factors if sample.imputed is None else _among_seen(factors, sample)
    U = _sum_of_products([factor.values for factor in factors], sample.weights)[order]
    # Each residual takes a root of the share, so that their product takes the share itself.
    each = observed ** (1 / sum(factor.variances is not None for factor in factors))
    packed = _sum_of_products([factor.squares(each) for factor in factors], sample.squares)
    places = unpacking(tuple(factor.values.shape[1] for factor in factors))
    V = packed[places[np.ix_(order, order)]] - observed * np.outer(U, U) / sample.counts.sum()
    # The floor silences a product that no row could vary, where U and V are both rounding error.
    return (inverse_root(V, 1e-7 * max(V.trace() / len(V), 1)) @ U) ** 2
