"""The forms that a formula may take: a sum of some columns' functions, or a product of powers."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints
from anovaspline.axes.making.column import Column
from anovaspline.data.kinds import Discrete
from anovaspline.data.sample import Sample
from anovaspline.data.times import DAY
from anovaspline.links.evaluation import values_of
from anovaspline.links.finding.keyed import keyed_forms
from anovaspline.links.finding.regression import FULL, QUICK, Regression, regress, rounded
from anovaspline.links.finding.stepwise import Regressors
from anovaspline.links.formula import LOG, Factor, Form, Formula

EXCEPTIONS = 0.02  # The share of the rows that may break an exact relation, as slips of typing do.
NEARLY_EXACT = 0.15  # A regression is tested for exactness if it leaves less of the spread.
_CHOOSING_ROWS, _FITTING_ROWS = 1024, 2048  # A close relation shows in a few hundred.
_SCREENING_ROWS = 30  # Besides two for each regressor.
_FEWEST_VALUES = 4  # A column with fewer enters only linearly, since any curve fits three points.
# A trend needs no function that is more correlated than this with its column. A logarithm makes a
# power law readable, so it goes only if it is straighter still.
_STRAIGHTEST = {1.0: np.inf, 2.0: 0.9995, LOG: 0.99995}
_FLOOR = 0.01  # Of a column's least positive value: its logarithm and its powers stop there.
_ANY_POWER = 1e-3  # Unless a product leaves less of the spread, its powers are multiples of ½.


class Forms:
    """The candidate functions of a sample's `numbers`, whose `columns` have been fitted alone.

    Attributes
    ----------
    y, w
        The rows that coefficients are fitted to, and their weights. Forms are chosen on the `few`.
    factors, owners
        Each column itself, its square and its logarithm; and the column of each factor.
    total, curved
        Whether a factor is defined in every row that has its column, and is no copy of the column.
    sums, products
        The factors, and the logarithms of the columns' sizes, as regressors.
    keyed
        For each column, any forms that it nearly keeps whose constant depends on one of the `keys`.
    """

    def __init__(
        self, columns: Sequence[Column], sample: Sample, numbers: Sequence[int], keys: Sequence[int]
    ) -> None:
        self.columns, self.sample, self.numbers = columns, sample, np.array(numbers)
        self.y, w = sample.y[:, :_FITTING_ROWS], sample.weights[:_FITTING_ROWS]
        self.w, self.few = w / w.mean(), slice(_CHOOSING_ROWS)
        self.least = {j: float(np.nanmin(sample.y[j])) for j in numbers}
        self.factors = [factor for j in numbers for factor in self._factors(j)]
        self.owners = np.array([factor.column for factor in self.factors])
        self.powers = np.array([factor.power for factor in self.factors])
        self.total = np.array(
            [f.power != LOG or self.least[f.column] + f.shift > 0 for f in self.factors]
        )
        values = np.array([self._where_defined(factor) for factor in self.factors])
        self.sums = Regressors(values, self.w[self.few])
        straightness = self.sums.correlations(np.searchsorted(self.owners, self.owners).tolist())
        self.curved = np.abs(straightness) < [_STRAIGHTEST[f.power] for f in self.factors]
        self.products = Regressors(_log_sizes(self.y[numbers, self.few]), self.w[self.few])
        self.keyed: dict[int, list[Form]] = {j: [] for j in numbers}
        for j, form in keyed_forms(sample, [j for j in numbers if not self.is_time(j)], keys):
            self.keyed[j].append(form)

    def _factors(self, j: int) -> Iterator[Factor]:
        yield Factor(j)
        values = np.unique(self.y[j, self.few])
        if self.is_time(j) or np.count_nonzero(~np.isnan(values)) < _FEWEST_VALUES:
            return
        yield Factor(j, 2.0, floor=0.0 if self.least[j] >= 0 else -math.inf)
        if self.least[j] >= 0:
            yield Factor(j, LOG, floor=self.floor(j))
        if self.least[j] == 0:
            yield Factor(j, LOG, 1.0, _FLOOR)

    def _where_defined(self, factor: Factor) -> Floats:
        y = self.y[:, self.few]
        undefined = (factor.power == LOG) & (y[factor.column] + factor.shift <= 0)
        return np.where(undefined, np.nan, values_of([[factor]], y)[0])

    def is_time(self, j: int) -> bool:
        """Tell whether column j holds times or durations, which only ever add."""
        return self.columns[j].codec.is_time

    def is_whole(self, j: int) -> bool:
        """Tell whether column j holds whole numbers."""
        return isinstance(self.columns[j].codec.kind, Discrete)

    def floor(self, j: int) -> float:
        """Return a value far below the least size that column j has, other than 0."""
        sizes = np.abs(self.sample.y[j])
        return _FLOOR * float(sizes[sizes > 0].min(initial=np.inf))

    def unexplained(self) -> dict[int, float]:
        """Return about the least share of each column's spread that all the others leave."""
        empty = np.isnan(self.y[:, self.few])
        shares = _unexplained(self.sums.Z[self.total], self.owners[self.total], empty)
        # The sums lack the logarithm of a column that is not positive. A product may still hold it.
        zeros = np.mean(self.y[self.numbers, self.few] == 0, axis=1)
        factors = np.isin(self.numbers, self.owners[self.powers == 2]) & (zeros <= EXCEPTIONS)
        if any(self.least[j] <= 0 for j in self.numbers[factors]):
            by_products = _unexplained(self.products.Z[factors], self.numbers[factors], empty)
            shares |= {j: min(shares[j], s) for j, s in by_products.items() if s < NEARLY_EXACT}
        return shares

    def closest(self, j: int, parents: Collection[int]) -> int:
        """Return the parent that is most correlated with column j, on any of their scales."""
        theirs = np.isin(self.owners, list(parents))
        correlations = np.abs(self.sums.Z[theirs] @ self.sums.Z[self.owners == j].T).max(axis=1)
        return int(self.owners[theirs][correlations.argmax()])

    def sum(self, t: Floats, allowed: Bools, rounds: int, w: Floats | None = None) -> Form:
        """Return the sum of `allowed` factors that predicts t best, perhaps under other weights."""
        regressors = self.sums if w is None else Regressors(self.sums.X, w[self.few])
        chosen = regressors.select(t[self.few], allowed, rounds)
        return tuple((self.factors[k],) for k in sorted(chosen))

    def product(self, j: int, parents: Collection[int]) -> Form:
        """Return the one product of powers that column j is nearly proportional to, if any."""
        t, timeless = _log_sizes(self.y[j]), [k for k in parents if not self.is_time(k)]
        places = self.products.select(t[self.few], np.isin(self.numbers, timeless), QUICK)
        chosen = sorted(self.numbers[places].tolist())
        if not chosen or not (fit := regress(_log_sizes(self.y[chosen]), t, self.w, FULL)):
            return ()
        if (left := fit.scale / (t[fit.rows].std() + 1e-300)) > NEARLY_EXACT:
            return ()
        # Errors in the parents flatten the powers by about the share of the variance that is left.
        powers = rounded(fit, errors=4, relative=1e-9 + 4 * left**2)[1:].tolist()
        factors = []
        for k, power in zip(chosen, powers, strict=True):
            positive = self.least[k] >= 0
            if (power % 1 and not positive) or (power % 0.5 and left > _ANY_POWER):
                return ()
            floor = -math.inf if power == 1 or not positive else self.floor(k) * (power < 0)
            factors.append(Factor(k, power, floor=floor))
        return (tuple(factors),)

    def fitted(
        self, t: Floats, form: Form, rounds: int = FULL, w: Floats | None = None
    ) -> Regression | None:
        """Return the regression of t on a form's products, if there is one."""
        if not form:
            return None
        return regress(values_of(form, self.y), t, self.w if w is None else w, rounds)

    def formula(
        self, j: int, form: Form, fit: Regression, errors: float, relative: float
    ) -> Formula:
        """Return a fit with round coefficients. Between times and numbers, their unit is a day."""
        units = [DAY ** (self.is_time(j) - self.is_time(product[0].column)) for product in form]
        constant, *coefficients = rounded(fit, errors, relative, np.array([1.0, *units])).tolist()
        return Formula(constant, tuple(coefficients), form)


