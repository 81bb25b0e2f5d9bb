"""The best link of one column of numbers on some others: an exact relation, or else a trend."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from anovaspline.arrays import Bools, Floats
from anovaspline.axes.making.column import Column
from anovaspline.data.kinds import Discrete
from anovaspline.data.sample import Sample, row_keys
from anovaspline.data.times import DAY
from anovaspline.links.finding.regression import (
    DEGREES,
    Regression,
    Regressors,
    log_student,
    regress,
    rounded,
)
from anovaspline.links.formula import LOG, Factor, Formula, Product, value_of
from anovaspline.links.link import Numeric, Relation, Trend

_CHOOSING_ROWS, _FITTING_ROWS = 1024, 8192  # A close relation shows in a few hundred.
_SCREENING_ROWS = 30  # Besides two for each regressor.
_CURVED = 0.9995  # A trend needs no square that is more correlated than this with its column.
EXCEPTIONS = 0.02  # The share of the rows that may break an exact relation, as slips of typing do.
_DOUBLE, _SINGLE = 1e-11, 2e-6  # The relative error of a formula in double and in single precision.
_FLOOR = 0.01  # Of a column's least positive value: its logarithm and its powers stop there.
NEARLY_EXACT = (
    0.15  # Only a regression that leaves less of the standard deviation is tested for exactness.
)
_COARSEST = 0.5  # A column that is rounded to more of its standard deviation agrees by chance.
_SIMPLER = 0.02  # Nats per row that each further coefficient must gain, between rival formulas.
_WILD = 6  # A normal column's standard deviation is 1.5 median deviations, and a log-normal's 3.6.
_QUICK, _FULL = 2, 12  # Rounds of EM: between forward steps, and in a last fit.


class NumberLinks:
    """Finds links among the `numbers` of a sample, whose `columns` have been fitted alone."""

    def __init__(self, columns: Sequence[Column], sample: Sample, numbers: Sequence[int]) -> None:
        self.columns, self.sample = columns, sample
        self.y, w = sample.y[:, :_FITTING_ROWS], sample.weights[:_FITTING_ROWS]
        self.w, self.few = w / w.mean(), slice(_CHOOSING_ROWS)
        self.least = dict(
            zip(numbers, np.nanmin(sample.y[list(numbers)], axis=1).tolist(), strict=True)
        )
        self.factors = [factor for j in numbers for factor in self._factors(j)]
        self.owners = np.array([factor.column for factor in self.factors])
        self.sums = Regressors(
            np.array([self._where_defined(f) for f in self.factors]), self.w[self.few]
        )
        self.numbers, self.total = np.array(numbers), np.array([*map(self._is_total, self.factors)])
        Z, linear = self.sums.Z, np.searchsorted(self.owners, self.owners)
        correlations = np.abs((Z * Z[linear]).sum(axis=1)) / self.sums.seen.sum(axis=1).clip(1)
        # A logarithm makes a power law readable, so it goes only if it is straighter still.
        limits = {1.0: np.inf, 2.0: _CURVED, LOG: 1 - (1 - _CURVED) / 10}
        self.curved = correlations < [limits[factor.power] for factor in self.factors]
        with np.errstate(divide="ignore"):
            self.products = Regressors(np.log(np.abs(self.y[numbers, self.few])), self.w[self.few])

    def _factors(self, j: int) -> Iterator[Factor]:
        """Yield the functions of a column that a sum may hold."""
        yield Factor(j)
        y = self.sample.y[j]
        if self.columns[j].codec.is_time or len(np.unique(y[self.few])) < 4:
            return
        yield Factor(j, 2.0, floor=0.0 if self.least[j] >= 0 else -math.inf)
        if self.least[j] >= 0:
            yield Factor(j, LOG, floor=self._floor(j))
            if self.least[j] == 0:
                yield Factor(j, LOG, 1.0, _FLOOR)

    def _floor(self, j: int) -> float:
        y = np.abs(self.sample.y[j])
        return _FLOOR * float(y[y > 0].min(initial=np.inf))

    def _where_defined(self, factor: Factor) -> Floats:
        y = self.y[:, self.few]
        return np.where(
            (factor.power == LOG) & (y[factor.column] + factor.shift <= 0), np.nan, factor(y)
        )

    def _is_total(self, factor: Factor) -> bool:
        """Tell whether a factor is defined in every row that has its column."""
        return factor.power != LOG or self.least[factor.column] + factor.shift > 0

    def unexplained(self) -> dict[int, float]:
        """Return about the least share of each column's spread that all the others leave.

        That is from the inverse of a correlation matrix, without the rows that lie furthest out.
        It is 0 for the columns that must be left out so that enough rows are complete.
        """
        shares, seen = dict.fromkeys(self.numbers.tolist(), 0.0), self.sums.seen
        kept, complete = np.zeros(len(seen), dtype=bool), np.ones(seen.shape[1], dtype=bool)
        for j in sorted(shares, key=lambda j: np.isnan(self.y[j, self.few]).sum()):
            more, fewer = (
                kept | ((self.owners == j) & self.total),
                complete & ~np.isnan(self.y[j, self.few]),
            )
            if fewer.sum() < 2 * more.sum() + _SCREENING_ROWS:
                break
            kept, complete = more, fewer
        if not kept.any():
            return shares
        Z, owners = self.sums.Z[np.ix_(kept, complete)], self.owners[kept]
        ridge = 1e-9 * np.eye(len(Z))
        distances = np.einsum("ki,ki->i", Z, np.linalg.solve(Z @ Z.T / Z.shape[1] + ridge, Z))
        Z = Z[:, distances <= np.quantile(distances, 1 - 2 * EXCEPTIONS)]
        Σ = np.cov(Z) + ridge
        P = np.linalg.inv(Σ)
        for j in np.unique(owners).tolist():
            own = np.flatnonzero(owners == j)
            variances = np.diag(np.linalg.inv(P[np.ix_(own, own)])) / np.diag(Σ)[own]
            shares[j] = math.sqrt(np.abs(variances).min())
        return shares

    def closest(self, j: int, parents: Sequence[int]) -> int:
        """Return the parent that is most correlated with column j, on any of their scales."""
        theirs = np.isin(self.owners, parents)
        correlations = np.abs(self.sums.Z[theirs] @ self.sums.Z[self.owners == j].T).max(axis=1)
        return int(self.owners[theirs][correlations.argmax()])

    def _sum(self, t: Floats, allowed: Bools, rounds: int) -> list[Product]:
        return [(self.factors[k],) for k in sorted(self.sums.select(t[self.few], allowed, rounds))]

    def _fitted(
        self, t: Floats, products: Sequence[Product], rounds: int = _FULL
    ) -> Regression | None:
        if not products:
            return None
        return regress(np.array([value_of(p, self.y) for p in products]), t, self.w, rounds)

    def _monomial(self, j: int, parents: Collection[int]) -> list[Product]:
        """Return the one product of powers that column j is nearly proportional to, if any."""
        with np.errstate(divide="ignore"):
            t = np.log(np.abs(self.y[j]))
        timeless = [k for k in parents if not self.columns[k].codec.is_time]
        chosen = self.products.select(t[self.few], np.isin(self.numbers, timeless), _QUICK)
        chosen = sorted(self.numbers[chosen].tolist())
        with np.errstate(divide="ignore"):
            fit = regress(np.log(np.abs(self.y[chosen])), t, self.w, _FULL)
        if (
            not chosen
            or not fit
            or (left := fit.scale / (t[fit.rows].std() + 1e-300)) > NEARLY_EXACT
        ):
            return []
        factors = []
        for k, power in zip(chosen, rounded(fit, 4, 1e-9 + 4 * left**2)[1:].tolist(), strict=True):
            positive = self.least[k] >= 0
            if (power % 1 and not positive) or (power % 0.5 and left > 1e-3):
                return []
            floor = -math.inf if power == 1 or not positive else self._floor(k) * (power < 0)
            factors.append(Factor(k, power, floor=floor))
        return [tuple(factors)]

    def _units(self, j: int, products: Sequence[Product]) -> Floats:
        """Return the units in which coefficients are round. Between times and numbers, it is a day."""
        timed = self.columns[j].codec.is_time
        return np.array(
            [1.0, *(DAY ** (timed - self.columns[p[0].column].codec.is_time) for p in products)]
        )

    def _formula(
        self, j: int, fit: Regression, products: Sequence[Product], errors: float, relative: float
    ) -> Formula:
        constant, *coefficients = rounded(fit, errors, relative, self._units(j, products)).tolist()
        return Formula(constant, tuple(coefficients), tuple(products))

    def best(self, j: int, parents: Collection[int], loosest: float | None) -> Numeric | None:
        """Return column j's best link on some of the `parents`.

        That is an exact relation if it has one. Otherwise it is a trend, unless the `loosest` share
        of the spread that one may leave is `None`, or clearly cannot be reached.
        """
        y, allowed = self.y[j], np.isin(self.owners, list(parents))
        if self.columns[j].codec.is_time:
            allowed &= [factor.power == 1 for factor in self.factors]
        total = allowed & self.total & self.curved
        forms = [self._sum(y, total, _QUICK)]
        forms.append(self._sum(y, allowed, 0))
        if not self.columns[j].codec.is_time:
            forms.append(self._monomial(j, parents))
        steady = {tuple(forms[0]), *map(tuple, forms[2:])}  # Those that a trend may take.
        fits = [
            (form, fit)
            for form in dict.fromkeys(map(tuple, forms))
            if (fit := self._fitted(y, form))
        ]
        fits.sort(key=lambda pair: len(pair[0]))
        for form, fit in fits:
            if relation := self._relation(j, form, fit):
                return relation
        if loosest is None:
            return None
        trends = [self._trend(j, form, fit, ()) for form, fit in fits if form in steady]
        whole = isinstance(self.columns[j].codec.kind, Discrete)
        if self.least[j] > 0 and not (whole or self.columns[j].codec.is_time):
            form = tuple(self._sum(np.log(y), total, _QUICK))
            if fit := self._fitted(np.log(y), form):
                ends = self._floor(j), float(np.nanmax(self.sample.y[j]))
                trends.append(self._trend(j, form, fit, ends))
        if not (whole or self.columns[j].codec.is_time) and _is_wild(y):
            trends += self._proportional(j, parents, total)
        best = max(trends, key=lambda trend: trend.gain - _SIMPLER * trend.dimension, default=None)
        return best if best and best.left <= loosest else None

    def _size(self, j: int) -> Factor:
        """Return the logarithm of a column's size, which levels off among its smallest tenth."""
        sizes = np.abs(self.y[j])
        return Factor(j, LOG, float(np.quantile(sizes[sizes > 0], 0.1)), absolute=True)

    def _proportional(self, j: int, parents: Collection[int], allowed: Bools) -> list[Trend]:
        """Return a linear trend whose errors are in proportion to the closest parent's size, if any.

        Over several orders of magnitude, equal weights would fit the few largest rows alone.
        """
        size = self._size(self.closest(j, list(parents)))
        w = self.w * np.exp(-2 * np.nan_to_num(size(self.y), nan=np.inf, posinf=300))
        linear = allowed & [factor.power == 1 for factor in self.factors]
        chosen = Regressors(self.sums.X, w[self.few] / w.mean()).select(
            self.y[j, self.few], linear, _QUICK
        )
        form = [(self.factors[k],) for k in sorted(chosen)]
        if size.column not in self.owners[chosen]:
            return []
        fit = regress(np.array([value_of(p, self.y) for p in form]), self.y[j], w / w.mean(), _FULL)
        if not fit:
            return []
        spread = Formula(-float(size(self.y)[fit.rows].mean()), (1.0,), ((size,),))
        return [self._trend(j, form, fit, (), spread)]

    def _relation(self, j: int, products: Sequence[Product], fit: Regression) -> Relation | None:
        """Return the exact relation of this form, if nearly every row of the sample keeps it."""
        column, y = self.columns[j], self.sample.y
        spread = self.y[j, fit.rows].std()
        if not fit.scale < NEARLY_EXACT * spread:
            return None
        # Any few points lie on some curve.
        parents = Formula(0, (), products).columns
        distinct = len(np.unique(row_keys(self.y[parents][:, fit.rows])))
        if distinct < 2 * len(products) + (len(products) > len(parents)) * _SCREENING_ROWS / 3 + 1:
            return None
        whole, precision = isinstance(column.codec.kind, Discrete), column.codec.precision
        unit = 1.0 if whole else float(precision.units[0]) if precision else 0.0
        if fit.scale > max(unit, 1e-4 * spread):
            return None
        trials = [(0.0, _DOUBLE)]
        trials += [(0.0, _SINGLE)] * (not (column.codec.is_time or whole))
        trials += [(unit, trials[-1][1])] * bool(0 < unit < _COARSEST * spread)
        for window, error in trials:
            if (
                window and not whole
            ):  # Rounding errors have light tails, and least squares suit them.
                fit = self._fitted(self.y[j], products, _QUICK) or fit
            formula = self._formula(j, fit, products, 4, error / 4)
            sizes = (
                abs(c) * np.abs(value_of(p, self.y)[fit.rows]).mean()
                for c, p in zip(formula.coefficients, products, strict=True)
            )
            magnitude = float(sum(sizes) + spread)
            if error * magnitude > 1e-3 * spread or (window and not formula.is_simple):
                continue
            if abs(formula.constant) < error * magnitude:
                formula = replace(formula, constant=0.0)
            margin = column.candidates[0]()
            link = Relation(
                column=j,
                margin=margin,
                formula=formula,
                unit=window,
                whole=whole,
                error=error,
                magnitude=magnitude,
            )
            known = ~np.isnan(y[[j, *link.parents]]).any(axis=0)
            counts, broken = self.sample.counts[known], link.is_broken(y)[known]
            # A column that is nearly always 0 would agree with any other such.
            varied = counts[y[j, known] != np.median(y[j, known])].sum()
            if (
                counts[broken].sum() <= EXCEPTIONS * varied
                and np.count_nonzero(y[j, known] != np.median(y[j, known])) >= len(products) + 5
            ):
                link = replace(
                    link,
                    unit=1.0 if whole else window,
                    chance=(counts[broken].sum() + 0.5) / (counts.sum() + 1),
                )
                gain = link.log_height - np.average(margin.log_base(y[j, known]), weights=counts)
                return replace(
                    link, gain=max(float(gain), 0.0), left=float(window / math.sqrt(12) / spread)
                )
        return None

    def _trend(
        self,
        j: int,
        products: Sequence[Product],
        fit: Regression,
        logged: Sequence[float],
        log_spread: Formula | None = None,
    ) -> Trend:
        """Return the trend of this form, with its spread and its gain."""
        column, y, w = self.columns[j], self.y[:, fit.rows], self.w[fit.rows]
        t = np.log(y[j]) if logged else y[j]
        # Errors in the parents flatten the slopes by about the share of the variance that is left.
        flattening = min((fit.scale / (t.std() + 1e-300)) ** 2, 1e-3)
        formula = self._formula(j, fit, products, 1, 1e-9 + 2 * flattening)
        if formula.is_plain_sum and not (logged or log_spread):
            # A difference then keeps its grid, and any edge at 0.
            differences = t - replace(formula, constant=0.0)(y)
            middle = float(f"{np.quantile(differences, 0.5, method='lower'):.12g}")
            one_sided = differences.min() >= 0 and middle < np.ptp(differences)
            formula = replace(formula, constant=0.0 if one_sided else middle)
        parents = self.sample.y[formula.columns]
        link = Trend(
            column=j,
            formula=formula,
            ranges=np.c_[np.nanmin(parents, axis=1), np.nanmax(parents, axis=1)],
            logged=tuple(logged),
            whole=isinstance(column.codec.kind, Discrete),
            decimals=12 - math.ceil(math.log10(np.abs(t).max() + 1e-280)),
        )
        errors = fit.residuals[fit.rows]
        if log_spread or not (link.whole or formula.is_plain_sum):
            link = replace(link, log_spread=log_spread or self._log_spread(fit, formula))
        σ = np.exp(link.log_spread(y))
        # A column that is rounded cannot be predicted more closely than its own rounding.
        least = max(column.rounding / math.sqrt(12), 1e-9 * np.median(np.abs(y[j]))) / (
            y[j] if logged else 1
        )
        σ = np.maximum(σ * _scale(errors / σ, w), least)
        own = log_student(errors / σ) - np.log(σ) - (t if logged else 0)
        gain = float(np.average(own - column.candidates[0]().log_base(y[j]), weights=w))
        return replace(link, gain=gain, left=math.exp(-max(gain, 0)))

    def _log_spread(self, fit: Regression, mean: Formula) -> Formula:
        """Return log σ, with mean 0, from a regression of the log errors on the parents."""
        sizes = np.where(fit.rows, np.log(np.abs(fit.residuals) + fit.scale / 4), np.nan)
        gentle = [f.power != 2 and self._is_total(f) for f in self.factors]
        products = self._sum(sizes, np.isin(self.owners, mean.columns) & gentle, 0)
        if not (spread := self._fitted(sizes, products, 0)):
            return Formula()
        # The constant inside the logarithm tames small errors, and flattens the slopes by this.
        slopes = spread.β[1:] * 1.5
        formula = Formula(0.0, tuple(slopes.tolist()), tuple(products))
        return replace(formula, constant=-float(formula(self.y)[fit.rows].mean()))


def _scale(errors: Floats, w: Floats) -> float:
    """Return the maximum-likelihood scale of Student's t."""
    scale = float(np.abs(errors).mean()) + 1e-300
    for _ in range(6):
        u = w / (DEGREES + (errors / scale) ** 2)
        scale = math.sqrt(u @ errors**2 / u.sum()) + 1e-150
    return scale


def _is_wild(y: Floats) -> bool:
    """Tell whether a column's standard deviation is many times the typical deviation."""
    y = y[~np.isnan(y)]
    return bool(y.std() > _WILD * np.median(np.abs(y - np.median(y))))
