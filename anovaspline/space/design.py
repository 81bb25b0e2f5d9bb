"""The tensor-product design at some rows, which is never formed as a matrix.

The two row kernels live here: `scatter` sums the basis over rows for the likelihood, and `gather`
sums it against coefficients for the log density.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

from anovaspline.arrays import Floats, Ints, compiled, row_products, sparse_rows
from anovaspline.axes.axis import Axis
from anovaspline.axes.stack import Runs
from anovaspline.terms import subsets

type Subset = tuple[int, ...]  # Positions of columns, in increasing order.

_U = np.uint64  # Unsigned indices spare numba the check for negative ones.
_NO_OFFSET = np.zeros(1, dtype=np.int64)


@compiled
def _gather(
    f: Ints, steps: Ints, u: Floats, g: Ints, v: Floats, h: Ints, w: Floats, θ: Floats, out: Floats
) -> None:
    if w.shape[1] == 4 and (v.shape[1] == 4 or v.shape[1] == 1):
        # The same sum, unrolled for cubics, which are the default.
        for a in range(len(steps)):
            for i in range(len(out)):
                x, y, z = _U(f[i] + steps[a]), _U(g[i]), _U(h[i])
                total = 0.0
                if v.shape[1] == 1:
                    for c in range(4):
                        total += w[i, c] * v[i, 0] * θ[x, y, z + _U(c)]
                else:
                    for c in range(4):
                        inner = 0.0
                        for b in range(4):
                            inner += v[i, b] * θ[x, y + _U(b), z + _U(c)]
                        total += w[i, c] * inner
                out[i] += u[i, a] * total
        return
    for i in range(len(out)):
        total = 0.0
        for a in range(len(steps)):
            x, y, z = _U(f[i] + steps[a]), _U(g[i]), _U(h[i])
            for b in range(v.shape[1]):
                for c in range(w.shape[1]):
                    total += u[i, a] * v[i, b] * w[i, c] * θ[x, y + _U(b), z + _U(c)]
        out[i] += total


@compiled
def _scatter(
    f: Ints, steps: Ints, u: Floats, g: Ints, v: Floats, h: Ints, w: Floats, m: Floats, out: Floats
) -> None:
    if len(steps) == v.shape[1] == w.shape[1] == 1:
        # The same sum without its inner loops, for labels.
        for i in range(len(m)):
            out[_U(f[i] + steps[0]), _U(g[i]), _U(h[i])] += m[i] * u[i, 0] * v[i, 0] * w[i, 0]
        return
    for i in range(len(m)):
        for a in range(len(steps)):
            x, y, z = _U(f[i] + steps[a]), _U(g[i]), _U(h[i])
            for b in range(v.shape[1]):
                weight = m[i] * u[i, a] * v[i, b]
                for c in range(w.shape[1]):
                    out[x, y + _U(b), z + _U(c)] += weight * w[i, c]


@compiled
def _gather_terms(runs: Runs, columns: Ints, shapes: Ints, θ: Floats, out: Floats) -> None:
    n, start = len(out), 0
    constant = np.zeros(n, dtype=np.int64), np.ones((n, 1))
    for t in range(len(columns)):
        (a, b, c), (i, j, k) = columns[t], shapes[t]
        tensor, start = θ[start : start + i * j * k].reshape(i, j, k), start + i * j * k
        if (a < 0 or runs.filled[a]) and (b < 0 or runs.filled[b]) and runs.filled[c]:
            f, u = constant if a < 0 else _own_runs(runs, a)
            g, v = constant if b < 0 else _own_runs(runs, b)
            h, w = _own_runs(runs, c)
            _gather(f, np.arange(u.shape[1]), u, g, v, h, w, tensor, out)


@compiled
def _own_runs(runs: Runs, j: int) -> tuple[Ints, Floats]:
    n, (a, b) = runs.first.shape[1], runs.offsets[j : j + 2]
    return runs.first[j], runs.values[n * a : n * b].reshape(n, b - a)


class TermSum:
    """Σ_s ⟨tensors[s], ⊗ B_j⟩. Its terms of up to three columns are summed in one compiled loop."""

    def __init__(self, axes: Sequence[Axis], tensors: Mapping[Subset, Floats]) -> None:
        self.axes, self._large = axes, {s: θ for s, θ in tensors.items() if len(s) > 3}
        small = {s: _three_axes(θ) for s, θ in tensors.items() if len(s) <= 3}
        self._columns = np.array([(-1, -1, *s)[-3:] for s in small], dtype=int).reshape(-1, 3)
        self._shapes = np.array([θ.shape for θ in small.values()], dtype=int).reshape(-1, 3)
        self._θ = np.concatenate([np.empty(0), *(θ.ravel() for θ in small.values())])

    def add(self, y: Floats, runs: Runs, out: Floats) -> None:
        """Add it to `out` at the rows y, without the terms that touch a row's unknown cells."""
        _gather_terms(runs, self._columns, self._shapes, self._θ, out)
        if self._large:
            design = Design(self.axes, np.nan_to_num(y))
            for s, tensor in self._large.items():
                design.gather(s, tensor, term := np.zeros(len(out)))
                out += np.where(np.isnan(y[list(s)]).any(axis=0), 0, term)


