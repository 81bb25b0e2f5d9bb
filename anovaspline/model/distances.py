"""Hellinger and Kullback–Leibler distances between two densities."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from anovaspline.arrays import Floats, gauss_legendre
from anovaspline.errors import DataError
from anovaspline.model.density import Density
from anovaspline.model.sampling import draw

_DRAWS = 50_000
_LEVELS = 1 / (1 + np.exp(-np.linspace(logit(1e-12), -logit(1e-12), 601)))


def hellinger(p: Any, q: Any) -> float:
    """The Hellinger distance h, where h² = ½ ∫ (√p − √q)².

    Both are a `Density` over the same columns. For one column, either may be a continuous SciPy
    distribution, and the integral is by quadrature. For more it is the mean over 100,000 draws.

    Examples
    --------
    >>> from scipy import stats
    >>> round(hellinger(stats.norm(0, 1), stats.norm(1, 1)) ** 2, 5)  # 1 − exp(−1/8)
    0.1175
    """
    log_p, log_q, log_weights = _compare(p, q)
    roots = np.exp((np.array([log_p, log_q]) + log_weights) / 2)
    return float(np.sqrt(min(np.sum((roots[0] - roots[1]) ** 2) / 2, 1)))


def kl_divergence(p: Any, q: Any) -> float:
    """∫ p log(p / q) in nats, between the same kinds of density as `hellinger`."""
    log_p, log_q, log_weights = _compare(p, q)
    mass_p, mass_q = np.exp(log_p + log_weights), np.exp(log_q + log_weights)
    held = mass_p > 0
    # Adding q − p, which integrates to 0, leaves an integrand that is never negative.
    return float(mass_p[held] @ (log_p[held] - log_q[held]) + np.sum(mass_q - mass_p))


def _compare(p: Any, q: Any) -> tuple[Floats, Floats, Floats]:
    """log p, log q and log weights at points that integrate over both."""
    for d in (p, q):
        if not hasattr(d, "logpdf"):
            raise DataError(f"{d!r} is not a density. Pass a fitted model or a SciPy distribution.")
    ours = [d for d in (p, q) if isinstance(d, Density)]
    for density in ours:
        density._require_joint("A distance")
    names = [set(d.columns) for d in ours]
    if any(len(n) > 1 for n in names) and (len(ours) < 2 or names[0] != names[1]):
        raise DataError(f"The densities must have the same columns, not {names}. Use marginal.")
    if ours and (len(ours[0].columns) > 1 or any(_is_discrete(d) for d in ours)):
        return _at_draws(p, q)
    edges = np.concatenate([_edges(d) for d in (p, q)])
    y, weights = gauss_legendre(np.unique(edges[np.isfinite(edges)]), 4)
    atoms = np.unique(np.concatenate([_atoms(d) for d in (p, q)]))
    smooth = ~np.isin(y, atoms) & (weights > 0)
    log_p, log_q = (
        np.r_[
            _logpdf(d, y[smooth]), np.where(np.isin(atoms, _atoms(d)), _logpdf(d, atoms), -np.inf)
        ]
        for d in (p, q)
    )
    return log_p, log_q, np.log(np.r_[weights[smooth], np.ones(len(atoms))])


def _is_discrete(density: Density) -> bool:
    j = density._positions[0]
    splines = density._law.space.axes[j].splines
    return bool(density._codecs[j].labels or (splines and splines.measure.on_integers))


def _atoms(density: Any) -> Floats:
    return (
        density._law.space.axes[density._positions[0]].atoms
        if isinstance(density, Density)
        else np.empty(0)
    )


def _edges(density: Any) -> Floats:
    """Quantiles, the ends of the support, and the breaks at which the density may jump."""
    levels = np.r_[0, _LEVELS, 1]
    if not isinstance(density, Density):
        return np.asarray(density.ppf(levels) if hasattr(density, "ppf") else density.icdf(levels))
    splines = density._law.space.axes[density._positions[0]].splines
    breaks = splines.coordinate.inverse(splines.breaks) if splines else np.empty(0)
    return np.r_[density._profile.quantiles(levels)[0], breaks]


def _logpdf(density: Any, y: Floats) -> Floats:
    if not isinstance(density, Density):
        return np.asarray(density.logpdf(y))
    rows = np.repeat(density._evidence, len(y), axis=1)
    rows[density._positions[0]] = y
    return density._logpdf(rows)


def _at_draws(p: Any, q: Any) -> tuple[Floats, Floats, Floats]:
    """Draws from both densities, each weighted by the reciprocal of their even mixture."""
    if not isinstance(p, Density) or not isinstance(q, Density):
        raise DataError("A discrete density can only be compared with another Density.")
    frames = []
    for d in (p, q):
        y = draw(d._law, d._evidence, _DRAWS, np.random.default_rng(0))
        frames.append(
            pd.DataFrame(
                {
                    name: d._codecs[j].decode(y[j])
                    for name, j in zip(p.columns, _aligned(p, d), strict=True)
                }
            )
        )
    table = pd.concat(frames)
    rows = [
        d._rows(table.set_axis(p.columns if len(d.columns) > 1 else d.columns, axis=1))
        for d in (p, q)
    ]
    logs = np.array([d._logpdf(y) for d, y in zip((p, q), rows, strict=True)])
    for a, b in zip(_aligned(p, p), _aligned(p, q), strict=True):
        # Where only one has a point mass, the other's density counts for nothing.
        first, second = _is_point_mass(p, a, rows[0][a]), _is_point_mass(q, b, rows[1][b])
        logs[0, second & ~first & (logs[1] > -np.inf)] = logs[
            1, first & ~second & (logs[0] > -np.inf)
        ] = -np.inf
    return logs[0], logs[1], -np.logaddexp(*logs) - np.log(_DRAWS)


def _aligned(p: Density, d: Density) -> list[int]:
    return d._find(p.columns) if len(p.columns) > 1 else list(d._positions)


def _is_point_mass(density: Density, j: int, y: Floats) -> Any:
    axis = density._law.space.axes[j]
    if axis.splines is None or axis.splines.measure.on_integers:
        return np.ones(len(y), dtype=bool)
    return axis.atom_index(y) >= 0 if len(axis.atoms) else np.zeros(len(y), dtype=bool)
