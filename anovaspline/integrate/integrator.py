"""The interface between a likelihood and a way of integrating, whether exact or Monte Carlo.

With B the vector of all the space's functions and m the base measures, the log normaliser is
C(θ) = log ∫ m · exp(θ · B). Its gradient is E[B] and its Hessian is Cov[B].
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from anovaspline.arrays import Bools, Floats, Ints, lower_root
from anovaspline.integrate.field import Field
from anovaspline.space.design import Subset


@dataclass(frozen=True, eq=False)
class Tier:
    """The terms of a clique that have the same grouping columns, as q functions in each group.

    The tiers of a clique nest: each group of one is split into equally many consecutive groups of
    the next. A group's functions are 0 outside it, so they meet only those of the groups that hold
    it. Those p functions are the constant, the clique's ungrouped ones, and each earlier tier's.

    Attributes
    ----------
    indices
        The functions' positions in B, of shape (groups, q).
    shared
        Whether each of the q lies in an earlier clique too.
    moments
        The expected products of each group's q functions with those p, and then with each other:
        (groups, q, p + q). The ungrouped functions are centred.
    """

    indices: Ints
    shared: Bools
    moments: Floats


@dataclass(frozen=True, eq=False)
class Clique:
    """The `covariance` of the entries `indices` of B, which are the terms within one clique.

    The first `shared` of them lie in its separator, and so in an earlier clique too. Its grouped
    terms are too many for a dense matrix, and come apart from those, in `tiers`.
    """

    indices: Ints
    shared: int
    covariance: Floats
    tiers: Sequence[Tier] = ()
    total: float = 1.0  # The second moment of the constant, in the same units as the tiers'.

    def thinned(self, shares: Floats) -> Clique:
        """Return the information that is left if each function is seen in a share of the rows.

        With the covariance as LLᵀ, that is L diag(shares) Lᵀ, where the functions that are seen
        most come first: what one adds to those before it is learnt only where it is seen. The
        functions of a clique with tiers all take the mean share of those.
        """
        if self.tiers:
            share = float(np.mean(np.concatenate([shares[tier.indices[0]] for tier in self.tiers])))
            tiers = [replace(tier, moments=share * tier.moments) for tier in self.tiers]
            return replace(self, covariance=share * self.covariance, tiers=tiers, total=share)
        order = np.argsort(-shares[self.indices], kind="stable")
        L = np.empty_like(self.covariance)
        L[order] = lower_root(self.covariance[np.ix_(order, order)])
        return replace(self, covariance=(L * shares[self.indices[order]]) @ L.T)


@dataclass(frozen=True)
class Normalizer:
    """A `value` of C that was confirmed independently of the fit, and its `error` in nats."""

    value: float
    error: float


class Moments(Protocol):
    """C and its derivatives at one θ, averaged over the rows of evidence."""

    @property
    def log_normalizer(self) -> float:
        """C(θ)."""

    @property
    def mean(self) -> Floats:
        """E[B]."""

    def cliques(self) -> list[Clique]:
        """Return the blocks of Cov[B] that lie within a clique."""

    def product(self, v: Floats) -> Floats:
        """Return Cov[B] v."""

    def products(self, sets: Sequence[Sequence[Subset]]) -> list[Floats]:
        """Return E[L [L, B]ᵀ] for each of some sets of terms, whose last holds all its others.

        B is the functions of that term, and L is the constant and those of the others. It is a
        sparse matrix if the term is grouped.
        """

    def draw(self, n: int, rng: np.random.Generator) -> dict[int, Ints]:
        """Return n draws of each free column's node, and of `ROW`."""


class Integrator(Protocol):
    """A way of integrating one field."""

    @property
    def field(self) -> Field:
        """What is integrated."""

    def moments(self, θ: Floats) -> Moments:
        """Return the moments at θ."""
