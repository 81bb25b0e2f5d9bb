"""Array types, the compiler's settings, and the few tensor products that every layer uses."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_legendre

Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _compile(function: _Function, fastmath: bool | set[str]) -> _Function:
    options: dict[str, Any] = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the installation nor the home directory is writable.
        return cast(_Function, numba.njit(**options)(function))


def compiled(function: _Function) -> _Function:
    """Compile a loop with numba. Sums may be reordered, but infinities and NaN keep their meaning.

    Kernels are serial and release the GIL: numba's own thread pools do not survive a fork or
    two Python threads.
    """
    return _compile(function, {"reassoc", "contract", "nsz"})


def compiled_finite(function: _Function) -> _Function:
    """Like `compiled`, for a loop over finite numbers only, whose maxima can then be vectorised."""
    return _compile(function, True)


@compiled
def any_outside(values: Floats, lower: float, upper: float) -> bool:
    """Whether a value is below `lower` or above `upper`. NaN is neither."""
    count = 0
    for i in range(len(values)):
        count += (values[i] < lower) | (values[i] > upper)
    return count > 0


def mode_products(tensor: Floats, matrices: Sequence[Floats]) -> Floats:
    """Apply one matrix along each axis: (k₁, …, k_d) and matrices (m_j, k_j) give (m₁, …, m_d)."""
    for matrix in reversed(matrices):
        # Each product moves the axis that it acts on from last to first.
        tensor = matrix.dot(tensor.reshape(-1, matrix.shape[1]).T)
    return tensor.reshape([*map(len, matrices)])


@compiled
def _row_product(left: Floats, right: Floats) -> Floats:
    product = np.empty((len(left), left.shape[1], right.shape[1]))
    for i in range(len(left)):
        for a in range(left.shape[1]):
            for b in range(right.shape[1]):
                product[i, a, b] = left[i, a] * right[i, b]
    return product


def row_products(matrices: Sequence[Floats]) -> Floats:
    """The Kronecker product of each row: matrices (n, k_j) give (n, Π k_j)."""
    product = matrices[0]
    for matrix in matrices[1:]:
        shape = len(matrix), product.shape[1] * matrix.shape[1]
        product = _row_product(*map(np.ascontiguousarray, (product, matrix))).reshape(shape)
    return product


def weighted_quantile(values: Floats, weights: Floats, q: Floats | Sequence[float]) -> Floats:
    """Quantiles of sorted values, each of which sits at the middle of its own weight."""
    cumulative = np.cumsum(weights)
    return np.interp(np.asarray(q) * cumulative[-1], cumulative - weights / 2, values)


@cache
def _legendre_rule(order: int) -> tuple[Floats, Floats]:
    nodes, weights = roots_legendre(order)
    return (nodes + 1) / 2, weights / 2


def gauss_legendre(breaks: Floats, order: int) -> tuple[Floats, Floats]:
    """Nodes and weights with `order` points on each piece, both of shape (pieces · order,)."""
    nodes, weights = _legendre_rule(order)
    widths = np.diff(breaks)[:, None]
    return (breaks[:-1, None] + widths * nodes).ravel(), (widths * weights).ravel()