class Design:
    """The bases of some axes at the rows y, of shape (columns, n).

    At each row only a short *run* of an axis's basis functions is non-zero. A term's non-zero
    functions are the products of its axes' runs, so a row's cost is the same for any partition.
    """

    def __init__(self, axes: Sequence[Axis], y: Floats) -> None:
        self.axes, self.y, self.n = axes, y, y.shape[1]
        self._runs: dict[int, tuple[Ints, Floats]] = {}
        self._constant: tuple[Ints, Floats] = np.zeros(self.n, dtype=np.int64), np.ones((self.n, 1))
        self._nothing = self._constant[0], _NO_OFFSET, self._constant[1]  # An empty `_product`.

    def runs(self, j: int) -> tuple[Ints, Floats]:
        """Return axis j's runs: each row's first index (n,), and its values (n, width)."""
        if j not in self._runs:
            self._runs[j] = self.axes[j].runs(self.y[j])
        return self._runs[j]

    def _product(self, term: Subset) -> tuple[Ints, Ints, Floats]:
        """Return a term's non-zero entries: the first's flat index, offsets from it, and values."""
        if len(term) == 1:
            first, values = self.runs(term[0])
            return first, np.arange(values.shape[1]), values
        first, offsets = self._constant[0], _NO_OFFSET
        for j in term:
            start, values = self.runs(j)
            first = first * self.axes[j].size + start
            offsets = (offsets[:, None] * self.axes[j].size + np.arange(values.shape[1])).ravel()
        return first, offsets, row_products([self.runs(j)[1] for j in term])

    def _arguments(self, term: Subset) -> tuple[Ints, Ints, Floats, Ints, Floats, Ints, Floats]:
        """Return any term as three axes: all but its last two as one, and then those two."""
        if len(term) > 2:
            return self._product(term[:-2]) + self.runs(term[-2]) + self.runs(term[-1])
        middle = self.runs(term[0]) if len(term) > 1 else self._constant
        return self._nothing + middle + self.runs(term[-1])

    def gather(self, term: Subset, tensor: Floats, out: Floats) -> None:
        """Add Σ_j tensor[j] B_j(y_i) to each out[i]."""
        _gather(*self._arguments(term), _three_axes(tensor), out)

    def scatter(self, term: Subset, weights: Floats) -> Floats:
        """Return Σ_i weights[i] B(y_i), of shape (J, …, J)."""
        sums = np.zeros([self.axes[j].size for j in term])
        _scatter(*self._arguments(term), np.ascontiguousarray(weights), _three_axes(sums))
        return sums

    def matrix(self, term: Subset) -> csr_array:
        """Return the term's design as a sparse matrix of shape (n, Π J)."""
        first, offsets, values = self._product(term)
        width = int(np.prod([self.axes[j].size for j in term]))
        return sparse_rows(first[:, None] + offsets, values, width)


def merged(
    tensors: Mapping[Subset, Floats], summing_to_one: Collection[int]
) -> dict[Subset, Floats]:
    """Return fewer tensors with the same sum at complete rows, each held in a superset's if it can.

    A tensor that is constant along an axis whose functions sum to 1 does not depend on that column.
    """
    kept: dict[Subset, Floats] = {}
    hosts: dict[Subset, Subset] = {}
    for s in sorted(tensors, key=len, reverse=True):
        if host := hosts.get(s):
            shape = [size if j in s else 1 for j, size in zip(host, kept[host].shape, strict=True)]
            kept[host] += tensors[s].reshape(shape)
        else:
            kept[s] = tensors[s].copy()
            hosts |= {r: s for r in subsets(s) if all(j in r or j in summing_to_one for j in s)}
    return kept


def _three_axes(tensor: Floats) -> Floats:
    """Return a tensor with its leading axes merged, or added, so that it has three."""
    return tensor.reshape(-1, *tensor.shape[-2:]) if tensor.ndim > 1 else tensor[None, None]
