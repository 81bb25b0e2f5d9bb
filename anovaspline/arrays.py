"""Array types, the compiler's settings, and the few tensor products that every layer uses."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.sparse import csr_array
from scipy.special import ndtri, roots_legendre

from anovaspline.errors import ConvergenceError

type Floats = NDArray[Any]
type Ints = NDArray[Any]
type Bools = NDArray[np.bool_]

_SMALLEST = float(np.finfo(float).tiny)
BLOCK_ROWS = 1 << 14  # The runs of this many rows stay in the processor's cache.


def _compile[Function: Callable[..., Any]](
    function: Function, fastmath: bool | set[str]
) -> Function:
    options: dict[str, Any] = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the installation nor the home directory is writable.
        return cast(Function, numba.njit(**options)(function))


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop with numba. Sums may be reordered, but infinities and NaN keep their meaning.

    Kernels are serial and release the GIL: numba's own thread pools do not survive a fork or
    two Python threads.
    """
    return _compile(function, {"reassoc", "contract", "nsz"})


def compiled_finite[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop that meets finite numbers only, whose maxima can then be vectorised."""
    return _compile(function, True)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Copy a loop into each compiled one that calls it, where constant arguments can unroll it."""
    return cast(Function, numba.njit(inline="always")(function))


@compiled
def logarithm(x: float) -> float:
    """Return log x. Unlike the C library's it is vectorised, which makes a loop four times faster.

    With x = 2ᵉ m and m within √2 of 1, log m is the series of 2 atanh z in z = (m − 1) / (m + 1).
    A number too small for full precision counts as 0.
    """
    bits = np.float64(x).view(np.uint64)
    exponent = (bits + np.uint64(0x00095F619980C433)) >> np.uint64(52)  # That adds 1 from m = √2.
    m = np.uint64(bits + ((np.uint64(1023) - exponent) << np.uint64(52))).view(np.float64)
    z = (m - 1) / (m + 1)
    s = z * z
    series = 1 / 11 + s * (1 / 13 + s * (1 / 15 + s * (1 / 17 + s * (1 / 19))))
    series = 1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * series))))
    value = np.int32(np.int32(exponent) - np.int32(1023)) * math.log(2) + 2 * z * series
    if _SMALLEST <= x < np.inf:
        return value
    return x if x > 1 else -np.inf if x >= 0 else np.nan


@compiled
def any_outside(values: Floats, lower: float, upper: float) -> bool:
    """Return whether a value is below `lower` or above `upper`. NaN is neither."""
    count = 0
    for i in range(len(values)):
        count += (values[i] < lower) | (values[i] > upper)
    return count > 0


def mode_products(tensor: Floats, matrices: Sequence[Floats]) -> Floats:
    """Apply one matrix along each axis: (k₁, …, k_d) and matrices (m_j, k_j) give (m₁, …, m_d)."""
    for matrix in reversed(matrices):
        # Each product moves the axis that it acts on from last to first.
        tensor = matrix.dot(tensor.reshape(-1, matrix.shape[1]).T)
    return tensor.reshape([matrix.shape[0] for matrix in matrices])


@compiled
def _row_product(left: Floats, right: Floats) -> Floats:
    product = np.empty((len(left), left.shape[1], right.shape[1]))
    for i in range(len(left)):
        for a in range(left.shape[1]):
            for b in range(right.shape[1]):
                product[i, a, b] = left[i, a] * right[i, b]
    return product


def row_products(matrices: Sequence[Floats]) -> Floats:
    """Return the Kronecker product of each row: matrices (n, k_j) give (n, Π k_j).

    It is sparse if any of them is. A sparse matrix must have equally many entries in each row.
    """
    product = matrices[0]
    for matrix in matrices[1:]:
        shape = matrix.shape[0], product.shape[1] * matrix.shape[1]
        if isinstance(product, np.ndarray) and isinstance(matrix, np.ndarray):
            product = _row_product(*map(np.ascontiguousarray, (product, matrix))).reshape(shape)
        else:
            (left, u), (right, v) = _entries(product), _entries(matrix)
            columns = left[:, :, None] * matrix.shape[1] + right[:, None, :]
            product = sparse_rows(columns, _row_product(u, v), shape[1])
    return product


def _entries(matrix: Any) -> tuple[Ints, Floats]:
    """Return the columns and the values of each row's entries."""
    if isinstance(matrix, np.ndarray):
        return np.arange(matrix.shape[1])[None], np.ascontiguousarray(matrix)
    shape = matrix.shape[0], matrix.nnz // max(matrix.shape[0], 1)
    return matrix.indices.reshape(shape).astype(np.int64), matrix.data.reshape(shape)


def sparse_rows(columns: Ints, values: Floats, width: int) -> Any:
    """Return the sparse matrix (n, width) whose row i holds values[i] in the columns[i]."""
    starts = math.prod(values.shape[1:]) * np.arange(len(values) + 1)
    return csr_array((values.ravel(), columns.ravel(), starts), (len(values), width))


def indicators(codes: Ints, count: int) -> Any:
    """Return the sparse matrix (n, count) whose row i holds 1 in the column codes[i]."""
    return sparse_rows(codes, np.ones(len(codes)), count)


def take_rows(matrix: Floats, rows: Ints) -> Floats:
    """Return some rows of a dense or sparse matrix. NumPy's `take` is faster than an index."""
    return matrix.take(rows, axis=0) if isinstance(matrix, np.ndarray) else matrix[rows]


