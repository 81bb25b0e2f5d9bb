"""Everything that a model keeps of its fit. None of the rows is saved with it."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from anovaspline.anova.coverage import Coverage
from anovaspline.anova.decomposition import Decomposition
from anovaspline.anova.importance import Importances, Projector
from anovaspline.anova.wald import Wald
from anovaspline.arrays import Floats
from anovaspline.axes.making.margins import Uncertainty
from anovaspline.data.censoring import Censored
from anovaspline.data.encoding import Codec
from anovaspline.data.observations import Observations
from anovaspline.deferred import Deferred
from anovaspline.distribution.gaps import GapTree
from anovaspline.distribution.integrand import EXACT_LIMITS, QUICK_LIMITS
from anovaspline.distribution.logspline import LogSpline
from anovaspline.links.system import Links
from anovaspline.solve.estimate import Estimate
from anovaspline.space.design import Subset

_DRAWS = 8192  # They give the centring's part of a standard error to a few per cent.


@dataclass(frozen=True)
class Diagnostics:
    """How a fit went.

    Attributes
    ----------
    converged
        Always true. Any other exact fit is an error, and a Monte Carlo fit has a note.
    iterations
        The number of Newton steps.
    identifiable
        Whether the rows alone determine the spline space, or `None` if it is too large to test.
        Where they do not, the smoothing does.
    normalizer_error
        In nats: the difference between the last two quadrature rules, or the standard error
        of independent Monte Carlo runs together with any mass that they may miss.
    method
        ``"exact"`` or ``"monte-carlo"``.
    dropped_rows
        The number of rows left out for their empty cells.
    notes
        What the fit did that its user should know.
    left_out
        The reason for each of the table's columns that was not modelled, such as a key.
    shortfall
        About the nats per row that the terms refused for their cost would have gained.
    """

    converged: bool
    iterations: int
    identifiable: bool | None
    normalizer_error: float
    method: str
    dropped_rows: int
    notes: tuple[str, ...]
    left_out: dict[str, str] = field(default_factory=dict)
    shortfall: float = 0.0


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
class Analysis:
    """A fit's components, and the tests of its interactions.

    Attributes
    ----------
    decompositions
        That under the ``"empirical"`` measure, and that under the ``"fitted"`` one.
    spreads
        Each component's standard deviation over the rows.
    importances
        Those of a conditional or Monte Carlo fit, which a saved model could not compute.
    """

    decompositions: dict[str, Decomposition]
    spreads: dict[Subset, float]
    tests: dict[Subset, Wald]
    importances: Importances | None


@dataclass(frozen=True, eq=False)
class Record:
    """A fit, in encoded values and with columns by position.

    Attributes
    ----------
    terms
        The hierarchy. The space leaves out terms that are empty or touch no modelled column.
    mean
        E[B] under the fit.
    dimensions
        Each term's effective dimension.
    analysis
        What returns the components, their spreads and their tests, computed at the first call.
    chosen
        The terms that the search chose, whose p-values would be too small.
    copies
        The factor by which `n` and `loglik` were reduced, because rows were copies of each other.
    censored, gap_trees
        How its columns were censored, and where their cells were empty.
    covariates
        For a conditional fit, what returns the joint model of its given columns.
    layout
        The names of the table's columns in order, if some of them were left out.
    weighting
        The names of its columns of counts and of weights.
    links
        What turns its columns into the table's own, if some of them are residuals.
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
    analysis: Deferred[Analysis]
    coverage: Coverage
    dimensions: dict[Subset, float]
    chosen: tuple[Subset, ...]
    selection: pd.DataFrame
    diagnostics: Diagnostics
    copies: float
    censored: dict[str, Censored]
    gap_trees: tuple[GapTree, ...]
    covariates: Deferred[LogSpline] | None
    layout: tuple[str, ...]
    weighting: tuple[str | None, str | None]
    links: Links | None = None

    @cached_property
    def distribution(self) -> LogSpline:
        """The fitted density."""
        limits = EXACT_LIMITS if self.diagnostics.method == "exact" else QUICK_LIMITS
        return LogSpline.of(self.estimate, self.log_normalizer, limits, self.coverage.fences)

    @cached_property
    def importances(self) -> Importances:
        """Each interaction's importance, computed when it is first asked for."""
        projector, analysis = Projector(self.estimate, self.mean, self.n), self.analysis()
        return analysis.importances or projector.importances(analysis.tests)

    @property
    def dimension(self) -> float:
        """The effective number of parameters, of the terms and of any links."""
        links = self.links.links if self.links else ()
        return sum(self.dimensions.values()) + sum(link.dimension for link in links)

    @property
    def nothing(self) -> Observations:
        """One row with every cell empty."""
        return Observations.empty(len(self.codecs))

    @cached_property
    def draws(self) -> Floats:
        """A few thousand draws of a joint fit, for averages that need no great precision."""
        return self.distribution.draws(self.nothing, _DRAWS)

    def names(self, term: Subset) -> tuple[str, ...]:
        """A term by name."""
        return tuple(self.codecs[j].name for j in term)
