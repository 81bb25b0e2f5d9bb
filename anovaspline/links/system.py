"""A table's links together: a triangular change of variables, and its inverse.

The *outer* rows y hold the table's own values. In the *inner* rows z, each linked column holds its
residual instead, and those are what Stone's form models. So

    f(y) = f_inner(z) · Π_j factor_j(y),

which has mass 1 because each link does, given its parents.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from anovaspline.arrays import Bools, Floats
from anovaspline.axes.axis import Axis
from anovaspline.data.encoding import Codec
from anovaspline.links.link import Link, Lookup
from anovaspline.links.trend import Numeric, Trend, Trends

_CERTAIN = 0.999  # A level with this probability, given the lookups of it, is taken as known.
# This stands for log 0, so that a value that no key allows leaves the keys as they are.
_IMPOSSIBLE = -1e3
_ALL_BUT = 0.98  # Numbers with this share of their margin leave next to no room for new ones.


@dataclass(frozen=True, eq=False)
class Links:
    """The `links`, parents first, with the `codecs` and `axes` of the outer columns.

    The last `hidden` columns are not in the table. Each is the label behind a set of dummies.
    """

    links: Sequence[Link]
    codecs: Sequence[Codec]
    axes: Sequence[Axis]
    hidden: int = 0

    @cached_property
    def of(self) -> dict[int, Link]:
        """The link of each linked column."""
        return {link.column: link for link in self.links}

    @property
    def hidden_labels(self) -> range:
        """The positions of the hidden columns."""
        return range(len(self.codecs) - self.hidden, len(self.codecs))

    def shown_as(self, j: int) -> list[int]:
        """Return the table's columns that stand for column j: itself, or else its dummies."""
        return [link.column for link in self.lookups[j]] if j in self.hidden_labels else [j]

    def ancestry(self, columns: Iterable[int], known: Collection[int] = ()) -> set[int]:
        """Return some columns and all that they follow from, short of any that are `known`."""
        found = set(columns)
        for link in reversed(self.links):
            if link.column in found:
                found.update(j for j in link.parents if j not in known)
        return found

    def stranded(self, y: Floats) -> Bools:
        """Tell which cells are linked and observed, but have a parent that is not: (columns, n)."""
        unknown, stranded = np.isnan(y), np.zeros(y.shape, dtype=bool)
        for j, link in self.of.items():
            stranded[j] = ~unknown[j] & unknown[link.parents].any(axis=0)
        return stranded

    @cached_property
    def _trends(self) -> Trends | None:
        trends = [link for link in self.links if isinstance(link, Trend)]
        return Trends(trends) if trends else None

    @cached_property
    def _rules(self) -> list[Link]:
        return [link for link in self.links if link.is_exact]

    def inward(self, y: Floats) -> tuple[Floats, Floats]:
        """Return z, and each link's log factor in its column's place: (columns, n) each.

        Where a linked column or one of its parents is unknown, so is its residual, and its log
        factor is 0.
        """
        z, factors = self._with_residuals(y)
        for link in self._rules:
            known = ~np.isnan(y[[link.column, *link.parents]]).any(axis=0)
            rows = slice(None) if known.all() else known
            factors[link.column, rows] = link.log_factor(y[:, rows])
        return z, factors

    def _with_residuals(self, y: Floats) -> tuple[Floats, Floats]:
        z, factors = y.copy(), np.zeros(y.shape)
        if trends := self._trends:
            r, own = trends.inward(y)
            z[trends.columns], factors[trends.columns] = r, np.where(np.isnan(r), 0, own)
        for link in self._rules:
            z[link.column] = link.residual(y)
        return z, factors

    def inner(self, y: Floats) -> Floats:
        """Return z alone."""
        return self._with_residuals(y)[0]

    def log_factor(self, y: Floats) -> Floats:
        """Return the sum of the log factors."""
        return self.inward(y)[1].sum(axis=0)

    def outer(self, z: Floats, known: Floats, rng: np.random.Generator | None = None) -> Floats:
        """Return y, in which the linked cells that are `known` keep their values.

        With `rng`, a rule that leaves some freedom is drawn from.
        """
        y = z.copy()
        for j, link in self.of.items():
            implied = link.drawn(y, z[j], rng) if rng else link.value(y, z[j])
            y[j] = np.where(np.isnan(known[j]), implied, known[j])
        return y

    @cached_property
    def lookups(self) -> dict[int, list[Lookup]]:
        """The lookups of each column that has any. They share its keys."""
        lookups: dict[int, list[Lookup]] = {}
        for link in self.links:
            if isinstance(link, Lookup):
                lookups.setdefault(link.parent, []).append(link)
        return lookups

    @cached_property
    def keyed(self) -> dict[int, list[int]]:
        """The columns that follow from a key alone, exactly or nearly, for each such key."""
        columns: dict[int, list[int]] = {}
        for link in self.links:
            factors = link.formula.factors if isinstance(link, Numeric) else []
            if all(factor.keys for factor in factors) and len(link.parents) == 1:
                columns.setdefault(link.parents[0], []).append(link.column)
        return columns

    def key_probabilities(self, parent: int, y: Floats) -> Floats:
        """Return the probability of each key, given only each row's lookups of it: (n, keys)."""
        first = self.lookups[parent][0]
        logs = np.tile(np.log(first.shares), (y.shape[1], 1))
        for link in self.lookups[parent]:
            observed = np.flatnonzero(~np.isnan(y[link.column]))
            values, which = np.unique(y[link.column, observed], return_inverse=True)
            pairs = np.empty((len(y), len(values) * len(link.keys)))
            pairs[link.column] = values.repeat(len(link.keys))
            pairs[parent] = np.tile(link.keys, len(values))
            table = link.log_factor(pairs).reshape(len(values), len(link.keys))
            logs[observed] += np.maximum(table, _IMPOSSIBLE)[which]
        return softmax(logs, axis=1)

    def without_unseen_keys(self, y: Floats) -> tuple[Floats, dict[int, Bools]]:
        """Return the rows with each unseen key emptied, and the cells of each column that were.

        A new town lies in some region as the seen ones do, whether regions have names or numbers.
        Its measurements and its unseen labels need match none of theirs, so they are emptied with
        it, and count by their margins.
        """
        emptied: dict[int, Bools] = {}
        for key, columns in self.keyed.items():
            if self.axes[key].unseen_mass and (new := self.axes[key].is_unseen(y[key])).any():
                emptied[key] = new
                for j in columns:
                    emptied[j] = new & ~np.isnan(y[j]) & ~self._is_level(j, y[j])
        y = y.copy() if emptied else y
        for j, cells in emptied.items():
            y[j, cells] = np.nan
        return y, emptied

    def _is_level(self, j: int, y: Floats) -> Bools:
        """Tell which values of a keyed column are seen labels, or numbers that serve as such."""
        axis, link = self.axes[j], self.of[j]
        if self.codecs[j].labels:
            return ~axis.is_unseen(y)
        levels = np.unique(link.values) if isinstance(link, Lookup) else np.empty(0)
        levels = levels[axis.is_point_mass(levels)]
        return np.isin(y, levels) & (np.exp(axis.log_base(levels)).sum() > _ALL_BUT)

    def deduced(self, y: Floats, among: Collection[int] | None = None) -> Floats:
        """Return the rows with each unknown key filled in, where its lookups leave no doubt."""
        keys = [key for key in self.lookups if among is None or key in among]
        y = y.copy() if keys else y
        for parent in keys:
            lookups = self.lookups[parent]
            observed = ~np.isnan(y[[link.column for link in lookups]]).all(axis=0)
            rows = np.flatnonzero(np.isnan(y[parent]) & observed)
            p = self.key_probabilities(parent, y[:, rows])
            certain = p.max(axis=1) > _CERTAIN
            y[parent, rows[certain]] = lookups[0].keys[p.argmax(axis=1)[certain]]
        return y
