"""Hierarchical sets of column subsets: Stone's 𝒮."""

import difflib
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from numbers import Integral
from typing import Any

from anovaspline import formula
from anovaspline.errors import DataError

type Term = tuple[str, ...]


def subsets[Member](term: Sequence[Member]) -> list[tuple[Member, ...]]:
    """Return the non-empty subsets of a term, smallest first and the term itself last."""
    return [s for order in range(1, len(term) + 1) for s in combinations(term, order)]


def as_names(names: Hashable | Iterable[Hashable]) -> Term:
    """Return one name or several, as a tuple of text."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (str(names),)
    return tuple(str(name) for name in names)


def check_names(names: Iterable[str], columns: Sequence[str], where: str) -> None:
    """Raise a `DataError` for the first name that is not a column."""
    known = set(columns)
    for name in names:
        if name not in known:
            same_letters = [column for column in columns if column.casefold() == name.casefold()]
            close = difflib.get_close_matches(name, columns, n=1) or same_letters
            hint = f"Did you mean {close[0]!r}?" if close else f"Use one of {list(columns)[:30]}."
            raise DataError(f"{where} names {name!r}, which is not among the columns. {hint}")


def label(term: Term) -> str:
    """Return the name of a term's component, such as ``phi(a,b)``."""
    return f"phi({','.join(map(formula.quote, term))})"


class Terms:
    """An immutable set of terms that holds every subset of each of its members.

    Parameters
    ----------
    terms
        A formula, a list of tuples of names, another `Terms`, or an integer d for every subset
        of at most d of the `columns`.
    columns
        The order of the names. By default it is their order of appearance.

    Examples
    --------
    >>> terms = Terms("a*b + a*c")
    >>> list(terms)
    [('a',), ('b',), ('c',), ('a', 'b'), ('a', 'c')]
    >>> terms.separated("b", "c", given=["a"])
    True
    >>> str(terms.add(("c", "b")))
    'a*b + a*c + b*c'
    """

    __slots__ = ("_members", "_sorted")

    def __init__(self, terms: Any = (), columns: Iterable[Hashable] | None = None) -> None:
        known = None if columns is None else as_names(columns)
        named, listed = _list_terms(terms, known)
        if known is not None:
            check_names(named, known, "A term")
        position = {name: j for j, name in enumerate(known or named)}
        closed: set[Term] = set()
        for term in listed:
            formula.check_count(2 ** len(term) - 1)
            closed.update(subsets(sorted(term, key=position.__getitem__)))
            formula.check_count(len(closed))
        self._sorted = tuple(sorted(closed, key=lambda s: (len(s), [position[j] for j in s])))
        self._members = frozenset(map(frozenset, closed))

    def __iter__(self) -> Iterator[Term]:
        return iter(self._sorted)

    def __len__(self) -> int:
        return len(self._sorted)

    def __contains__(self, term: Any) -> bool:
        return frozenset(as_names(term)) in self._members

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Terms) and self._members == other._members

    def __le__(self, other: Terms) -> bool:
        return self._members <= other._members

    def __hash__(self) -> int:
        return hash(self._members)

    def __str__(self) -> str:
        return " + ".join("*".join(map(formula.quote, term)) for term in self.generators)

    def __repr__(self) -> str:
        return f"Terms({str(self)!r})"

    @property
    def columns(self) -> Term:
        """The names that the terms cover."""
        return tuple(term[0] for term in self if len(term) == 1)

    @property
    def order(self) -> int:
        """The number of columns in the largest term: Stone's d."""
        return max(map(len, self), default=0)

    @property
    def generators(self) -> tuple[Term, ...]:
        """The terms that lie in no other term."""
        covered = {s for term in self for s in combinations(term, len(term) - 1)}
        return tuple(term for term in self if term not in covered)

    def add(self, *terms: Any) -> Terms:
        """Return the hierarchy with these terms and all their subsets."""
        return Terms([*self, *terms])

    def remove(self, *terms: Any) -> Terms:
        """Return the hierarchy without these terms and all their supersets."""
        for term in terms:
            if term not in self:
                raise DataError(f"{term!r} cannot be removed: choose a term of {self}.")
        gone = [set(as_names(term)) for term in terms]
        return Terms([s for s in self if not any(t.issubset(s) for t in gone)])

    def addable(self) -> tuple[Term, ...]:
        """Return the absent terms whose proper subsets are all present."""
        columns = self.columns
        grown = ((*s, name) for s in self for name in columns[columns.index(s[-1]) + 1 :])
        absent = (s for s in grown if s not in self)
        return tuple(s for s in absent if all(r in self for r in combinations(s, len(s) - 1)))

    def removable(self) -> tuple[Term, ...]:
        """Return the interactions whose removal takes no other term with it."""
        return tuple(term for term in self.generators if len(term) > 1)

    def separated(self, a: Any, b: Any, given: Any = ()) -> bool:
        """Return whether these terms always make `a` independent of `b` given `given`."""
        reached, targets, blocked = (set(as_names(names)) for names in (a, b, given))
        check_names(reached | targets | blocked, self.columns, "separated")
        edges = [set(term) for term in self if len(term) == 2 and blocked.isdisjoint(term)]
        while crossing := [edge for edge in edges if len(edge & reached) == 1]:
            reached.update(*crossing)
        return reached.isdisjoint(targets - blocked)


def _list_terms(terms: Any, columns: Term | None) -> tuple[Sequence[str], list[frozenset[str]]]:
    """Return the names in order of appearance, and the terms listed, without adding subsets."""
    if isinstance(terms, str):
        named, listed = formula.parse(terms)
        return named, list(listed)
    if isinstance(terms, Integral) and columns is not None and int(terms) >= 1:
        order = min(int(terms), len(columns))
        formula.check_count(sum(math.comb(len(columns), d) for d in range(1, order + 1)))
        return columns, list(map(frozenset, combinations(columns, order)))
    if not isinstance(terms, Iterable):
        raise DataError(
            f"terms={terms!r} is not understood. Give a formula such as 'a*b + c', a list of "
            "tuples of names, or a positive integer together with the columns."
        )
    tuples: list[Term] = []
    for term in terms:
        unknown = isinstance(term, str) and columns is not None and term not in columns
        is_formula = unknown and ("*" in term or ":" in term)
        tuples += Terms(term).generators if is_formula else [as_names(term)]
    return list(dict.fromkeys(name for s in tuples for name in s)), list(map(frozenset, tuples))


@dataclass(frozen=True)
class Search:
    """Choose the terms from the data.

    Parameters
    ----------
    max_order
        The largest interaction to look for: 1, 2 or 3.
    include
        Terms that stay in the model whatever the data say, as a formula or a list of tuples.
    exclude
        Terms that never enter, and so neither do their supersets.
    """

    max_order: int = 3
    include: Any = ()
    exclude: Any = ()

    def __post_init__(self) -> None:
        if self.max_order not in (1, 2, 3):
            raise DataError(
                f"Search(max_order={self.max_order!r}) must be 1, 2 or 3. "
                "Put larger terms in include=."
            )
