"""The links among columns of numbers.

Each step takes out the column that the remaining ones predict best. An exact relation or a near
copy may also use columns that were taken out, so long as no link becomes its own ancestor.
"""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.making.column import Column
from anovaspline.data.kinds import Continuous, Discrete
from anovaspline.links.finding.forms import NEARLY_EXACT, Forms
from anovaspline.links.finding.pairs import beyond_a_tree, pair_informations, worth_in_tree
from anovaspline.links.finding.regression import QUICK
from anovaspline.links.finding.relations import relation
from anovaspline.links.finding.scope import MOST_STRANDED, MOST_STRANDED_IF_TIGHT, Scope
from anovaspline.links.finding.trends import (
    may_be_mostly_equal,
    mostly_equal,
    rescaled_trends,
    trend,
)
from anovaspline.links.formula import Factor, Formula
from anovaspline.links.trend import Numeric

# The most of its spread that a trend may leave. A pair of splines follows one parent down to the
# first, and shows it better. No junction tree holds a ridge in several. A conditional fit needs
# its trend beyond the data too.
_ONE_PARENT, _SEVERAL_PARENTS, _GIVEN_PARENTS = 0.04, 0.3, 0.45
_WHOLE = 0.1  # The same for whole numbers, whose trend has a constant spread and can pass an end.
_SHORT = 3  # Products. A longer formula that is not exact is a regression, whichever way round.
_SCREENED = 1.5  # A rough look may overstate the share that is left by this factor.
_SIMPLER = 0.02  # Nats per row that each further coefficient must gain, between rival formulas.
_HUB_DOUBT = 0.15  # Nats per row by which the worth of a column's pairs may be off.
_RIDGE = 0.03  # Nats per row. With less beyond a tree, a link's columns are a chain or a star.
_OTHER_PARENTS = 0.1  # Nats per row. Parents that add less to the closest do not make it several.


def takes_a_trend(column: Column) -> bool:
    """Tell whether a column can be a residual added to a trend: it has no atom or stated end."""
    kind, axis = column.codec.kind, column.candidates[0]()
    unbounded = isinstance(kind, Continuous | Discrete) and kind.lower is kind.upper is None
    return unbounded and axis.is_adaptive and not len(axis.atoms)


def best_link(forms: Forms, j: int, parents: Collection[int], loosest: float) -> Numeric | None:
    """Return column j's best link on some of the `parents`.

    That is an exact relation if it has one. Otherwise it is a trend that leaves at most the
    `loosest` share of the column's spread.
    """
    y, allowed = forms.y[j], np.isin(forms.owners, list(parents))
    if forms.is_time(j):
        allowed &= forms.powers == 1
    # A trend must have a value in every row. An exact relation may use any factor, and may be
    # missed by a robust fit if it shows only in a few rows.
    steady = allowed & forms.total & forms.curved
    robust_sum, any_sum = forms.sum(y, steady, QUICK), forms.sum(y, allowed, rounds=0)
    product = () if forms.is_time(j) else forms.product(j, parents)
    keyed = [form for form in forms.keyed[j] if set(Formula(products=form).columns) <= set(parents)]
    linear = tuple((Factor(k),) for k in Formula(products=any_sum).columns)
    rivals = sorted(dict.fromkeys([robust_sum, linear, any_sum, product, *keyed]), key=len)
    fits = {form: fit for form in rivals if (fit := forms.fitted(y, form))}
    for form, fit in fits.items():
        if exact := relation(forms, j, form, fit):
            return exact
    if not (loosest and takes_a_trend(forms.columns[j])):
        return None
    if parents and (same := mostly_equal(forms, j, parents)) and same.left <= loosest:
        return same
    usable = robust_sum, product, *keyed
    trends = [trend(forms, j, form, fit) for form, fit in fits.items() if form in usable]
    if not (forms.is_whole(j) or forms.is_time(j)):
        trends += rescaled_trends(forms, j, steady)
    best = max(trends, key=lambda link: link.gain - _SIMPLER * link.dimension, default=None)
    return best if best and best.left <= loosest else None