def _log_sizes(y: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(np.abs(y))


def _unexplained(Z: Floats, owners: Ints, empty: Bools) -> dict[int, float]:
    """Return the least share that is left of any of each owner's standardised functions Z.

    That is from the inverse of their correlation matrix, without the rows that lie furthest out.
    It is 0 for the columns that must be left out so that enough rows have no `empty` cell.
    """
    shares = dict.fromkeys(owners.tolist(), 0.0)
    kept, complete = np.zeros(len(Z), dtype=bool), np.ones(Z.shape[1], dtype=bool)
    for j in sorted(shares, key=lambda j: empty[j].sum()):
        more, fewer = kept | (owners == j), complete & ~empty[j]
        if fewer.sum() < 2 * more.sum() + _SCREENING_ROWS:
            break
        kept, complete = more, fewer
    if not kept.any():
        return shares
    Z, owners = Z[np.ix_(kept, complete)], owners[kept]
    ridge = 1e-9 * np.eye(len(Z))
    distances = np.einsum("ki,ki->i", Z, np.linalg.solve(Z @ Z.T / Z.shape[1] + ridge, Z))
    Σ = np.cov(Z[:, distances <= np.quantile(distances, 1 - 2 * EXCEPTIONS)]) + ridge
    precision = np.linalg.inv(Σ)
    for j in np.unique(owners).tolist():
        own = np.flatnonzero(owners == j)
        variances = np.diag(np.linalg.inv(precision[np.ix_(own, own)])) / np.diag(Σ)[own]
        shares[j] = math.sqrt(np.abs(variances).min())
    return shares
