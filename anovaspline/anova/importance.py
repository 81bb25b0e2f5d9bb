"""An interaction's importance: the divergence from a fit to its projection without that term."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from anovaspline.anova.wald import Wald, supersets
from anovaspline.arrays import Floats
from anovaspline.integrate.field import NO_EVIDENCE, Evidence
from anovaspline.likelihood.conditional import ConditionalLikelihood
from anovaspline.solve.estimate import Estimate
from anovaspline.solve.exact import JunctionTreeIntegration
from anovaspline.solve.maximise import maximise
from anovaspline.solve.objective import penalised
from anovaspline.solve.problem import Problem, TooCostly
from anovaspline.space.design import Subset
from anovaspline.space.space import Space
from anovaspline.threads import serial_blas

# The share of the fit's smoothing that a projection keeps, to stay well posed. A conditional one
# keeps it all, since it sees few rows, and could mimic a lost term on those.
_FAINT = 1e-4
_FEW_INTERACTIONS, _FEW_COEFFICIENTS = 12, 600  # Up to these, a projection refits every term.
_REGION = 4  # Otherwise it refits those within this many columns,
_QUADRATIC = 0.03  # unless the divergence is small enough for its quadratic approximation.
_EXACT, _ROUGH = 2e-5, 2e-3  # Nats per row that a projection may leave, in those two cases.
# A warm projection starts from the fit, or from the best of these shares of it. From 0 alone,
# Newton's method would take dozens of steps to rebuild a thin ridge.
_STARTS = (0.1, 0.0)


@dataclass(frozen=True)
class Importances:
    """Each interaction's importance, in nats per row.

    The `unsettled` terms needed a refit that did not converge or was too costly. Their values are
    only the quadratic approximation.
    """

    values: Mapping[Subset, float]
    unsettled: tuple[Subset, ...] = ()

    @classmethod
    def quadratic(cls, tests: Mapping[Subset, Wald]) -> Importances:
        """Return the approximations that the Wald statistics give, with no refit."""
        return cls({s: test.divergence for s, test in tests.items()})


@dataclass(frozen=True, eq=False)
class Projector:
    """Fits smaller models to a fitted density in place of data, through its `mean` E[B]."""

    estimate: Estimate
    mean: Floats
    n: float
    given: Evidence = NO_EVIDENCE

    def start(
        self, terms: Collection[Subset], columns: Collection[int], warm: bool = True
    ) -> tuple[Problem, Estimate]:
        """Return the problem of projecting the marginal of some columns on some terms."""
        fitted, share = self.estimate, 1 if self.given.features else _FAINT

        def sums(space: Space) -> Floats:
            return self.n * space.carry(self.mean, fitted.space)

        likelihood = ConditionalLikelihood(sums, self.n, None, self.given)
        problem = Problem(
            likelihood, lambda s: share * fitted.smoothing[s], JunctionTreeIntegration()
        )
        sizes = {j: size for j, size in fitted.sizes.items() if j in columns}
        ranks = {s: fitted.space.ranks[s] for s in terms}
        start = replace(fitted, sizes=sizes, iterations=0).with_ranks(ranks, problem.smoothing)
        if not warm or isinstance(objective := penalised(problem, start), TooCostly):
            return problem, start.at(0 * start.θ)
        trials = [objective, *(objective.at(share * start.θ) for share in _STARTS)]
        return problem, max(trials, key=lambda trial: trial.value).estimate

    @serial_blas()
    def importances(self, tests: Mapping[Subset, Wald]) -> Importances:
        """Return each interaction's divergence to the projection without it and its supersets."""
        terms, conditional = self.estimate.space.ranks, bool(self.given.features)
        small = len(tests) <= _FEW_INTERACTIONS and len(self.estimate.θ) <= _FEW_COEFFICIENTS
        exact, everything = small and not conditional, frozenset(j for s in terms for j in s)

        @cache
        def loglik(region: frozenset[int], without: Subset | None) -> float:
            """Return E log g of a projection g less the base measures, or NaN if it fails."""
            dropped = supersets(terms, without) if without else []
            kept = [t for t in terms if region.issuperset(t) and t not in dropped]
            tolerance = self.n * (_EXACT if exact else _ROUGH)
            # The many small projections of a joint fit are about 15% quicker from 0.
            outcome = maximise(
                *self.start(kept, region, warm=conditional), tolerance, tune=False, refining=False
            )
            if isinstance(outcome, TooCostly) or not outcome.converged:
                return np.nan
            return outcome.loglik / self.n

        values, unsettled = dict(Importances.quadratic(tests).values), []
        for s in (s for s in tests if exact or values[s] >= _QUADRATIC):
            region = everything if small or conditional else self._region(s, tests)
            if np.isnan(loss := loglik(region, None) - loglik(region, s)):
                unsettled.append(s)
            else:
                values[s] = max(loss, 0)
        return Importances(values, tuple(unsettled))

    def _region(self, term: Subset, tests: Mapping[Subset, Wald]) -> frozenset[int]:
        """Return the term's columns, and those most strongly joined to two of them."""
        strength = {}
        for j in self.estimate.sizes.keys() - set(term):
            pairs = ((min(a, j), max(a, j)) for a in term)
            statistics = sorted(tests[pair].statistic for pair in pairs if pair in tests)
            if len(statistics) > 1:
                strength[j] = statistics[-2]
        nearest = sorted(strength, key=lambda j: -strength[j])
        return frozenset([*term, *nearest[: max(_REGION - len(term), 0)]])
