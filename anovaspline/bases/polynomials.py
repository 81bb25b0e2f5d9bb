"""Piecewise polynomial bases: Stone's B-splines and Castellan's Legendre polynomials."""

from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral

import numpy as np
from scipy.special import binom

from anovaspline.arrays import Floats, Ints, compiled, inlined
from anovaspline.bases.basis import Basis
from anovaspline.errors import DataError

_POINTS_PER_BIN = 8  # The table of bins then costs little beside the points themselves.
MAX_DEGREE = 9  # Below the 12 points from which `derivatives` differentiates a piece.


@compiled
def _pieces_at(breaks: Floats, x: Floats) -> Ints:
    """Return the piece that holds each x, or else the nearest.

    A table of equal bins gives each point the first piece that it may be in. All the points then
    take each halving of the rest of the search together, so that no branch depends on the data.
    """
    last, bins = len(breaks) - 2, len(x) // _POINTS_PER_BIN + 1
    rate, before = bins / (breaks[-1] - breaks[0] + 1e-300), np.zeros(bins + 1, dtype=np.int64)
    for k in range(1, last + 1):
        before[_bin(breaks[k], breaks[0], rate, bins) + np.uint64(1)] += 1
    span, piece = 1, np.empty(len(x), dtype=np.int64)
    for b in range(bins):
        span = max(span, before[b + 1] + 1)
        before[b + 1] += before[b]
    for i in range(len(x)):
        piece[i] = before[_bin(x[i], breaks[0], rate, bins)]
    while span > 1:
        half = span // 2
        for i in range(len(x)):
            ahead = min(piece[i] + half, last)
            piece[i] = ahead if breaks[np.uint64(ahead)] <= x[i] else piece[i]
        span -= half
    return piece


@compiled
def _bin(x: float, start: float, rate: float, bins: int) -> np.uint64:
    place = (x - start) * rate
    return np.uint64(np.int32(min(place, bins - 1.0) if place > 0 else 0.0))


@inlined
def _horner(
    polynomials: Floats, piece: Ints, s: Floats, values: Floats, powers: int, width: int
) -> None:
    for i in range(len(s)):
        p, at = np.uint64(piece[i]), s[i]
        for k in range(width):
            total = polynomials[p, powers - 1, k]
            for r in range(1, powers):
                total = total * at + polynomials[p, np.uint64(powers - 1 - r), k]
            values[i, k] = total


@compiled
def evaluate_pieces(breaks: Floats, polynomials: Floats, x: Floats) -> tuple[Ints, Floats]:
    """Evaluate ``Σ_r polynomials[piece, r, :] sʳ``, where s runs from 0 to 1 across each piece.

    Pieces are closed on the left. Returns the piece (n,) and the values (n, width).
    """
    _, powers, width = polynomials.shape
    piece = _pieces_at(breaks, x)
    values = np.empty((len(x), width))
    s = np.empty(len(x))
    for i in range(len(x)):
        p = np.uint64(piece[i])
        s[i] = (x[i] - breaks[p]) / (breaks[p + np.uint64(1)] - breaks[p])
    if powers == 4 and width == 1:  # The defaults have loops of known length, which are unrolled.
        _horner(polynomials, piece, s, values, 4, 1)
    elif powers == 4 and width == 4:
        _horner(polynomials, piece, s, values, 4, 4)
    else:
        _horner(polynomials, piece, s, values, powers, width)
    return piece, values


def check_degree(degree: object) -> None:
    """Raise a `DataError` unless this is the degree of a supported polynomial."""
    if not isinstance(degree, Integral) or not 0 <= int(degree) <= MAX_DEGREE:
        raise DataError(f"The degree {degree!r} must be a whole number from 0 to {MAX_DEGREE}.")


