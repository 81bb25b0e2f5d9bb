"""What a fit found, in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from anovaspline.anova.components import at_rows, shown_terms
from anovaspline.anova.record import Record
from anovaspline.arrays import Floats
from anovaspline.report import linked
from anovaspline.report.variables import MOST_LEVELS, Variable, crossed
from anovaspline.space.design import Subset

_PAIRS, _TRIPLES, _LINKS, _NAMES = 5, 2, 5, 8  # The most of each that a report opens with.
_SLIGHT = 1e-3  # Nats a row. A weaker term moves a mean by under 5% of a standard deviation.
_SAME_CHANCE = 0.9  # Two chances are alike if one is over this share of the other.
_COMMON = 0.01  # A rarer level is too thinly drawn to stand for its column.
_RARE = 0.1  # A combination is rare if it has under this share of what independence would give.
_BEYOND = 5  # A sentence compares the parts of a column at so many quantiles.
# A median's move counts if it is over this share of the column's interquartile range, and a
# spread's if it changes by this factor.
_MOVE, _WIDER = 0.2, 1.5
_STEADY = 0.7  # A number rises or falls if its two ends span this share of its whole move.
_CLEAR = 0.3  # The correlation from which a component plainly rises or falls.


def leading(record: Record, order: int, count: int) -> list[Subset]:
    """Return the most important interactions of two columns, or of more."""
    terms = [s for s in shown_terms(record) if min(len(s), 3) == order]
    return sorted(terms, key=lambda s: -record.importances.values.get(s, 0))[:count]


def worth_telling(record: Record, order: int, count: int) -> list[Subset]:
    """Return the `leading` terms, less those that smoothing has shrunk to next to nothing."""
    importances = record.importances.values
    return [s for s in leading(record, order, count) if not importances.get(s, np.inf) < _SLIGHT]


def cause_first(record: Record, pair: Subset) -> Subset:
    """Return a pair in the order that is easiest to read: the second is shown given the first."""
    axes, given = record.estimate.space.axes, record.distribution.given
    levels = {j: 0 if len(axes[j].partition) else len(axes[j].atoms) for j in pair}
    return tuple(sorted(pair, key=lambda j: (j not in given, -levels[j], j)))


def dependence(record: Record, pair: Subset, draws: Floats) -> str:
    """Return a sentence on how a pair's columns go together in some draws (columns, n)."""
    j, k = cause_first(record, pair)
    a, b = (Variable(record.codecs[i], record.estimate.space.axes[i]) for i in (j, k))
    x, y = draws[j], draws[k]
    numbers = [not v.is_label and (not v.has_levels or len(v.levels) > 2) for v in (a, b)]
    if not numbers[1]:
        if not numbers[0]:
            return _between_levels(a, x, b, y)
        if j in record.distribution.given:
            return _levels_along(a, x, b, y)
        a, x, b, y, numbers = b, y, a, x, numbers[::-1]
    if not numbers[0]:
        return _among_levels(a, x, b, y)
    sentence, direction = _along(a, x, b, y)
    if a.period or b.period:
        return sentence
    product = (rankdata(x) - (len(x) + 1) / 2) * (rankdata(y) - (len(y) + 1) / 2)
    own = np.corrcoef(at_rows(record, draws, [pair])[pair], product)[0, 1]
    if abs(own) > _CLEAR and np.sign(own) != direction:
        sentence += f" With the other columns held fixed, it {'rises' if own > 0 else 'falls'}."
    return sentence


def _parts(x: Floats) -> list[Floats]:
    """Return masks of the lowest fifth of x, the next, and so on. Ties stay together."""
    part = np.searchsorted(np.quantile(x, np.arange(1, _BEYOND) / _BEYOND), x)
    part += (x > x.min()) & (part.max() == 0)
    return [part == k for k in np.unique(part)]


@dataclass(frozen=True)
class _Groups:
    """A number within some groups: `what` stands for each, its `middles`, and its `widths`.

    It `moves` if the middles differ by enough to speak of.
    """

    what: str
    middles: Floats
    widths: Floats
    moves: bool

    @classmethod
    def of(cls, b: Variable, y: Floats, masks: Sequence[Floats]) -> Self:
        groups = [b.unrolled(y[mask]) for mask in masks]
        low, middles, high = np.array([np.quantile(own, [0.25, 0.5, 0.75]) for own in groups]).T
        what, widths, spread = "median", high - low, np.subtract(*np.quantile(y, [0.75, 0.25]))
        if b.has_levels or not spread or len(np.unique(y)) <= MOST_LEVELS:  # Ties hold a median.
            what, spread = "mean", y.std()
            middles, widths = np.array([(own.mean(), own.std()) for own in groups]).T
        return cls(what, middles, widths, bool(np.ptp(middles) > _MOVE * spread))