def first_columns(matrix: Floats, count: int) -> Floats:
    """Return the first columns of a dense or sparse matrix, with no copy if that is all of them."""
    return matrix if count >= matrix.shape[1] else matrix[:, :count]


def weighted_quantile(values: Floats, weights: Floats, q: Floats | Sequence[float]) -> Floats:
    """Return quantiles of sorted values, each of which sits at the middle of its own weight."""
    cumulative = np.cumsum(weights)
    return np.interp(np.asarray(q) * cumulative[-1], cumulative - weights / 2, values)


def normal_scores(y: Floats) -> Floats:
    """Return Φ⁻¹ of each value's middle rank among the others. NaN stays NaN."""
    ordered, count = np.sort(y), np.count_nonzero(~np.isnan(y))
    ranks = (np.searchsorted(ordered, y) + np.searchsorted(ordered, y, "right")) / 2
    return np.where(np.isnan(y), np.nan, ndtri(ranks / max(count, 1)))


@cache
def _legendre_rule(order: int) -> tuple[Floats, Floats]:
    nodes, masses = roots_legendre(order)
    return (nodes + 1) / 2, masses / 2


def gauss_legendre(breaks: Floats, order: int) -> tuple[Floats, Floats]:
    """Return the nodes and masses of `order` Gauss points on each piece: (pieces · order,) each."""
    nodes, masses = _legendre_rule(order)
    widths = np.diff(breaks)[:, None]
    return (breaks[:-1, None] + widths * nodes).ravel(), (widths * masses).ravel()


def blocks(n: int, size: int = BLOCK_ROWS) -> list[slice]:
    """Return consecutive slices of at most `size` rows that cover n rows."""
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def end_to_end[Key](counts: Mapping[Key, int], start: int = 0) -> dict[Key, slice]:
    """Return the slices of some parts, with so many entries each, that follow one another."""
    slices = {}
    for key, count in counts.items():
        slices[key] = slice(start, start + count)
        start += count
    return slices


@compiled
def _lower_correlation(matrix: Floats, unit: Floats, diagonal: float) -> Floats:
    """Return the lower triangle of a matrix scaled by `unit` on both sides, with this diagonal."""
    scaled = np.zeros(matrix.shape)
    for a in range(len(matrix)):
        for b in range(a):
            scaled[a, b] = matrix[a, b] * unit[a] * unit[b]
        scaled[a, a] = diagonal
    return scaled


def _cholesky(matrix: Floats, added: Floats | float) -> tuple[Floats, Floats]:
    """Return the upper Cholesky factor of matrix + diag(added) at a unit diagonal, and the scaling.

    The diagonal is raised by the least of a few dampings that lets it succeed in spite of rounding.
    """
    unit = 1 / np.sqrt(np.maximum(matrix.diagonal(), 1e-300) + added)
    for damping in (1e-13, 1e-10, 1e-7, 1e-4, 1e-1):
        correlation = _lower_correlation(np.ascontiguousarray(matrix, float), unit, 1 + damping)
        # The transpose is in Fortran order, so LAPACK works in place.
        upper, failed = lapack.dpotrf(correlation.T, clean=False, overwrite_a=True)
        if not failed:
            return upper, unit
    raise ConvergenceError(
        "The Hessian is not positive definite. Use more smoothing or fewer terms."
    )


def lower_root(matrix: Floats) -> Floats:
    """Return the lower triangular L with LLᵀ = matrix, for a positive semi-definite matrix."""
    if not matrix.size:
        return matrix
    upper, unit = _cholesky(matrix, 1e-14 * np.abs(matrix.diagonal()).max())
    return upper.T / unit[:, None]


def inverse_root(matrix: Floats, added: Floats | float = 0.0, times: float = 1.0) -> Floats:
    """Return the lower triangular W whose WᵀW is the inverse of times · (matrix + diag(added))."""
    upper, unit = _cholesky(matrix, added)
    root: Floats = lapack.dtrtri(upper, overwrite_c=True)[0].T
    root *= unit / math.sqrt(times)
    return root


@compiled
def inverse_roots(matrices: Floats) -> Floats:
    """Return `inverse_root` of each of many small matrices, of shape (count, k, k).

    A pivot that rounding has taken below 10⁻¹² of its diagonal entry is raised to that.
    """
    count, k, _ = matrices.shape
    roots, L = np.zeros((count, k, k)), np.zeros((k, k))
    for g in range(count):
        for a in range(k):
            for b in range(a + 1):
                rest = matrices[g, a, b]
                for c in range(b):
                    rest -= L[a, c] * L[b, c]
                if a == b:
                    L[a, a] = np.sqrt(max(rest, 1e-12 * abs(matrices[g, a, a]), 1e-300))
                else:
                    L[a, b] = rest / L[b, b]
            for c in range(a):
                factor, row, earlier = L[a, c] / L[a, a], roots[g, a], roots[g, c]
                for b in range(c + 1):
                    row[b] -= factor * earlier[b]
            roots[g, a, a] = 1 / L[a, a]
    return roots


def nearest(points: Floats, y: Floats) -> Ints:
    """Return the position, among some increasing `points`, of the one nearest to each value."""
    return np.searchsorted((points[1:] + points[:-1]) / 2, y)
