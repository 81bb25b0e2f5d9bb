"""Wald's test of each interaction."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from anovaspline.solve.problem import Posterior
from anovaspline.space.design import Subset


@dataclass(frozen=True)
class Wald:
    """The test that a term and its supersets are 0, and the divergence that it implies."""

    statistic: float
    df: float
    divergence: float

    @property
    def pvalue(self) -> float:
        """The upper tail of the χ² distribution with `df` degrees of freedom at the statistic."""
        return float(chdtrc(self.df, self.statistic))


def supersets(terms: Collection[Subset], term: Subset) -> list[Subset]:
    """Return the term and the terms that contain it."""
    return [s for s in terms if set(term) <= set(s)]


def wald_tests(posterior: Posterior, n: float) -> dict[Subset, Wald]:
    """Return the test of each interaction: θᵀ V⁻¹ θ over it and its supersets, against their edf.

    V is the posterior covariance. With no smoothing the tests are exact in large samples. Choosing
    λ from the same rows spends some edf too, so a coefficient whose edf is e counts for 2e − e²
    (Wood, 2013). The divergence is (θᵀ V⁻¹ θ − θᵀ S θ) / 2n, with S the penalty's precision.
    """
    estimate, tests, n = posterior.estimate, {}, n / (1 + posterior.excess)
    space, e = estimate.space, posterior.edf
    for s in (s for s in space.ranks if len(s) > 1):
        entries = space.indices(supersets(space.touching[s[0]], s))
        θ = estimate.θ[entries]
        statistic = float(θ @ posterior.inverse_hessian.pull(entries, estimate.θ))
        prior = float(estimate.precision[entries] @ θ**2)
        df = max(float(np.sum(2 * e[entries] - e[entries] ** 2)), 1.0)
        tests[s] = Wald(statistic, df, max(statistic - prior, 0) / (2 * n))
    return tests
