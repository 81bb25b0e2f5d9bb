"""Hellinger and Kullback–Leibler distances between two densities."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from anovaspline.arrays import Floats, gauss_legendre
from anovaspline.axes.axis import Axis
from anovaspline.data.kinds import Categorical, Discrete
from anovaspline.distribution.density import Density
from anovaspline.errors import DataError

# The quantiles at these levels cut the line into cells for quadrature. They are evenly spaced in
# log odds, so that the cells follow both tails out to a probability of 1e-12.
_LEVELS = 1 / (1 + np.exp(-np.linspace(logit(1e-12), -logit(1e-12), 601)))
_NODES_PER_CELL = 4  # Gauss–Legendre is then exact to degree 7 on each cell.


def hellinger(p: Any, q: Any) -> float:
    """Return the Hellinger distance h, where h² = ½ ∫ (√p − √q)².

    Both are a `Density` over the same columns. For one column, either may be a continuous SciPy
    distribution, and the integral is by quadrature. For more it is the mean over 100,000 draws.

    Examples
    --------
    >>> from scipy import stats
    >>> round(hellinger(stats.norm(0, 1), stats.norm(1, 1)) ** 2, 5)  # 1 − exp(−1/8)
    0.1175
    """
    log_p, log_q, log_masses = _compare(p, q)
    root_p, root_q = np.exp((log_p + log_masses) / 2), np.exp((log_q + log_masses) / 2)
    squared = np.sum((root_p - root_q) ** 2) / 2
    return float(np.sqrt(min(squared, 1)))


def kl_divergence(p: Any, q: Any) -> float:
    """Return ∫ p log(p / q) in nats, between the same kinds of density as `hellinger`."""
    log_p, log_q, log_masses = _compare(p, q)
    mass_p, mass_q = np.exp(log_p + log_masses), np.exp(log_q + log_masses)
    held = mass_p > 0
    # Adding q − p, which integrates to 0, leaves an integrand that is never negative.
    return float(mass_p[held] @ (log_p[held] - log_q[held]) + np.sum(mass_q - mass_p))


def _compare(p: Any, q: Any) -> tuple[Floats, Floats, Floats]:
    """Return log p, log q and log m at nodes yᵢ, with masses mᵢ such that ∫ g ≈ Σ mᵢ g(yᵢ)."""
    for d in (p, q):
        if not hasattr(d, "logpdf"):
            raise DataError(f"{d!r} is not a density. Pass a fitted model or a SciPy distribution.")
    ours = [d for d in (p, q) if isinstance(d, Density)]
    for density in ours:
        density.require_joint("A distance")
    names = [set(d.columns) for d in ours]
    if any(len(n) > 1 for n in names) and (len(ours) < 2 or names[0] != names[1]):
        listed = [sorted(n) for n in names]
        raise DataError(f"The densities must have the same columns, not {listed}. Use marginal.")
    if ours and (len(ours[0].columns) > 1 or any(_is_discrete(d) for d in ours)):
        return _at_draws(p, q)
    edges = np.concatenate([_edges(d) for d in (p, q)])
    y, masses = gauss_legendre(np.unique(edges[np.isfinite(edges)]), _NODES_PER_CELL)
    atoms = np.unique(np.concatenate([_atoms(d) for d in (p, q)]))
    smooth = ~np.isin(y, atoms) & (masses > 0)

    def at_nodes(d: Any) -> Floats:
        at_atoms = np.where(np.isin(atoms, _atoms(d)), _logpdf(d, atoms), -np.inf)
        return np.r_[_logpdf(d, y[smooth]), at_atoms]

    return at_nodes(p), at_nodes(q), np.log(np.r_[masses[smooth], np.ones(len(atoms))])


def _is_discrete(density: Density) -> bool:
    return isinstance(density.kinds[density.columns[0]], Categorical | Discrete)


def _axis(density: Density) -> Axis:
    return density.section.distribution.axes[density.section.shown[0]]


def _atoms(density: Any) -> Floats:
    return _axis(density).atoms if isinstance(density, Density) else np.empty(0)


def _edges(density: Any) -> Floats:
    """Return quantiles, the ends of the support, and the breaks at which the density may jump."""
    levels = np.r_[0, _LEVELS, 1]
    if not isinstance(density, Density):
        return np.asarray(density.ppf(levels) if hasattr(density, "ppf") else density.icdf(levels))
    return np.r_[density.section.marginal.quantiles(levels)[0], _axis(density).partition]


def _logpdf(density: Any, y: Floats) -> Floats:
    if not isinstance(density, Density):
        return np.asarray(density.logpdf(y))
    section = density.section
    return section.log_density(section.rows({section.shown[0]: y}, len(y)))


def _at_draws(p: Any, q: Any) -> tuple[Floats, Floats, Floats]:
    """Return what `_compare` does, at N draws from each density with masses 1 / N(p + q)."""
    if not isinstance(p, Density) or not isinstance(q, Density):
        raise DataError("A discrete density can only be compared with another Density.")
    # Several columns are matched by name, and a single one whatever its name.
    several = len(p.columns) > 1
    places = {d: d.positions_of(p.columns) if several else d.section.shown for d in (p, q)}
    draws = []
    for d in (p, q):
        y = d.section.distribution.draws(d.section.fixed)
        draws.append(pd.DataFrame({k: d.codecs[j].decode(y[j]) for k, j in enumerate(places[d])}))
    logs, point_masses = [], []
    for d in (p, q):
        rows = d.encode(pd.concat(draws).set_axis([d.codecs[j].name for j in places[d]], axis=1))
        axes = d.section.distribution.axes
        logs.append(d.section.log_density(rows))
        point_masses.append([axes[j].is_point_mass(rows.values[j]) for j in places[d]])
    log_p, log_q = logs
    for in_p, in_q in zip(*point_masses, strict=True):
        # Where only one has a point mass, the other's density counts for nothing.
        log_p[in_q & ~in_p & (log_q > -np.inf)] = -np.inf
        log_q[in_p & ~in_q & (log_p > -np.inf)] = -np.inf
    return log_p, log_q, -np.logaddexp(log_p, log_q) - np.log(len(draws[0]))
