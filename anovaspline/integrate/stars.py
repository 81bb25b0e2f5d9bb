"""Every free column's full conditional distribution, at many points at once.

Given the rest of a point, column j's log odds on its nodes are levels + G · slopes. The levels hold
its base measure and its main effect. Slope k is the sum of the monomials that have the column's
k-th function as a factor, with that factor left out. Those monomials are the column's *star*.
"""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from anovaspline.arrays import Floats, Ints, compiled_finite
from anovaspline.integrate.field import Field
from anovaspline.space.monomials import LANES, Monomials, add_monomials

_F = np.float32
FLOOR = -40.0  # Relative to a point's likeliest node. Anything lower is lost in their sum.


class Wiring(NamedTuple):
    """A field's columns and stars as flat arrays, for compiled loops. Free columns come first.

    Attributes
    ----------
    tables, starts
        Each column's rows of X at its nodes, of shape (nodes, height), end to end; and where each
        begins. An observed column's nodes are the rows of evidence.
    counts, firsts, heights, reaches
        Each column's number of nodes, its first row of X, its rows, and how many of those are G's.
    bounds, segments
        Where each star's segments begin, and the (slope, order, first part, end) of each segment.
    others
        The other factors of each part, which is a monomial as one of its columns sees it.
    """

    tables: Floats
    starts: Ints
    counts: Ints
    firsts: Ints
    heights: Ints
    reaches: Ints
    bounds: Ints
    segments: Ints
    others: Ints


class Heights(NamedTuple):
    """A θ as the stars use it: the `levels` (free columns, nodes), and each part's coefficient."""

    levels: Floats
    parts: Floats


class Conditional(NamedTuple):
    """Room for one column's conditional at a block of points.

    The `odds` (nodes, `LANES`) are exp(log odds − `peaks`), and sum to the `totals`. Row 0 of the
    `slopes` is 1, and `each` lists its other rows as monomials.
    """

    slopes: Floats
    odds: Floats
    peaks: Floats
    totals: Floats
    each: Ints


@compiled_finite
def fill_conditional(X: Floats, v: int, wiring: Wiring, θ: Heights, out: Conditional) -> None:
    """Find the v-th column's conditional at a block of points X."""
    slopes, odds, peaks, totals, each = out
    reach, count = wiring.reaches[v], wiring.counts[v]
    slopes[1 : reach + 1] = 0
    for k, order, first, end in wiring.segments[wiring.bounds[v] : wiring.bounds[v + 1]]:
        add_monomials(slopes[k + 1], X, wiring.others[first:end], θ.parts[first:end], order)
    peaks[:], totals[:] = -1e30, 0
    for q in range(count):
        odds[q], at = θ.levels[v, q], wiring.starts[v] + q * wiring.heights[v]
        add_monomials(odds[q], slopes, each[:reach], wiring.tables[at : at + reach], 1)
        for i in range(LANES):
            peaks[i] = peaks[i] if peaks[i] > odds[q, i] else odds[q, i]
    for q in range(count):
        for i in range(LANES):
            # exp x is the 64th power of a short Taylor series, which vectorises.
            r = max(odds[q, i] - peaks[i], _F(FLOOR)) * _F(1 / 64)
            p = _F(1) + r * (_F(1) + r * (_F(1 / 2) + r * (_F(1 / 6) + r * _F(1 / 24))))
            for _ in range(6):
                p *= p
            odds[q, i] = p
            totals[i] += p


class Stars:
    """The stars of a field's free columns.

    Attributes
    ----------
    tables
        Each column's rows of X at its nodes, or at the rows of evidence.
    entries, slopes, spans
        Each part's position in θ and the slope that it adds to, and where each star's parts lie.
    """

    def __init__(self, field: Field) -> None:
        self.field, self.free = field, list(field.rules)
        self.monomials = monomials = Monomials(field.space, field.terms)
        columns = [*self.free, *(j for j in monomials.rows if j not in field.rules)]
        features = field.features
        self.tables = [monomials.own_features(j, features[j]) for j in columns]
        firsts = np.array([monomials.rows.get(j, slice(0, 0)).start for j in columns])
        # A part is one factor of an interaction's monomial, if that factor's column is free.
        factors, position = monomials.factors, np.full(len(field.space.axes) + 1, -1)
        position[self.free] = range(len(self.free))
        orders, owners = np.count_nonzero(factors, axis=1), position[monomials.columns]
        whole, place = np.nonzero((owners >= 0) & (orders > 1)[:, None])
        star = owners[whole, place]
        keys = np.array([star, factors[whole, place] - firsts[star], orders[whole] - 1])
        others = factors[whole]
        others[np.arange(len(whole)), place] = 0
        ranked = np.lexsort(keys[::-1])
        keys, others = keys[:, ranked], np.sort(others[ranked], axis=1)[:, ::-1]
        starts = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
        ends = np.r_[starts, len(whole)][1:]
        self.entries, self.slopes = monomials.entries[whole[ranked]], keys[1]
        edges = np.searchsorted(keys[0], range(len(self.free) + 1)).tolist()
        self.spans = [slice(*ends) for ends in pairwise(edges)]
        self.wiring = Wiring(
            np.concatenate([table.ravel() for table in self.tables], dtype=_F),
            np.cumsum([0, *(table.size for table in self.tables)]),
            np.array([len(table) for table in self.tables]),
            firsts,
            np.array([table.shape[1] for table in self.tables]),
            np.array([field.space.reach(j)[1] for j in columns]),
            np.searchsorted(starts, edges),
            np.ascontiguousarray(np.c_[keys[1:, starts].T, starts, ends]),
            np.ascontiguousarray(others),
        )

    @cached_property
    def covariates(self) -> list[tuple[Ints, Ints]]:
        """For each star, its distinct products of other columns, and which of them each part has.

        A product meets the first few of the column's functions. Those that meet most come first.
        """
        others, found = self.wiring.others, []
        keys = others.view(f"V{others.itemsize * others.shape[1]}").ravel()
        for span in self.spans:
            _, firsts, which, counts = np.unique_all(keys[span])
            order = np.argsort(-counts, kind="stable")
            found.append((others[span][firsts[order]], np.argsort(order)[which]))
        return found

    def main(self, v: int) -> slice:
        """Return where the v-th column's main effect lies in θ."""
        return self.field.space.slices.get((self.free[v],), slice(0, 0))

    def heights(self, θ: Floats) -> Heights:
        """Return θ in the form that `fill_conditional` takes."""
        wiring = self.wiring
        levels = np.zeros((len(self.free), wiring.counts[: len(self.free)].max()), dtype=_F)
        for v, rule in enumerate(self.field.rules.values()):
            main = self.tables[v][:, wiring.reaches[v] :] @ θ[self.main(v)]
            levels[v, : len(main)] = np.log(rule.masses) + main
        return Heights(levels, θ[self.entries].astype(_F))

    def room(self) -> Conditional:
        """Return room for any free column's conditional."""
        wiring, free = self.wiring, slice(len(self.free))
        slopes = np.ones((wiring.reaches[free].max() + 1, LANES), dtype=_F)
        each = np.zeros((len(slopes), 3), dtype=np.uint32)
        each[:, 0] = np.arange(len(slopes)) + 1
        odds = np.empty((wiring.counts[free].max(), LANES), dtype=_F)
        return Conditional(slopes, odds, np.empty(LANES, _F), np.empty(LANES, _F), each)
