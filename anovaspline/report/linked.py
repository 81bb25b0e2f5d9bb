"""A fit's links as tables and text."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from anovaspline import formula
from anovaspline.anova.record import Record
from anovaspline.links.system import Links


def link_label(name: str) -> str:
    """Return the name of a link's contribution, such as ``link(bmi)``."""
    return f"link({formula.quote(name)})"


def table(links: Links | None) -> pd.DataFrame:
    """Return one row for each link, in the order of the columns.

    The parents of a dummy are the other dummies of its set.
    """
    rows = []
    for j, link in sorted(links.of.items()) if links else ():
        assert links is not None
        parents = [k for parent in link.parents for k in _shown(links, parent) if k != j]
        names = tuple(links.codecs[k].name for k in parents)
        rows.append(
            (links.codecs[j].name, names, link.written(links.codecs), link.is_exact, link.left)
        )
    frame = pd.DataFrame(rows, columns=["column", "parents", "formula", "exact", "left"])
    return frame.astype({"exact": bool, "left": float})


def _shown(links: Links, j: int) -> list[int]:
    """Return the table's columns that stand for column j: itself, or a hidden label's dummies."""
    hidden = j >= len(links.codecs) - links.hidden
    return [link.column for link in links.lookups[j]] if hidden else [j]


def terms_by_column(record: Record) -> Iterator[tuple[str, ...]]:
    """Yield the terms in the names of the table's own columns."""
    if not (links := record.links):
        yield from map(record.names, record.terms)
        return
    for s in record.terms:
        for columns in product(*(_shown(links, j) for j in s)):
            yield tuple(links.codecs[j].name for j in columns)


def edges(links: Links) -> list[tuple[str, str, float, str]]:
    """Return each parent with its linked column, its share of the link's gain, and the formula."""
    names = [codec.name for codec in links.codecs]
    return [
        (names[parent], names[j], link.gain / len(link.parents), link.written(links.codecs))
        for j, link in links.of.items()
        for parent in link.parents
    ]