def _contrast(a: Variable, where: Sequence[str], b: Variable, groups: _Groups) -> str:
    """Return a sentence on the two groups in which b differs most. `where` names each group."""
    middles, widths = groups.middles, groups.widths
    top, bottom = int(middles.argmax()), int(middles.argmin())
    most, least = b.texts(middles[[top, bottom]])
    if groups.moves and b.period:
        return (
            f"{b.name} is about {most} where {a.name} is {where[top]}, and {least} where it is "
            f"{where[bottom]}"
        )
    if not groups.moves and widths.max() > _WIDER * widths.min():
        widest, narrowest = where[int(widths.argmax())], where[int(widths.argmin())]
        return f"{b.name} varies most where {a.name} is {widest}, and least where it is {narrowest}"
    if not groups.moves:
        return f"Overall, the {groups.what} of {b.name} moves little with {a.name}"
    return (
        f"{b.name} is highest where {a.name} is {where[top]} ({groups.what} {most}), and lowest "
        f"where it is {where[bottom]} ({least})"
    )


def _along(a: Variable, x: Floats, b: Variable, y: Floats) -> tuple[str, int]:
    """Return a sentence on two numbers, and 1 if it says that b rises, −1 if it falls, or 0."""
    groups = _Groups.of(b, y, parts := _parts(x))
    where = a.texts([np.quantile(x[part], 0.5, method="lower") for part in parts])
    ends = groups.middles[[0, -1]]
    steady = np.ptp(ends) > _STEADY * np.ptp(groups.middles)
    if not (groups.moves and steady) or a.period or b.period:
        return _contrast(a, [f"near {text}" for text in where], b, groups) + ".", 0
    (first, last), rises = b.texts(ends), ends[1] > ends[0]
    return (
        f"{b.name} {'rises' if rises else 'falls'} with {a.name}: its {groups.what} goes from "
        f"{first} to {last} as {a.name} goes from {where[0]} to {where[-1]}."
    ), 1 if rises else -1


def _among_levels(a: Variable, x: Floats, b: Variable, y: Floats) -> str:
    common = a.levels[a.shares >= min(_COMMON, np.sort(a.shares)[-2:].min())]
    levels = np.array([level for level in common if (x == level).any()])
    sentence = _contrast(a, a.texts(levels), b, _Groups.of(b, y, [x == level for level in levels]))
    return (
        sentence + f", among {len(levels)} common levels" * (len(levels) < len(a.axis.atoms)) + "."
    )


def _levels_along(a: Variable, x: Floats, b: Variable, y: Floats) -> str:
    parts = _parts(x)
    shares = np.array([(y[part, None] == b.levels).mean(axis=0) for part in parts])
    level = len(b.levels) - 1 - int(np.ptp(shares, axis=0).round(9)[::-1].argmax())
    where = a.texts([np.quantile(x[part], 0.5, method="lower") for part in parts])
    top, bottom = shares[:, level].argmax(), shares[:, level].argmin()
    return (
        f"{b.name} is {b.texts(b.levels)[level]} with chance {shares[top, level]:.0%} where "
        f"{a.name} is about {where[top]}, against {shares[bottom, level]:.0%} at {where[bottom]}."
    )


def _between_levels(a: Variable, x: Floats, b: Variable, y: Floats) -> str:
    counts, shares = crossed(a, x, b, y), (y[:, None] == b.levels).mean(axis=0)
    totals = (x[:, None] == a.levels).sum(axis=0)[:, None]
    expected = totals * shares
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.nan_to_num(counts * np.log(counts / expected))
    i, k = np.unravel_index(excess.argmax(), excess.shape)
    elsewhere = (shares[k] * len(y) - counts[i, k]) / max(len(y) - totals[i, 0], 1)
    here = counts[i, k] / max(totals[i, 0], 1)
    if elsewhere > _SAME_CHANCE * here and 1 - here > _SAME_CHANCE * (1 - elsewhere):
        return f"Overall, the chances of {b.name} change little with {a.name}."
    sentence = (
        f"Where {a.name} is {a.texts(a.levels)[i]}, {b.name} is {b.texts(b.levels)[k]} with chance "
        f"{here:.0%}, against {elsewhere:.0%} elsewhere."
    )
    if rare := int(np.sum((counts < _RARE * expected) & (_RARE * expected > 1))):
        sentence += (
            f" Of {counts.size} combinations, {rare} next to never occur{'s' * (rare == 1)}."
        )
    return sentence


