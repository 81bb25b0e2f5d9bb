"""The inner loops of variable elimination.

Tables lie end to end in one array, with the variable being eliminated as their last axis. For
each cell c of the other variables, ``starts[t, c]`` is where table t's row of Q entries begins.
Everything stays in logarithms until a row's peak is known, so no ridge is too steep.
"""

import numpy as np

from anovaspline.arrays import Floats, Ints, compiled, compiled_finite

_U = np.uint64
_FLOOR = -80.0  # Relative to a row's peak. Anything lower is lost in the row's sum.


@compiled_finite
def _sum_rows(tables: Floats, starts: Ints, first: int, rows: Floats, peaks: Floats) -> None:
    """Fill `rows` (cells, Q) with the sum of the tables less its peak, from cell `first` on."""
    last = len(starts) - 1
    for c in range(len(rows)):
        cell, peak = _U(first + c), 0.0
        for t in range(0, last + 1, 4):
            # Four tables at a time. Those past the last repeat it, with the weight 0.
            i, j = _U(starts[t, cell]), _U(starts[min(t + 1, last), cell])
            k, m = _U(starts[min(t + 2, last), cell]), _U(starts[min(t + 3, last), cell])
            u, v, w, peak = 1.0 * (t < last), 1.0 * (t + 1 < last), 1.0 * (t + 2 < last), -1e300
            for q in range(rows.shape[1]):
                total = tables[i + _U(q)] + u * tables[j + _U(q)] + v * tables[k + _U(q)]
                total += w * tables[m + _U(q)] + (rows[c, q] if t else 0.0)
                rows[c, q], peak = total, max(peak, total)
        for q in range(rows.shape[1]):
            rows[c, q] -= peak
        peaks[c] = peak


@compiled_finite
def _exp_in_place(x: Floats) -> None:
    """exp x for x ≤ 0, as the 256th power of a short Taylor series.

    It is right to 1e-13 wherever the result matters. Unlike the C library's, it is vectorised on
    every processor, which makes the whole junction tree about three times faster.
    """
    for i in range(len(x)):
        r = max(x[i], _FLOOR) / 256
        p = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r / 40320)))
        p = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * p)))
        for _ in range(8):
            p *= p
        x[i] = p


@compiled
def spread(odds: Floats, factors: Floats, cells: Ints, starts: Ints, marginals: Floats) -> None:
    """Add the joint probability ``factors[c] · odds[c, q]`` to each table's marginal."""
    for c in cells:
        factor = factors[c]
        for t in range(len(starts)):
            start = _U(starts[t, c])
            for q in range(odds.shape[1]):
                marginals[start + _U(q)] += factor * odds[c, q]


@compiled
def weigh_rows(
    tables: Floats, starts: Ints, odds: Floats, cells: Ints, rows: Floats, totals: Floats
) -> None:
    """For the k-th cell c, rows[k] = odds[c] · Σ_t table rows, and totals[c] is its sum."""
    for k in range(len(cells)):
        c = _U(cells[k])
        rows[k] = 0.0
        for t in range(len(starts)):
            start = _U(starts[t, c])
            for q in range(rows.shape[1]):
                rows[k, q] += tables[start + _U(q)]
        total = 0.0
        for q in range(rows.shape[1]):
            rows[k, q] *= odds[c, q]
            total += rows[k, q]
        totals[c] = total


@compiled
def spread_change(
    rows: Floats, a: Floats, odds: Floats, b: Floats, cells: Ints, starts: Ints, marginals: Floats
) -> None:
    """Add ``a[c] · rows[k] + b[c] · odds[c]`` to each table's marginal, for the k-th cell c."""
    for k in range(len(cells)):
        c = _U(cells[k])
        for q in range(rows.shape[1]):
            rows[k, q] = a[c] * rows[k, q] + b[c] * odds[c, q]
        for t in range(len(starts)):
            start = _U(starts[t, c])
            for q in range(rows.shape[1]):
                marginals[start + _U(q)] += rows[k, q]


@compiled
def choose(odds: Floats, totals: Floats, cells: Ints, uniforms: Floats) -> Ints:
    """For each listed cell, a node drawn in proportion to its row of `odds`."""
    nodes = np.zeros(len(cells), dtype=np.int64)
    for k in range(len(cells)):
        c, q = _U(cells[k]), 0
        rest = uniforms[k] * totals[c] - odds[c, 0]
        while rest > 0 and q < odds.shape[1] - 1:
            q += 1
            rest -= odds[c, _U(q)]
        nodes[k] = q
    return nodes


def exponentiate(tables: Floats, starts: Ints, first: int, odds: Floats) -> tuple[Floats, Floats]:
    """Fill `odds` with each row over its peak. Returns the rows' totals and log-sum-exps."""
    peaks = np.empty(len(odds))
    _sum_rows(tables, starts, first, odds, peaks)
    _exp_in_place(odds.reshape(-1))
    totals = odds @ np.ones(odds.shape[1])
    return totals, peaks + np.log(totals)


def normalise(log_table: Floats) -> tuple[Floats, Floats]:
    """Each row of exp(log_table) scaled to sum to 1, and the logarithms of the sums."""
    odds: Floats = np.empty(log_table.shape)
    starts = np.arange(0, odds.size, odds.shape[1], dtype=np.uint32)[None]
    totals, log_sums = exponentiate(np.ascontiguousarray(log_table).reshape(-1), starts, 0, odds)
    odds *= 1 / totals[:, None]
    return odds, log_sums
