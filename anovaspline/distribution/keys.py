"""The density of rows that lack a key but have cells that follow from it: a sum over the keys."""

import numpy as np
from scipy.special import logsumexp

from anovaspline.arrays import Bools, Floats, blocks
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution
from anovaspline.links.system import Links

_COPIES = 1 << 17  # Of rows, with one key each, that are held at one time.
_UNLIKELY = (
    12.0  # A key that suits the row's linked cells so many nats less than the best is skipped.
)


def stranded_by_key(links: Links, key: int, y: Floats) -> Bools:
    """Tell in which rows every stranded cell follows from this key alone."""
    return ~np.delete(links.stranded(y), links.keyed[key], axis=0).any(axis=0)


def summed_over_keys(inner: Distribution, links: Links, key: int, y: Floats) -> Floats:
    """Return log Σ_k f(row, key = k) for some such rows y, up to the `inner` normaliser."""
    keys, sums = links.axes[key].cells(0).points, np.empty(y.shape[1])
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
    return sums
