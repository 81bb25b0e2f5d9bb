"""Tail probabilities: the chance of a density as low as a row's."""

from collections.abc import Sequence

import numpy as np

from anovaspline.arrays import Bools, Floats, blocks
from anovaspline.axes.axis import Axis
from anovaspline.data.encoding import Codec
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution, Marginal
from anovaspline.distribution.section import Section

# The draws to rank among. Each row with empty cells costs an integral, and each row of a
# conditional fit has draws of its own.
_DRAWS, _DRAWS_IF_INCOMPLETE, _DRAWS_FOR_EACH = 50_000, 4000, 1000
_STRAY = 20.0  # Nats, which is about what a tail gains at most by stretching to a stray value.
_TIED = 2e-3  # Nats within which a point mass and a row's score agree, given the error of rules.


def tail_probabilities(
    section: Section, codecs: Sequence[Codec], rows: Observations, seed: int
) -> Floats:
    """Rank each row's density among those of draws that have the same cells empty.

    The draws are rounded as the data are, since rounding takes a row off a thin ridge. In a joint
    density, those with a stray value are left out, and a row with one loses `_STRAY` nats.
    """
    section = section.for_ranking
    rows = _uncensored(section.distribution, rows)
    scores, shares = _comparable(section, rows, section.log_density(rows)), np.empty(len(rows))
    for empty, group in rows.patterns():
        if not section.given:
            reference, own = _reference(section, codecs, tuple(empty), seed), scores[group]
            lowered = _STRAY * _strays(section, rows[group])
            shares[group] = _rank_among(own - lowered, reference)
            continue
        shares[group] = np.where(scores[group] == -np.inf, 0, np.nan)
        group = group[np.isfinite(scores[group])]
        j, distribution = section.modelled[0], section.distribution
        if len(section.modelled) == 1 and j not in empty and distribution.is_on_its_axis(j):
            for block, marginal in section.marginals(j, rows[group]):
                axis = distribution.axes[j]
                shares[group[block]] = _rank_on_cells(axis, marginal, scores[group[block]])
        else:
            for block in blocks(len(group), 512):
                shares[group[block]] = _rank_given_rows(
                    section, codecs, rows[group[block]], empty, seed
                )
    return shares


def _comparable(section: Section, rows: Observations, log_densities: Floats) -> Floats:
    """Return log densities whose order among the rows does not depend on the columns' units.

    At an atom a column contributes a probability, and elsewhere a density per unit. So an atom
    counts as its probability spread over the width of the column's other values. One that holds
    half the rows then ranks beside a typical other value, and a rare one ranks as a rare label.
    """
    return log_densities - section.distribution.log_widths(rows)


def _strays(section: Section, rows: Observations) -> Bools:
    """Tell which rows have a stray value, unless a condition may have made that the usual one."""
    return section.distribution.strays(rows) & np.isnan(section.fixed.values).all()


def _reference(
    section: Section, codecs: Sequence[Codec], empty: tuple[int, ...], seed: int
) -> Floats:
    """Return the sorted scores of draws with these columns empty, of shape (1, draws)."""
    cache, rng = section.cache, np.random.default_rng(seed)
    if ("draws", seed) not in cache:
        cache["draws", seed] = section.distribution.draw_recorded(
            codecs, section.fixed, _DRAWS, rng
        )
    if (empty, seed) not in cache:
        count = _DRAWS_IF_INCOMPLETE if empty else _DRAWS
        drawn = Observations(cache["draws", seed][:, :count]).without(empty)
        drawn = drawn[~_strays(section, drawn)]
        cache[empty, seed] = np.sort(_comparable(section, drawn, section.log_density(drawn)))[None]
    return cache[empty, seed]


def _rank_given_rows(
    section: Section, codecs: Sequence[Codec], rows: Observations, empty: list[int], seed: int
) -> Floats:
    """Rank each row of a conditional fit among draws that share its given cells."""
    distribution, rng = section.distribution, np.random.default_rng(seed)
    drawn = Observations(
        section.distribution.draw_recorded(
            codecs, rows.without(section.modelled), _DRAWS_FOR_EACH, rng
        )
    )
    own, reference = (
        _comparable(section, some, distribution.log_integral(some))
        for some in (rows, drawn.without(empty))
    )
    return _rank_among(own, np.sort(reference.reshape(-1, _DRAWS_FOR_EACH)))


def _rank_among(scores: Floats, reference: Floats) -> Floats:
    """Return the share of `reference` scores that are at most each score.

    `reference` is sorted along its last axis, and has one row or a row for each score. Below its
    lowest thousandth, the share falls exponentially, so that extreme rows keep their order.
    """
    count = reference.shape[1]
    tied = scores + 1e-9 * (1 + np.abs(np.nan_to_num(scores, neginf=0)))
    if len(reference) == 1:
        below = np.searchsorted(reference[0], tied, side="right")
    else:
        below = (reference <= tied[:, None]).sum(axis=1)
    k = max(count // 1000, 8)
    threshold = reference[:, k]
    mean_excess = np.maximum(threshold - reference[:, :k].mean(axis=1), 1)
    beyond = (scores - threshold) / mean_excess
    # The logarithm keeps a row that is thousands of nats out from rounding to 0.
    falloff = np.exp(np.maximum(np.minimum(beyond, 0), -500 - np.log1p(np.abs(beyond))))
    shares = np.where(below > k, below / count, k / count * falloff)
    return np.where(np.isnan(scores), np.nan, shares)


def _rank_on_cells(axis: Axis, marginal: Marginal, scores: Floats) -> Floats:
    """Return the same for one column, from its cells' probabilities given each row."""
    cells, p, scores = marginal.cells, marginal.probabilities, scores[:, None]
    heights = np.log(p) - np.log(cells.masses) + axis.log_base(cells.points)
    heights -= axis.log_widths(cells.points)
    # A cell of the line is partly below a score that lies within the range of its own log density.
    spans = np.abs(np.gradient(heights, axis=1)) if p.shape[1] > 1 else 0 * heights
    spans = np.minimum(spans, 1) * ~axis.is_point_mass(cells.points) + 1e-9
    shares = np.clip((scores - heights + _TIED * (spans < 1e-8)) / spans + 0.5, 0, 1)
    lowest = heights.argmin(axis=1)[:, None]
    beyond = np.minimum(scores - np.take_along_axis(heights, lowest, axis=1), 0)
    floor = np.take_along_axis(p, lowest, axis=1) / 2 * np.exp(beyond)
    return np.maximum((p * shares).sum(axis=1), floor[:, 0])


def _uncensored(distribution: Distribution, rows: Observations) -> Observations:
    """Return the rows with each censored cell at its conditional mean within its interval."""
    y, censored = rows.values.copy(), np.isnan(rows.values) & ~rows.empty_cells
    if len(some := np.flatnonzero(censored.any(axis=0))):
        for spread in distribution.spreads(rows[some], np.random.default_rng(0)):
            if spread.j in rows.intervals:
                own, means = some[spread.rows], (spread.probabilities * spread.values).sum(axis=1)
                y[spread.j, own] = np.clip(means, *rows.intervals[spread.j][:, own])
    return Observations(np.where(rows.empty_cells, np.nan, y))
