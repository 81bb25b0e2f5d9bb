"""A trigonometric basis."""

from dataclasses import dataclass

import numpy as np

import anovaspline as asp


@dataclass(frozen=True)
class Fourier(asp.Basis):
    """1, cos 2πkx and sin 2πkx for k up to `harmonics`, or up to the number of pieces."""

    harmonics: int | None = None

    def _frequencies(self, breaks: np.ndarray) -> np.ndarray:
        return 2 * np.pi * np.arange(1, (self.harmonics or len(breaks) - 1) + 1)

    def size(self, breaks: np.ndarray) -> int:
        return 1 + 2 * len(self._frequencies(breaks))

    def evaluate(self, breaks: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angles = np.outer(x, self._frequencies(breaks))
        return np.zeros(len(x), dtype=int), np.c_[np.ones(len(x)), np.cos(angles), np.sin(angles)]

    def quadrature(self, breaks: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
        """The midpoint rule, whose error falls exponentially for a periodic integrand."""
        count = order * (len(breaks) - 1)
        return (np.arange(count) + 0.5) / count, np.full(count, 1 / count)

    def roughness(self, breaks: np.ndarray, derivative: int) -> np.ndarray:
        """By Parseval's identity, ∫ (g⁽ᵈ⁾)² = ½ Σ ω²ᵈ (a² + b²)."""
        roots = self._frequencies(breaks) ** derivative / np.sqrt(2)
        return np.diag(np.r_[0, roots, roots])


@asp.hookimpl
def anovaspline_bases() -> dict[str, type]:
    return {"fourier": Fourier}
