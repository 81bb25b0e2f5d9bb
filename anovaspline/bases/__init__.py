"""Function spaces on one axis: the interface and the built-in bases."""

from anovaspline.bases.basis import Basis
from anovaspline.bases.polynomials import BSpline, Legendre

__all__ = ["BSpline", "Basis", "Legendre"]
