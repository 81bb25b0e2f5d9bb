"""Everything that a model keeps of its fit. It holds no rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.columns.encoding import Codec
from anovaspline.integrate.gibbs import Path
from anovaspline.model.anova import Decomposition
from anovaspline.model.coverage import Coverage
from anovaspline.model.inference import Projector, Wald
from anovaspline.model.law import Law
from anovaspline.model.sampling import draw
from anovaspline.select.margins import Uncertainty
from anovaspline.solve.estimate import Estimate
from anovaspline.space.design import Subset


@dataclass(frozen=True)
class Diagnostics:
    """How a fit went.

    Attributes
    ----------
    converged
        Always true, since any other fit is an error.
    iterations
        The number of Newton steps.
    identifiable
        Whether the rows alone determine the spline space, or `None` if it is too large to test.
        Where they do not, the smoothing does.
    normalizer_error
        In nats: the difference between the last two quadrature rules, or the standard error
        of independent Monte Carlo runs.
    method
        ``"exact"`` or ``"monte-carlo"``.
    dropped_rows
        The number of incomplete rows left out.
    notes
        What the fit did that its user should know.
    """

    converged: bool
    iterations: int
    identifiable: bool | None
    normalizer_error: float
    method: str
    dropped_rows: int
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Margin:
    """What was found for one column alone.

    Attributes
    ----------
    note
        What was inferred, in a few words.
    mean_log_base
        The sample's mean of log m.
    uncertainty
        The variance that the fine base measure adds to the main effect's, if it was fitted.
    """

    note: str
    mean_log_base: float
    uncertainty: Uncertainty | None


@dataclass(frozen=True, eq=False)
class Record:
    """A fit, in encoded values and with columns by position.

    Attributes
    ----------
    terms
        The hierarchy. The space leaves out terms that are empty or touch no modelled column.
    mean
        E[B] under the fit.
    dimensions, spreads
        Each term's effective dimension, and its component's standard deviation over the rows.
    chosen
        The terms that the search chose, whose p-values would be too small.
    importances
        Those that needed the rows. The rest are computed when first asked for.
    copies
        The factor by which `n` and `loglik` were reduced, because rows were copies of each other.
    """

    codecs: tuple[Codec, ...]
    terms: tuple[Subset, ...]
    estimate: Estimate
    log_normalizer: float
    mean: Floats
    n: float
    n_rows: int
    loglik: float
    margins: tuple[Margin, ...]
    decompositions: dict[str, Decomposition]
    coverage: Coverage
    dimensions: dict[Subset, float]
    spreads: dict[Subset, float]
    tests: dict[Subset, Wald]
    chosen: tuple[Subset, ...]
    importances: dict[Subset, float] | None
    selection: pd.DataFrame
    diagnostics: Diagnostics
    copies: float = 1.0

    @cached_property
    def law(self) -> Law:
        """The density."""
        estimate, wide = self.estimate, self.diagnostics.method != "exact"
        return Law(
            estimate.space,
            estimate.θ,
            estimate.sizes,
            self.log_normalizer,
            Path(estimate.guiding, estimate.θ),
            wide,
        )

    @cached_property
    def importance(self) -> dict[Subset, float]:
        """Each interaction's importance."""
        if self.importances is not None:
            return self.importances
        return Projector(self.estimate, self.mean, self.n).importances(self.tests)

    @cached_property
    def draws(self) -> Floats:
        """A few thousand draws of a joint fit, for averages that need no great precision."""
        return draw(
            self.law, np.full((len(self.codecs), 1), np.nan), 8192, np.random.default_rng(0)
        )

    def names(self, term: Subset) -> tuple[str, ...]:
        """A term by name."""
        return tuple(self.codecs[j].name for j in term)
