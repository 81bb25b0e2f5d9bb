"""When a maximisation has gone far enough, with or without EM."""

from dataclasses import dataclass

import numpy as np

from anovaspline.newton import Step
from anovaspline.solve.objective import PenalisedLikelihood

# EM with noisy E-steps stops once what remains is within this multiple of their noise, but takes at
# least so many steps over the root of its pace.
_EM_NOISE, _EM_ROUNDS = 2, 1.5
_LAST_EM_ROUNDS = 5  # The same for the last fit, where noise elsewhere must not hide a slow term.
_LAST_EM_LAG = 0.02  # The share of the tolerance by which a last fit's exact E-steps may lag.
_EM_MOST_NOISE = 0.25  # Nats per row. Noisier E-steps than that are no sign of a maximum.
# An overdue fit's tolerance grows by this factor in each step, up to twice a search round's.
_HASTE, _MOST_HASTE = 1.8, 40
_EM_STEPS, _EM_LEFT = 60, 0.02  # After so many steps, a slope of these nats per row is noise too.


@dataclass(frozen=True)
class Stopping:
    """The rule that less than `tolerance` nats remain, in a search's round or in the `last` fit."""

    tolerance: float
    last: bool

    def hurried(self, overdue: float) -> Stopping:
        """Return the rule for a fit that is some steps `overdue`, whose tolerance keeps growing."""
        return (
            self
            if overdue <= 0
            else Stopping(self.tolerance * min(_HASTE**overdue, _MOST_HASTE), last=False)
        )

    def is_settled(self, step: Step[PenalisedLikelihood], remaining: float, steps: int) -> bool:
        """Tell whether to stop after so many `steps`, from the nats that seem `remaining`."""
        if step.start.expansion.gaps:
            return self._by_em(step, remaining, steps)
        return remaining < self.tolerance

    def _by_em(self, step: Step[PenalisedLikelihood], remaining: float, steps: int) -> bool:
        pace, n = step.start.pace, step.start.problem.n
        if steps >= _EM_STEPS and step.slope < _EM_LEFT * n:
            return True
        if not (noise := step.start.imputation_noise()):
            # A Newton step takes nearly all that remains, but one of EM only the share `pace`.
            # So about slope / (2 · pace) nats remained before this one.
            lag = step.slope / 2 * (1 / pace - 1) / (_LAST_EM_LAG if self.last else 1)
            return max(remaining, lag) < self.tolerance
        enough = self.tolerance + min(_EM_NOISE * noise, _EM_MOST_NOISE * n)
        # With momentum, an error falls by the factor e in 1 / √pace steps.
        rounds = _LAST_EM_ROUNDS if self.last else _EM_ROUNDS
        return remaining < enough and bool(steps >= rounds / np.sqrt(pace))
