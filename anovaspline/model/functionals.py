"""Integrals against a density: moments, entropy and the joint distribution function.

Each takes one row y of evidence, or several. Where there is no junction tree, it averages draws.
"""

from collections.abc import Sequence

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.columns.axis import Axis, Rule
from anovaspline.columns.ties import tie_tolerance
from anovaspline.integrate.exact import Exact
from anovaspline.integrate.field import ROW
from anovaspline.integrate.kernels import normalise
from anovaspline.integrate.rowwise import RowSums
from anovaspline.model.law import Law, patterns
from anovaspline.model.profile import Profile
from anovaspline.model.sampling import draw
from anovaspline.space.design import blocks

_CELLS = 8e6
_DRAWS = 50_000


def _free(y: Floats) -> list[int]:
    return np.flatnonzero(np.isnan(y[:, 0])).tolist()


def _draws(law: Law, y: Floats, count: int = _DRAWS) -> Floats:
    return draw(law, y, count, np.random.default_rng(0))


def moments(law: Law, y: Floats, columns: Sequence[int]) -> tuple[Floats, Floats]:
    """The mean and covariance of some missing columns. One that does not exist is inf or NaN."""
    sizes = law.rule_for(_free(y), _CELLS)
    rules = [law.space.axes[j].rule((sizes or law.sizes)[j]) for j in columns]
    if sizes is None:
        values = _draws(law, y)[list(columns)]
        mean, covariance = values.mean(axis=1), np.atleast_2d(np.cov(values))
    else:
        exact = Exact(law.field(y, sizes), np.inf)
        calibration, slots = (
            exact.calibrate(law.θ).calibration,
            [exact.tree.slots[j,] for j in columns],
        )
        finite = [np.nan_to_num(rule.values, posinf=0, neginf=0) for rule in rules]
        p = [calibration.marginals[slot] for slot in slots]
        mean, covariance = np.array([*map(np.dot, p, finite)]), np.empty((len(slots), len(slots)))
        for a, slot in enumerate(slots):
            change = np.zeros(exact.tree.length)
            change[slot] = finite[a] - mean[a]
            moved = calibration.covariances(change)
            covariance[a] = [moved[other] @ (finite[b] - mean[b]) for b, other in enumerate(slots)]
            covariance[a, a] += p[a] @ np.nan_to_num(rules[a].variances, posinf=0)
        covariance = (covariance + covariance.T) / 2
    for a, rule in enumerate(rules):
        mean[a] += sum(rule.values[np.isinf(rule.values)].tolist())
        if not np.isfinite(rule.variances).all():
            covariance[a] = covariance[:, a] = np.nan
            covariance[a, a] = np.inf
    return mean, covariance


def on_nodes(law: Law, y: Floats, columns: Sequence[int]) -> tuple[list[Rule], Floats] | None:
    """The rules of some missing columns and the probabilities of their nodes, if affordable."""
    if (sizes := law.rule_for(_free(y), _CELLS, tuple(columns))) is None:
        return None
    exact = Exact(law.field(y, sizes), np.inf, keep=tuple(columns))
    rules = [exact.field.rules[j] for j in columns]
    return rules, normalise(exact.log_normalizers(law.θ)[None])[0].reshape([len(r) for r in rules])


def divergence(law: Law, y: Floats, columns: Sequence[int]) -> float:
    """The divergence of some missing columns' marginal from their base measures."""
    if not columns:
        return 0.0
    if len(columns) == len(_free(y)) and (sizes := law.rule_for(columns, _CELLS)):
        belief = Exact(law.field(y, sizes), np.inf).calibrate(law.θ)
        return float(law.θ @ belief.mean - belief.log_normalizer)
    if len(columns) <= 5 and (table := on_nodes(law, y, columns)):
        rules, p = table
        total = float(np.sum(p * np.log(p)))
        for k, rule in enumerate(rules):
            total -= np.moveaxis(p, k, 0).reshape(len(rule), -1).sum(axis=1) @ np.log(rule.weights)
        return total
    hidden = [j for j in _free(y) if j not in columns]
    rows = law.hide(_draws(law, y, 2000 if hidden and len(columns) > 2 else _DRAWS // 5), hidden)
    bases = sum(law.space.axes[j].log_base(rows[j]) for j in columns)
    return float(np.mean(law.log_integral(rows) - bases) - law.log_integral(y)[0])


def entropy(law: Law, y: Floats, columns: Sequence[int]) -> float:
    """−E log f of some missing columns."""
    bases = sum(Profile.of(law, j, y).expected_log_base() for j in columns)
    return -divergence(law, y, columns) - bases


def _shares_below(axis: Axis, rule: Rule, limits: Floats) -> Floats:
    """The share of each node's cell that is at or below each limit: (limits, nodes)."""
    shares = np.empty((len(limits), len(rule)))
    shares[:, len(rule) - len(axis.atoms) :] = (
        axis.atoms - tie_tolerance(axis.atoms) <= limits[:, None]
    )
    if axis.splines:
        weights = rule.weights[: len(rule) - len(axis.atoms)] / axis.share
        v = axis.splines.measure.cdf(limits)[:, None]
        shares[:, : len(weights)] = np.clip((v - np.cumsum(weights)) / weights + 1, 0, 1)
    return shares


def joint_cdf(law: Law, y: Floats, limits: Floats) -> Floats:
    """P(Y_j ≤ limits_j for all j) given each row of y. A limit that is NaN is no limit."""
    limits, values = np.where(np.isnan(limits), np.inf, limits), np.empty(y.shape[1])
    for free, rows in patterns(y):
        if (sizes := law.rule_for(free, 5e5)) is None:
            sample = _draws(law, y[:, rows[:1]])[free]
            values[rows] = [(sample <= limits[free, row, None]).all(axis=0).mean() for row in rows]
            continue
        whole = RowSums(law.space, sizes, len(rows)).at(law.θ, y[:, rows])
        for part in blocks(len(rows), max(int(_CELLS / law.cost(sizes)), 1)):
            exact = Exact(law.field(y[:, rows[part]], sizes), np.inf, conditional=True)
            tables = exact.tables.weighted(exact.tables.splines(law.θ))
            for j, rule in exact.field.rules.items():
                shares = _shares_below(law.space.axes[j], rule, limits[j, rows[part]])
                tables[exact.tree.slots[ROW, j]] += np.log(np.maximum(shares, 1e-300)).ravel()
            values[rows[part]] = np.exp(exact.tree.collect(tables) - whole[part])
    return np.where(values < 1e-200, 0, np.minimum(values, 1))
