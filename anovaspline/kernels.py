"""The inner loops of variable elimination.

Potentials lie end to end in one array, with the variable being eliminated as their last axis. For
each cell c of the other variables, ``starts[t, c]`` is where potential t's row of Q entries begins.
Write r[c] for the sum of those rows over t. The cell's *odds* are exp(r[c] − max r[c]), which are
proportional to the variable's conditional probabilities. Subtracting the maximum first means that
no ridge of the density is steep enough to overflow.
"""

import numpy as np

from anovaspline.arrays import Floats, Ints, compiled, compiled_finite

_U = np.uint64
_CACHE_CELLS = 1 << 11  # Rows are taken in groups that stay in the fastest cache.
_FLOOR = -80.0  # Relative to a row's peak. Anything lower is lost in the row's sum.


@compiled_finite
def _add_rows(potentials: Floats, starts: Ints, cells: Ints, rows: Floats) -> None:
    """Set rows[k] = r[c], for the k-th of the `cells`, c."""
    last = len(starts) - 1
    for t in range(0, last + 1, 3):
        # Three potentials at a time. Those past the last repeat it, with the weight 0.
        one, two, three = starts[t], starts[min(t + 1, last)], starts[min(t + 2, last)]
        u, v = 1.0 * (t < last), 1.0 * (t + 1 < last)
        for k in range(len(cells)):
            c = _U(cells[k])
            a, b, d = _U(one[c]), _U(two[c]), _U(three[c])
            for q in range(rows.shape[1]):
                total = (
                    potentials[a + _U(q)] + u * potentials[b + _U(q)] + v * potentials[d + _U(q)]
                )
                rows[k, q] = total + rows[k, q] if t else total


@compiled_finite
def _exp_in_place(x: Floats) -> None:
    """Replace each x ≤ 0 by exp x, computed as the 256th power of a short Taylor series.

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


@compiled_finite
def exponentiate(
    potentials: Floats, starts: Ints, cells: Ints, odds: Floats
) -> tuple[Floats, Floats]:
    """Fill `odds` (cells, Q), and return each cell's Σ odds and log Σ exp r[c]."""
    totals, log_sums, width = np.empty(len(cells)), np.empty(len(cells)), odds.shape[1]
    step = _CACHE_CELLS // width + 1
    for first in range(0, len(cells), step):
        rows = odds[first : first + step]
        _add_rows(potentials, starts, cells[first : first + step], rows)
        for k in range(len(rows)):
            peak = -1e300
            for q in range(width):
                peak = peak if peak > rows[k, q] else rows[k, q]
            for q in range(width):
                rows[k, q] -= peak
            log_sums[_U(first + k)] = peak
        _exp_in_place(rows.reshape(-1))
        for k in range(len(rows)):
            total = 0.0
            for q in range(width):
                total += rows[k, q]
            totals[_U(first + k)] = total
            log_sums[_U(first + k)] += np.log(total)
    return totals, log_sums


@compiled_finite
def weigh_rows(
    potentials: Floats, starts: Ints, odds: Floats, cells: Ints, rows: Floats, totals: Floats
) -> None:
    """Set rows[k] = odds[c] · r[c] for the k-th cell c, and totals[c] to the sum of that row."""
    _add_rows(potentials, starts, cells, rows)
    for k in range(len(cells)):
        c, total = _U(cells[k]), 0.0
        for q in range(rows.shape[1]):
            rows[k, q] *= odds[c, q]
            total += rows[k, q]
        totals[c] = total


@compiled_finite
def spread(
    odds: Floats, a: Floats, rows: Floats, b: Floats, cells: Ints, starts: Ints, marginals: Floats
) -> None:
    """Add ``a[c] · odds[c] + b[c] · rows[k]`` to each potential's marginal, for the k-th cell c.

    With no `rows`, their part is left out.
    """
    step = _CACHE_CELLS // odds.shape[1] + 1
    joint = np.empty((step, odds.shape[1]))
    for first in range(0, len(cells), step):
        part = cells[first : first + step]
        for k in range(len(part)):
            c, row = _U(part[k]), _U(first + k)
            u, v = a[c], b[c]
            for q in range(odds.shape[1]):
                joint[k, q] = u * odds[c, q] + v * rows[row, q] if len(rows) else u * odds[c, q]
        for table in starts:
            for k in range(len(part)):
                start = _U(table[_U(part[k])])
                for q in range(odds.shape[1]):
                    marginals[start + _U(q)] += joint[k, q]


@compiled
def choose(odds: Floats, totals: Floats, cells: Ints, uniforms: Floats) -> Ints:
    """Return a node for each of the `cells`, drawn in proportion to its row of `odds`."""
    nodes = np.zeros(len(cells), dtype=np.int64)
    for k in range(len(cells)):
        c, passed = _U(cells[k]), 0
        rest = uniforms[k] * totals[c]
        # Stopping early would be a branch that the processor cannot predict.
        for q in range(odds.shape[1] - 1):
            rest -= odds[c, q]
            passed += rest > 0
        nodes[k] = passed
    return nodes


def normalise(logs: Floats) -> tuple[Floats, Floats]:
    """Return each row of exp(logs) divided by its sum, and the logarithms of those sums."""
    odds: Floats = np.empty(logs.shape)
    starts = np.arange(0, odds.size, odds.shape[1], dtype=np.uint32)[None]
    totals, log_sums = exponentiate(logs.ravel(), starts, np.arange(len(odds)), odds)
    odds *= 1 / totals[:, None]
    return odds, log_sums