@dataclass(frozen=True)
class BSpline(Basis):
    """Splines of Stone's degree m with q continuous derivatives.

    Parameters
    ----------
    degree
        The degree m of each piece.
    continuity
        The number q of continuous derivatives. `None` is m − 1, and −1 allows jumps.

    Examples
    --------
    >>> BSpline(degree=3).size(np.linspace(0, 1, 6))
    8
    """

    degree: int = 3
    continuity: int | None = None

    def __post_init__(self) -> None:
        check_degree(self.degree)
        if self.continuity is not None and self.continuity not in range(-1, self.degree):
            raise DataError(
                f"BSpline(continuity={self.continuity!r}) must be a whole number from -1 to "
                f"degree - 1 = {self.degree - 1}."
            )

    @property
    def multiplicity(self) -> int:
        """How many times each interior break is a knot: m − q."""
        return 1 if self.continuity is None else self.degree - self.continuity

    def size(self, breaks: Floats) -> int:
        return self.degree + 1 + self.multiplicity * (len(breaks) - 2)

    def evaluate(self, breaks: Floats, x: Floats) -> tuple[Ints, Floats]:
        piece, values = evaluate_pieces(breaks, self.polynomials(breaks), x)
        return (piece if self.multiplicity == 1 else piece * self.multiplicity), values

    def polynomials(self, breaks: Floats) -> Floats:
        """Return the array for `evaluate_pieces`: (pieces, m + 1 powers, m + 1 functions)."""
        return _cox_de_boor(breaks.tobytes(), self.degree, self.multiplicity)


@lru_cache(maxsize=512)
def _cox_de_boor(packed_breaks: bytes, degree: int, multiplicity: int) -> Floats:
    """Carry out the Cox–de Boor recursion on polynomials in each piece's own coordinate."""
    breaks = np.frombuffer(packed_breaks)
    interior = np.repeat(breaks[1:-1], multiplicity)
    knots = np.r_[[breaks[0]] * (degree + 1), interior, [breaks[-1]] * (degree + 1)]
    left, h = breaks[:-1, None], np.diff(breaks)[:, None]
    last = degree + multiplicity * np.arange(len(h))  # The last knot at each piece's left end.
    polynomials = np.zeros((len(h), degree + 1, degree + 1))
    polynomials[:, 0, 0] = 1
    for m in range(1, degree + 1):
        lower, polynomials = polynomials, np.zeros_like(polynomials)
        for k in range(m):
            start, end = knots[last - m + 1 + k, None], knots[last + 1 + k, None]
            rising = lower[:, :, k] * (left - start) / (end - start)
            rising[:, 1:] += lower[:, :-1, k] * h / (end - start)
            polynomials[:, :, k] += lower[:, :, k] - rising
            polynomials[:, :, k + 1] += rising
    return polynomials


@dataclass(frozen=True)
class Legendre(Basis):
    """Legendre polynomials on each piece, with no continuity between pieces.

    Pieces are closed on the right, as in R's ``histogram``.

    Parameters
    ----------
    degree
        One degree for all pieces, or a degree for each.
    """

    degree: int | tuple[int, ...] = 3

    def __post_init__(self) -> None:
        if isinstance(self.degree, list):
            object.__setattr__(self, "degree", tuple(self.degree))
        for degree in self.degree if isinstance(self.degree, tuple) else [self.degree]:
            check_degree(degree)

    def _widths(self, breaks: Floats) -> Ints:
        if isinstance(self.degree, tuple) and len(self.degree) != len(breaks) - 1:
            raise DataError(
                f"Legendre has {len(self.degree)} degrees for {len(breaks) - 1} pieces. "
                "Give one degree, or one for each piece."
            )
        return np.broadcast_to(self.degree, len(breaks) - 1) + 1

    def size(self, breaks: Floats) -> int:
        return int(self._widths(breaks).sum())

    def evaluate(self, breaks: Floats, x: Floats) -> tuple[Ints, Floats]:
        widths = self._widths(breaks)
        width, starts = widths.max(), np.cumsum(widths) - widths
        first = np.minimum(starts, widths.sum() - width)
        # The shifted Legendre polynomials are P_k(2s − 1) = Σ_r shifted[r, k] sʳ.
        r, k = np.indices((width, width))
        shifted = (-1.0) ** (k + r) * binom(k, r) * binom(k + r, r)
        # All runs have one width, so a piece's run may hold its neighbours' functions, as zeros.
        degrees = np.arange(width) - (starts - first)[:, None]
        own = (degrees >= 0) & (degrees < widths[:, None])
        polynomials = shifted[:, degrees].transpose(1, 0, 2) * own[:, None]
        # Moving each break up by one float closes the pieces on the right.
        closed = np.r_[breaks[0], np.nextafter(breaks[1:], np.inf)]
        piece, values = evaluate_pieces(closed, np.ascontiguousarray(polynomials), x)
        return first[piece], values
