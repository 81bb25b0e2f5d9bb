"""Some columns of a distribution, given one value for each of some others."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from anovaspline.arrays import Floats, blocks
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution, Marginal

_MARGINAL_ROWS = 512  # The cells of so many rows' marginals take a few megabytes.


@dataclass(frozen=True, eq=False)
class Section:
    """A `Density` in encoded values: a marginal or a conditional of a `distribution`, or all of it.

    Attributes
    ----------
    shown
        The columns that it is a density of, or that are still to be given. Any others are `fixed`
        or integrated out.
    fixed
        One row, with the values that were conditioned on.
    cache
        Results that other modules keep for as long as the section lives.
    """

    distribution: Distribution
    shown: tuple[int, ...]
    fixed: Observations
    cache: dict[Any, Floats] = field(default_factory=dict, init=False)

    @cached_property
    def modelled(self) -> list[int]:
        """The shown columns that have a distribution."""
        return [j for j in self.shown if j in self.distribution.modelled]

    @cached_property
    def given(self) -> list[int]:
        """The shown columns that still need a value."""
        return [j for j in self.shown if j not in self.distribution.modelled]

    @cached_property
    def for_ranking(self) -> Section:
        """The same section of the distribution that serves for ranks."""
        return replace(self, distribution=self.distribution.for_ranking)

    def rows(self, columns: dict[int, Floats], count: int) -> Observations:
        """Return this many rows with the values of some columns, beside the fixed ones."""
        y = np.empty((len(self.fixed.values), count))
        for j, fixed in enumerate(self.fixed.values):
            y[j] = columns.get(j, fixed)
        return Observations(y)

    @cached_property
    def _log_normalizer(self) -> float:
        return float(self.distribution.log_integral(self.fixed)[0])

    def log_joint(self, rows: Observations) -> Floats:
        """Return the `log_density`, before it is normalised over the modelled columns."""
        values = self.distribution.log_integral(rows)
        if rows.intervals and (censored := rows.censored & (values > -np.inf)).any():
            with np.errstate(divide="ignore"):
                values[censored] += np.log(self.distribution.probability(rows[censored]))
        return values

    def log_density(self, rows: Observations) -> Floats:
        """Return the log density of the exact cells, times the probability of any intervals."""
        values = self.log_joint(rows)
        if not self.given:
            return values - self._log_normalizer
        normalizers = self.distribution.log_integral(rows.without(self.modelled))
        # An impossible row stays impossible, whatever it is given.
        return values - np.where(values > -np.inf, normalizers, 0)

    @cached_property
    def marginal(self) -> Marginal:
        """The distribution of the first modelled column, where none is still to be given."""
        return self.distribution.marginal(self.modelled[0], self.fixed, alone=True)

    def marginals(self, j: int, rows: Observations) -> Iterator[tuple[slice, Marginal]]:
        """Yield blocks of the rows, each with the distributions of column j given the rest."""
        for block in blocks(len(rows), _MARGINAL_ROWS):
            yield block, self.distribution.marginal(j, rows[block])

    def without_impossible(self, rows: Observations) -> Observations:
        """Return the rows with any value of no density, such as an unseen label, made empty."""
        y = rows.values.copy()
        for j in self.shown:
            observed = np.flatnonzero(~np.isnan(y[j]))
            y[j, observed[~self.distribution.possible(j, y[j, observed])]] = np.nan
        return Observations(y, rows.intervals)
