"""The density of rows that lack a key but have cells that follow from it: a sum over the keys."""

import numpy as np
from scipy.special import logsumexp

from anovaspline.arrays import Bools, Floats, blocks
from anovaspline.axes.axis import Axis
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution
from anovaspline.links.system import Links

_COPIES = 1 << 17  # Of rows, with one key each, that are held at one time.
# A key that suits the row's linked cells so many nats less than the best is skipped. That
# understates only a row whose other cells contradict its linked ones.
_UNLIKELY = 12.0
_FAR, _MOST_KEYS = 1e-5, 4096  # The mass left in each tail of a key, and the most values to sum.


def values_of_key(axis: Axis) -> Floats | None:
    """Return the values that a key can take, or `None` if they are too many to sum."""
    if not axis.diffuse_mass:
        return axis.atoms
    least, greatest = axis.diffuse_quantile(np.array([_FAR, 1 - _FAR]))
    if greatest - least > _MOST_KEYS:
        return None
    return np.union1d(axis.atoms, np.arange(least, greatest + 1))


def stranded_by_key(links: Links, key: int, y: Floats) -> Bools:
    """Tell in which rows every stranded cell follows from this key alone."""
    return ~np.delete(links.stranded(y), links.keyed[key], axis=0).any(axis=0)


def summed_over_keys(
    inner: Distribution, links: Links, key: int, keys: Floats, y: Floats
) -> Floats:
    """Return log Σ_k f(row, key = k) for some such rows y, up to the `inner` normaliser.

    The sum is over the `keys`. An unseen key has the same rows as they have together.
    """
    sums = np.empty(y.shape[1])
    for rows in blocks(len(sums), _COPIES // len(keys) + 1):
        copies = y[:, rows].repeat(len(keys), axis=1)
        copies[key] = np.tile(keys, rows.stop - rows.start)
        z, each = links.inward(copies)
        factors = each.sum(axis=0)
        suits = factors.copy()
        for j in links.keyed[key]:
            known = ~np.isnan(z[j])
            suits[known] += inner.axes[j].log_base(z[j, known])
        suits = suits.reshape(-1, len(keys))
        kept = (suits >= suits.max(axis=1, keepdims=True) - _UNLIKELY).ravel()
        logs = np.full(len(kept), -np.inf)
        logs[kept] = factors[kept] + inner.log_integral(Observations(z[:, kept]))
        sums[rows] = logsumexp(logs.reshape(suits.shape), axis=1)
    return sums - np.log1p(-links.axes[key].unseen_mass)
