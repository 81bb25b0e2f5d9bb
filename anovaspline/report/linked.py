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
    rows = [_row(links, j) for j in sorted(links.of)] if links else []
    frame = pd.DataFrame(rows, columns=["column", "parents", "formula", "exact", "left"])
    return frame.astype({"exact": bool, "left": float})


def _row(links: Links, j: int) -> tuple[str, tuple[str, ...], str, bool, float]:
    link, codecs = links.of[j], links.codecs
    parents = (codecs[k].name for parent in link.parents for k in links.shown_as(parent) if k != j)
    return codecs[j].name, tuple(parents), link.written(codecs), link.is_exact, link.left


def terms_by_column(record: Record) -> Iterator[tuple[str, ...]]:
    """Yield the terms in the names of the table's own columns."""
    if not (links := record.links):
        yield from map(record.names, record.terms)
        return
    for s in record.terms:
        for columns in product(*map(links.shown_as, s)):
            yield tuple(links.codecs[j].name for j in columns)


def edges(links: Links) -> list[tuple[str, str, float, str]]:
    """Return each parent with its linked column, its share of the link's gain, and the formula."""
    names = [codec.name for codec in links.codecs]
    return [
        (names[parent], names[j], link.gain / len(link.parents), link.written(links.codecs))
        for j, link in links.of.items()
        for parent in link.parents
    ]
