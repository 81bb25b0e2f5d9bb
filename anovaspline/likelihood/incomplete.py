"""The likelihood of the observed cells, with the others missing at random.

A row contributes log ∫ f over its unknown cells. The gradient of that is E[B | row] − E[B], so it
is the complete rows' with expected sums in place of T. The solver holds those fixed through each
Newton step and then renews them, which is Lange's (1995) gradient form of EM.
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
from anovaspline.likelihood.shares import observed_shares

_PASSES = 2


class IncompleteLikelihood(Likelihood):
    """A likelihood of the `exact` cells' sums, with the expected sums of the others added.

    Each E-step averages some `sweeps`.
    """

    def __init__(self, exact: Likelihood, completions: Completions, sweeps: int = 2) -> None:
        assert exact.table is not None
        self.exact, self.completions, self.sweeps = exact, completions, sweeps
        self.n, self.table, self.evidence = exact.n, exact.table, exact.evidence
        self._scale = self.n / completions.sample.n
        self._field: Field | None = None
        self._sums, self._last = np.empty(0), np.empty(0)
        self._gaps = Gaps(0.0, None, np.empty(0))

    def expand(self, integrator: Integrator, θ: Floats) -> Expansion:
        field = integrator.field
        if not self._field or field.space is not self._field.space:
            self._last = θ
            self._shares = observed_shares(field.space, self.completions)
            self._impute(field, θ)
        return self._with_expected(self.exact.expand(integrator, θ))

    def renewed(self, integrator: Integrator, expansion: Expansion, pace: float) -> Expansion:
        observed = replace(expansion, T=expansion.T - self._sums)
        self._before = (
            self.completions.chains.copy(),
            self._sums,
            self._gaps,
            self._field,
            self._last,
        )
        θ, last, self._last = expansion.θ, self._last, expansion.θ
        # An error shrinks by the factor 1 − pace in each step. Imputing ahead of θ makes that
        # 1 − √pace (Nesterov's momentum), which is safe once the steps are small.
        root, step = np.sqrt(pace), θ - last
        θ = θ + (1 - root) / (1 + root) * step
        self._impute(integrator.field, θ)
        return self._with_expected(observed)

    def undo(self) -> None:
        self.completions.chains, self._sums, self._gaps, self._field, self._last = self._before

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
        self._sums = sums.mean(axis=0)
        self._gaps = Gaps(float(offset.mean()), noise, self._shares)

    def completed(self, sample: Sample) -> Sample:
        return self.completions.completed()

    def exact_value(self, expansion: Expansion) -> Expansion:
        """Return a fit's last expansion, with the observed cells' log-likelihood as its value."""
        assert expansion.gaps is not None
        θ = expansion.θ
        sums = self._sample_sums(θ)
        offset = self._scale * self.completions.log_integral(θ) - θ @ sums
        return replace(expansion, gaps=replace(expansion.gaps, offset=float(offset)))

    def _sample_sums(self, θ: Floats) -> Floats:
        """Return the sample's expected sums at a maximum θ, scaled to the table."""
        return self._sums


class StreamedLikelihood(IncompleteLikelihood):
    """The same for a table with more rows than its sample, from a θ that fits the sample.

    An E-step is then a pass over the table with new chains, so there are only two. Each takes the
    observed share of the way from the sample's maximum to the table's. A pass that is undone is
    not made again: new chains would run off to the same place, with no more passes to come back.
    """

    _steps = 0

    def _impute(self, field: Field, θ: Floats) -> None:
        assert self.table is not None
        new = not self._field or field.space is not self._field.space
        self._field, self._steps = field, 0 if new else self._steps + 1
        if self._steps < _PASSES:
            self._sums = self.table.total(
                partial(fresh_sums, field.space, field.sizes, θ, self.table.rows.censored)
            )
            self._gaps = Gaps(0.0, None, self._shares)

    def _sample_sums(self, θ: Floats) -> Floats:
        assert self._field is not None
        self.completions.chains.follow(self._field.space, self._field.sizes)
        return self._scale * self.completions.expected(θ)[0]