class Elimination:
    """The search for links among some `forms`' columns, within a `scope`."""

    def __init__(self, forms: Forms, scope: Scope) -> None:
        self.forms, self.scope = forms, scope
        self.taken: dict[int, Numeric] = {}

    def links(self) -> list[Numeric]:
        """Return the links, parents first."""
        offers = {
            j: link for j in self._promising() if (link := self._offer(j, self.scope.parents))
        }
        while offers:
            best = offers.pop(_first(offers.values()).column)
            # An offer that has lost a parent can only get worse, so it is remade only as it leads.
            if not self._usable(best.column, best.is_exact).issuperset(best.parents):
                offers |= self._remade(best)
            elif not self._is_better_as_terms(best):
                link = self._most_natural(best)
                self.taken[link.column] = link
                offers.pop(link.column, None)
                if link.column != best.column:  # Its column may keep a second law.
                    offers |= self._remade(best)
        self._take_copies()
        order = TopologicalSorter({j: link.parents for j, link in reversed(self.taken.items())})
        return [self.taken[j] for j in order.static_order() if j in self.taken]

    def _take_copies(self) -> None:
        """Let a column follow one that was taken out before it, if they are mostly equal."""
        for j in self.scope.children:
            old = self.taken.get(j)
            if (old and old.is_exact) or not (
                self._loosest(j) and may_be_mostly_equal(self.forms, j)
            ):
                continue
            same = mostly_equal(self.forms, j, self._usable(j, exact=True) & self.taken.keys())
            link = same and self._offer(j, same.parents)
            if link and (not old or link.gain > old.gain):
                self.taken[j] = link

    def _usable(self, j: int, exact: bool) -> set[int]:
        """Return the columns that a link of column j may now use."""
        if not exact:
            return set(self.scope.parents).difference(self.taken)
        descendants = {j}
        while (
            more := {k for k, link in self.taken.items() if descendants & {*link.parents}}
            - descendants
        ):
            descendants |= more
        return set(self.scope.parents) - descendants

    def _remade(self, old: Numeric) -> dict[int, Numeric]:
        """Return the offer, if any, that takes the place of one whose parents are gone."""
        j = old.column
        link = self._offer(j, self._usable(j, old.is_exact))
        if link and not self._usable(j, link.is_exact).issuperset(link.parents):
            link = self._offer(j, self._usable(j, exact=False))
        return {j: link} if link else {}

    def _promising(self) -> list[int]:
        """Return the columns that a rough look does not rule out."""
        unexplained = self.forms.unexplained()
        several = bool(self.scope.given) or len(unexplained) > 2

        def is_promising(j: int) -> bool:
            loosest = self._loosest(j)
            if unexplained[j] < _SCREENED * max(loosest * several, NEARLY_EXACT):
                return True
            return bool(self.forms.keyed[j] or (loosest and may_be_mostly_equal(self.forms, j)))

        return list(filter(is_promising, self.scope.children))

    def _loosest(self, j: int) -> float:
        """Return the most of its spread that any trend of column j may leave."""
        if not takes_a_trend(self.forms.columns[j]):
            return 0.0
        if self.forms.is_whole(j):
            return _WHOLE
        return _GIVEN_PARENTS if self.scope.given else _SEVERAL_PARENTS

    def _offer(self, j: int, columns: Collection[int]) -> Numeric | None:
        """Return column j's best link on some other `columns`, if it is close enough to make."""
        apart = self.scope.apart
        parents = [k for k in columns if k != j and (min(j, k), max(j, k)) not in apart]
        link = best_link(self.forms, j, parents, self._loosest(j))
        if link is None or link.is_exact:
            return link
        modelled = [k for k in link.parents if k not in self.scope.given]
        if modelled != link.parents:
            limit = _GIVEN_PARENTS
        else:
            limit = _SEVERAL_PARENTS if len(modelled) > 1 else _ONE_PARENT
        sample, tight = self.forms.sample, link.is_tight
        lost = np.isnan(sample.y[modelled]).sum(axis=0)
        stranded = sample.weights @ ((lost > tight) & ~np.isnan(sample.y[j])) / sample.weights.sum()
        affordable = stranded <= (MOST_STRANDED_IF_TIGHT if tight else MOST_STRANDED)
        return link if link.left <= limit and affordable else None

    @cached_property
    def _informations(self) -> Floats:
        return pair_informations(self.forms.sample, self.forms.columns)

    def _is_better_as_terms(self, link: Numeric) -> bool:
        """Tell whether a trend is a loose pair, or gains no more than its column's pairs."""
        j, forms = link.column, self.forms
        if link.is_exact or not set(self.scope.given).isdisjoint(link.parents):
            return False
        if link.left >= _ONE_PARENT:
            alone = best_link(forms, j, [forms.closest(j, link.parents)], loosest=1.0)
            if alone and link.gain - alone.gain < _OTHER_PARENTS:
                return True
        worth = worth_in_tree(self._informations, j, [*self.scope.linked, *self.taken])
        if abs(link.gain - worth) > _HUB_DOUBT:
            return link.gain < worth
        return link.left >= _ONE_PARENT and beyond_a_tree(forms.y[[j, *link.parents]]) < _RIDGE

    def _most_natural(self, link: Numeric) -> Numeric:
        """Return a law written the way round that reads best, and any other link as it is."""
        if not _is_a_law(link):
            return link
        members, ways = {link.column, *link.parents}, [link]
        for j in sorted(members.intersection(self.scope.children) - {link.column, *self.taken}):
            way = self._offer(j, members & self._usable(j, link.is_exact))
            if way and _is_a_law(way) and {j, *way.parents} == members:
                ways.append(way)
        return max(ways, key=lambda way: _naturalness(way, self.forms))


def _first(offers: Collection[Numeric]) -> Numeric:
    """Return the offer to take first: an exact one that fewest others need, or the most gainful."""
    needed = Counter(j for link in offers if link.is_exact for j in link.parents)
    return max(offers, key=lambda link: (link.is_exact, -needed[link.column], link.gain))


def _is_a_law(link: Numeric) -> bool:
    """Tell whether a link is exact, or is tight and has a short formula or a plain sum."""
    short = len(link.formula.products) <= _SHORT or link.formula.is_plain_sum
    return link.is_exact or (link.is_tight and short)


def _naturalness(link: Numeric, forms: Forms) -> tuple[float, ...]:
    """Rank the ways round in which one relation can be written.

    A column that lies on a grid was measured, unless the formula keeps to that grid or is rounded.
    A column of one sign should not be a difference, which could pass 0, and a square is plainer
    than a root. If it must be a difference, the largest part loses least to the others' errors.
    Otherwise the derived column is usually the last.
    """
    y, formula = forms.sample.y[link.column], link.formula
    off_its_grid = forms.columns[link.column].rounding and not (link.left or formula.is_plain_sum)
    subtracts = min(formula.coefficients) < 0 <= np.nanmin(y)
    roots = sum(factor.power % 1 > 0 for factor in formula.factors)
    size = np.floor(np.log(np.nanmedian(y) + 1e-300)) if subtracts else 0
    awkward = int(subtracts) + roots
    return link.is_exact, -bool(off_its_grid), -awkward, -len(formula.products), size, link.column
