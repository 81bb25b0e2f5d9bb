"""Akaike's, Schwarz's, Castellan's, and Birgé and Rozenholc's penalties."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, gammaln

from anovaspline.arrays import Floats
from anovaspline.penalties.penalty import Candidates, Penalty

# (c, c′) for each family, from benchmarks/calibrate.py.
CALIBRATED = {"regular": (1.3, 0.0), "degrees": (2.0, 0.25), "irregular": (0.5, 256.0)}
_FALSE_TERM_RATE = 0.03  # The chance that the best of a move's rivals passes when all are noise.
# The slope heuristic fits its line to the models whose penalty lies between these shares of the
# greatest. Larger ones saturate the grid, and gain less than the line predicts.
_LINEAR_FROM, _LINEAR_TO = 0.25, 0.75
_FEWEST_ON_LINE = 4


def log_binomial(n: Floats | float, k: Floats | float) -> Floats:
    """Return log C(n, k)."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


@dataclass(frozen=True)
class AIC(Penalty):
    """k · D_m / 2, which minimises −2 · loglik + k · D_m. Akaike's k is 2."""

    k: float = 2.0

    def __call__(self, candidates: Candidates) -> Floats:
        return self.k / 2 * candidates.dimension


@dataclass(frozen=True)
class BIC(Penalty):
    """log(n) · D_m / 2."""

    def __call__(self, candidates: Candidates) -> Floats:
        return np.log(candidates.n) / 2 * candidates.dimension


@dataclass(frozen=True)
class BirgeRozenholc(Penalty):
    """D_m + log(D)^2.5, for regular partitions of D pieces."""

    def __call__(self, candidates: Candidates) -> Floats:
        return candidates.dimension + np.log(candidates.pieces) ** 2.5


def _log_partitions(candidates: Candidates) -> Floats:
    """Return log C(n − 1, D − 1): the ways of cutting n rows into D runs."""
    return log_binomial(candidates.n - 1, np.minimum(candidates.pieces, candidates.n) - 1)


@dataclass(frozen=True)
class PenA(Penalty):
    """L + D_m/2 + √(2 D_m L) with L = log C(n − 1, D − 1) + 2 log D, for irregular partitions."""

    def __call__(self, candidates: Candidates) -> Floats:
        L = _log_partitions(candidates) + 2 * np.log(candidates.pieces)
        return L + candidates.dimension / 2 + np.sqrt(2 * candidates.dimension * L)


@dataclass(frozen=True)
class PenB(Penalty):
    """Return log C(n − 1, D − 1) + D_m + log(D)^2.5, for irregular partitions."""

    def __call__(self, candidates: Candidates) -> Floats:
        return _log_partitions(candidates) + BirgeRozenholc()(candidates)


@dataclass(frozen=True)
class Castellan(Penalty):
    """The shapes of Castellan (2003, section II-E), with calibrated constants. The default.

    Regular partitions pay c · D_m · (1 + c′ D^(−1/4))², and irregular ones
    c · D_m · log(c′ N_n / D). A move of the term search pays the χ² quantile that the best of
    its rivals passes by chance 3 times in 100, halved: the exact form of the deviation bound
    behind Theorem 2.1.

    Parameters
    ----------
    c, c_prime
        The constants, or `None` for the family's calibrated ones.
    """

    c: float | None = None
    c_prime: float | None = None

    def __call__(self, candidates: Candidates) -> Floats:
        dimension, pieces = candidates.dimension, candidates.pieces
        if candidates.family == "terms":
            return chdtri(dimension, _FALSE_TERM_RATE * np.exp(-candidates.log_count)) / 2
        c, c_prime = CALIBRATED[candidates.family]
        c = c if self.c is None else self.c
        c_prime = c_prime if self.c_prime is None else self.c_prime
        if candidates.family == "irregular":
            return c * dimension * np.log(c_prime * candidates.grid / pieces)
        return c * dimension * (1 + c_prime * pieces**-0.25) ** 2


@dataclass(frozen=True)
class Slope(Penalty):
    """Castellan's shape, with its constant estimated by the slope heuristic.

    Among large models the best log-likelihood grows in proportion to the smallest penalty that
    works, and twice that penalty is near the best one. Without large models to learn from, as
    in the term search, this is the calibrated penalty.
    """

    def __call__(self, candidates: Candidates) -> Floats:
        shape = Castellan()(candidates)
        order = np.argsort(shape, kind="stable")
        loglik = candidates.loglik[order]
        frontier = order[loglik >= np.maximum.accumulate(loglik)]
        shapes, reach = shape[frontier], shape[frontier[-1]]
        large = frontier[(shapes >= _LINEAR_FROM * reach) & (shapes <= _LINEAR_TO * reach)]
        if candidates.family == "terms" or len(np.unique(shape[large])) < _FEWEST_ON_LINE:
            return shape
        return 2 * np.polyfit(shape[large], candidates.loglik[large], 1)[0] * shape
