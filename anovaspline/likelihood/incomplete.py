"""The likelihood of the observed cells, with the others missing at random.

A row contributes log ∫ f over its unknown cells. The gradient of that is E[B | row] − E[B], so it is
the complete rows' with expected sums in place of T. The solver holds those fixed through each Newton
step and then renews them, which is Lange's (1995) gradient form of EM.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.data.sample import Sample
from anovaspline.integrate.field import Field
from anovaspline.integrate.integrator import Integrator
from anovaspline.likelihood.completion import Completions, fresh_sums
from anovaspline.likelihood.likelihood import Expansion, Gaps, Likelihood

_LEAST_SHARE = (
    1e-6  # Of a term whose columns are never filled together. It keeps a Hessian definite.
)


class IncompleteLikelihood(Likelihood):
    """A likelihood of the `exact` cells' sums, with the expected sums of the others added.

    If the table has more rows than its sample, the chains are still the sample's. One pass then
    finds by how much the table's expected sums differ from theirs, and that is added from then on.
    Each E-step averages some `sweeps`.
    """

    def __init__(self, exact: Likelihood, completions: Completions, sweeps: int = 2) -> None:
        assert exact.table is not None
        self.exact, self.completions, self.sweeps = exact, completions, sweeps
        self.n, self.table, self.evidence = exact.n, exact.table, exact.evidence
        self._scale = self.n / completions.sample.n
        self._field: Field | None = None

    def expand(self, integrator: Integrator, θ: Floats) -> Expansion:
        field = integrator.field
        if not self._field or field.space is not self._field.space:
            self._shares, self._correction = (
                self._observed_shares(field),
                self._whole_table(field, θ),
            )
            self._impute(field, θ)
        return self._with_expected(self.exact.expand(integrator, θ))

    def renewed(self, integrator: Integrator, expansion: Expansion) -> Expansion:
        observed = replace(expansion, T=expansion.T - self._sums)
        self._impute(integrator.field, expansion.θ)
        return self._with_expected(observed)

    def _with_expected(self, observed: Expansion) -> Expansion:
        return replace(observed, T=observed.T + self._sums, gaps=self._gaps)

    def _impute(self, field: Field, θ: Floats) -> None:
        completions = self.completions
        if field is not self._field:
            completions.chains.follow(field.space, field.sizes)
            self._field = field
        steps = [completions.expected(θ) for _ in range(1 if completions.is_exact else self.sweeps)]
        sums, offset = (self._scale * np.array(part) for part in zip(*steps, strict=True))
        noise = None
        if (half := len(sums) // 2) > 0:
            noise = (sums[:half].mean(axis=0) - sums[half:].mean(axis=0)) / 2
        self._sums = sums.mean(axis=0) + self._correction
        self._gaps = Gaps(float(offset.mean()), noise, self._shares)

    def _whole_table(self, field: Field, θ: Floats) -> Floats:
        """Return the table's expected sums less the sample's, scaled up to the same size."""
        assert self.table is not None
        sample = self.completions.sample
        if self.table.whole or not len(self.completions.owners):
            return np.zeros(len(θ))
        sums = partial(fresh_sums, field.space, field.sizes, θ, self.table.rows.censored)
        return self.table.total(sums) - self._scale * sums(sample.y, sample.weights)

    def _observed_shares(self, field: Field) -> Floats:
        """Return for each coefficient the share of the rows in which its term is known.

        A censored cell counts as far as it narrows the base measure: for an interval of mass p, as
        (1 − p)², which is 0 for an empty cell and 1 for an exact one.
        """
        sample, rows, axes = self.completions.sample, self.completions.rows, field.space.axes
        known = 1.0 * ~np.isnan(rows.values)
        for j, ends in rows.intervals.items():
            censored = np.isnan(rows.values[j])
            below, within = map(axes[j].diffuse_cdf, ends[:, censored])
            known[j, censored] = (1 - (within - below)) ** 2
        if sample.imputed is not None:
            known *= ~sample.imputed
        shares = [
            known[list(s)].prod(axis=0) @ sample.weights / sample.n for s in field.space.ranks
        ]
        return np.maximum(shares, _LEAST_SHARE)[field.space.owner]

    def completed(self, sample: Sample) -> Sample:
        return self.completions.completed()

    def exact_value(self, expansion: Expansion) -> Expansion:
        """Return the last expansion of a fit, with the observed cells' log-likelihood as its value."""
        assert expansion.gaps is not None
        θ = expansion.θ
        offset = self._scale * self.completions.log_integral(θ) - θ @ (
            self._sums - self._correction
        )
        return replace(expansion, gaps=replace(expansion.gaps, offset=float(offset)))
