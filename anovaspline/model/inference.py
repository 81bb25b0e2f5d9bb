"""Kullback–Leibler projections of a fit, and the importance and test of each interaction."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from anovaspline.arrays import Floats
from anovaspline.integrate.field import NO_EVIDENCE, Evidence
from anovaspline.solve.estimate import Estimate, Problem
from anovaspline.solve.maximise import Solution, maximise
from anovaspline.solve.newton import inverse_root
from anovaspline.solve.rules import Unaffordable
from anovaspline.space.design import Subset
from anovaspline.threads import serial_blas

_FAINT = 1e-4  # The share of the fit's smoothing that a projection keeps, to stay well posed.
# A conditional one keeps it all, since it sees few rows, and could mimic a lost term on those.
_WHOLE_MODEL = 12  # With up to this many interactions, the projection refits every term.
_REGION = 4  # Otherwise it refits those within this many columns,
_QUADRATIC = 0.03  # unless the divergence is small enough for its quadratic approximation.
_EXACT, _ROUGH = 2e-5, 2e-3  # Nats per row that a projection may leave, in those two cases.


@dataclass(frozen=True)
class Wald:
    """The test that a term and its supersets are 0, and the divergence that it implies."""

    statistic: float
    df: float
    divergence: float

    @property
    def pvalue(self) -> float:
        """From the χ² distribution."""
        return float(chdtrc(self.df, self.statistic))


def supersets(terms: Collection[Subset], term: Subset) -> list[Subset]:
    """The term and the terms that contain it."""
    return [s for s in terms if set(term) <= set(s)]


def wald_tests(solution: Solution, n: float) -> dict[Subset, Wald]:
    """θ_sᵀ V_s⁻¹ θ_s for each interaction, against the degrees of freedom that it used.

    With no smoothing these are exact in large samples. Choosing λ from the same rows spends some
    freedom too, so each coefficient with e effective degrees counts for 2e − e² (Wood, 2013).
    """
    estimate, tests = solution.estimate, {}
    space, e = estimate.space, solution.freedom
    for s in (s for s in space.ranks if len(s) > 1):
        entries = space.indices(supersets(space.touching[s[0]], s))
        θ = estimate.θ[entries]
        statistic = float(np.sum((inverse_root(solution.curvature.covariance(entries)) @ θ) ** 2))
        prior = float(estimate.precision[entries] @ θ**2)
        df = max(float(np.sum(2 * e[entries] - e[entries] ** 2)), 1.0)
        tests[s] = Wald(statistic, df, max(statistic - prior, 0) / (2 * n))
    return tests


@dataclass(frozen=True, eq=False)
class Projector:
    """Fits smaller models to a fitted density in place of data, through its `mean` E[B]."""

    estimate: Estimate
    mean: Floats
    n: float
    given: Evidence = NO_EVIDENCE

    def start(
        self, terms: Collection[Subset], columns: Collection[int]
    ) -> tuple[Problem, Estimate]:
        """The problem of projecting the marginal of some columns on some terms."""
        fitted = self.estimate
        problem = Problem(
            lambda space: self.n * space.carry(self.mean, fitted.space),
            self.n,
            lambda s: (1 if self.given.features else _FAINT) * fitted.smoothing[s],
            given=self.given,
        )
        sizes = {j: size for j, size in fitted.sizes.items() if j in columns}
        blank = replace(fitted, θ=np.zeros(len(fitted.θ)), sizes=sizes, iterations=0)
        return problem, blank.with_ranks({s: fitted.space.ranks[s] for s in terms}, problem)

    def loglik(self, terms: Collection[Subset], columns: Collection[int], exact: bool) -> float:
        """E log g of that projection g, less the base measures."""
        problem, estimate = self.start(terms, columns)
        tolerance = self.n * (_EXACT if exact else _ROUGH)
        solution = maximise(problem, estimate, tolerance, steps=40, tune=False, refining=False)
        return solution.loglik / self.n

    @serial_blas()
    def importances(self, tests: dict[Subset, Wald]) -> dict[Subset, float]:
        """For each interaction, the divergence to the projection without it and its supersets."""
        terms, values = self.estimate.space.ranks, {}
        everything = frozenset(j for s in terms for j in s)
        small, best = len(tests) <= _WHOLE_MODEL and len(self.estimate.θ) <= 600, {}
        exact = small and not self.given.features
        for s, test in tests.items():
            region = everything if small or self.given.features else self._region(s, tests)
            inside = [t for t in terms if region.issuperset(t)]
            values[s] = test.divergence
            if exact or test.divergence >= _QUADRATIC:
                try:
                    if region not in best:
                        best[region] = self.loglik(inside, region, exact)
                    rest = [t for t in inside if not set(s) <= set(t)]
                    values[s] = max(best[region] - self.loglik(rest, region, exact), 0)
                except Unaffordable:
                    continue
        return values

    def _region(self, term: Subset, tests: dict[Subset, Wald]) -> frozenset[int]:
        """The term's columns, and those most strongly joined to two of them."""
        strength = {}
        for j in self.estimate.sizes.keys() - set(term):
            links = sorted(
                tests[pair].statistic for a in term if (pair := (min(a, j), max(a, j))) in tests
            )
            if len(links) > 1:
                strength[j] = links[-2]
        return frozenset(
            [*term, *sorted(strength, key=lambda j: -strength[j])[: max(_REGION - len(term), 0)]]
        )
