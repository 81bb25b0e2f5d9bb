"""Two more information criteria. A penalty is in nats: half its usual value on the deviance."""

from dataclasses import dataclass

import numpy as np

import anovaspline as asp


@dataclass(frozen=True)
class AICc(asp.Penalty):
    """Hurvich and Tsai's D · n / (n − D − 1), which rules out a model with D ≥ n − 1."""

    def __call__(self, candidates: asp.Candidates) -> np.ndarray:
        dimension, n = candidates.dimension, candidates.n
        spare = n - dimension - 1
        return np.divide(dimension * n, spare, out=np.full(len(spare), np.inf), where=spare > 0)


@dataclass(frozen=True)
class HannanQuinn(asp.Penalty):
    """c · D · log log n."""

    c: float = 1.0

    def __call__(self, candidates: asp.Candidates) -> np.ndarray:
        return self.c * candidates.dimension * np.log(np.log(max(candidates.n, np.e)))


@asp.hookimpl
def anovaspline_penalties() -> dict[str, type]:
    return {"aicc": AICc, "hannan-quinn": HannanQuinn}