def listed(names: list[str]) -> str:
    """Return some names as a phrase, which counts any beyond the first few."""
    if len(names) > _NAMES:
        names = [*names[: _NAMES - 1], f"{len(names) - _NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def findings(
    record: Record, draws: Floats | None, faults: pd.DataFrame | None
) -> dict[str, list[str]]:
    """Return sentences under their headings, from some `draws` and any `faults` of a check."""
    sections = {
        "The strongest dependences": _dependences(record, draws),
        "Columns that others determine": _links(record),
        "What is not in the model": _absences(record),
        "Where it fits worst": _faults(faults),
    }
    return {heading: sentences for heading, sentences in sections.items() if sentences}


def _headlines(record: Record) -> list[Subset]:
    """Return the pairs to open with. A label of many levels has one, or it would take them all."""
    axes, pairs = record.estimate.space.axes, list[Subset]()
    variables = enumerate(map(Variable, record.codecs, axes, strict=True))
    many = {j for j, v in variables if v.is_label and len(v.axis.atoms) > MOST_LEVELS}
    for pair in worth_telling(record, 2, 4 * _PAIRS):
        if not any(many & {*pair} & {*earlier} for earlier in pairs):
            pairs.append(pair)
    return pairs[:_PAIRS]


def _dependences(record: Record, draws: Floats | None) -> list[str]:
    sentences = [
        f"{listed([*record.names(s)])} depend on each other."
        if draws is None
        else dependence(record, s, draws)
        for s in _headlines(record)
    ]
    told = len(sentences)
    for a, b, *others in map(record.names, worth_telling(record, 3, _TRIPLES)):
        sentences.append(f"The way in which {a} and {b} go together changes with {listed(others)}.")
    if rest := sum(len(s) == 2 for s in shown_terms(record)) - told:
        sentences.append(
            f"The model has {rest:,} {'other' if told else 'slight'} pair{'s' * (rest > 1)}."
        )
    return sentences


def _links(record: Record) -> list[str]:
    links = linked.table(record.links)
    sentences = [
        f"{link.formula}, exactly."
        if link.exact
        else f"{link.formula}. That leaves {100 * link.left:.2g}% of the spread of {link.column}, "
        f"which is called {link.column}_residual."
        for link in links.sort_values("left", kind="stable")[:_LINKS].itertuples()
    ]
    rest = links.sort_values("left", kind="stable").column[_LINKS:].tolist()
    return sentences + [f"The table of links also has {listed(rest)}." for _ in rest[:1]]


def _absences(record: Record) -> list[str]:
    """A missing term is a finding only if no term was refused, and it is never called more."""
    diagnostics, links = record.diagnostics, record.links
    sentences = [f"{name} was left out: it is {why}." for name, why in diagnostics.left_out.items()]
    joined = {j for s in shown_terms(record) if len(s) > 1 for j in s}
    joined |= {j for link in (links.links if links else ()) for j in (link.column, *link.parents)}
    alone = [codec.name for j, codec in enumerate(record.codecs) if j not in joined]
    if alone and len(record.codecs) > 1:
        sentences.append(f"No term joins {listed(alone)} to another column.")
    if diagnostics.shortfall:
        sentences.append(
            f"Terms worth about {diagnostics.shortfall:.2g} nats a row were refused for their "
            "cost. So two columns that no term joins may still depend on each other."
        )
    return sentences


def _faults(faults: pd.DataFrame | None) -> list[str]:
    if faults is None:
        return []
    worst = [
        f"{row.where}." if row.where.startswith(row.columns) else f"{row.columns}: {row.where}."
        for row in faults[:3].itertuples()
    ]
    return worst or ["Nowhere: on each column and pair that was checked, it agrees with the rows."]
