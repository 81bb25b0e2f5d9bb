"""scikit-learn estimators. They need the extra ``anovaspline[sklearn]``."""

import inspect
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import (
    BaseEstimator,
    DensityMixin,
    OneToOneFeatureMixin,
    OutlierMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from anovaspline.arrays import Floats, Ints
from anovaspline.data.sources import as_chunk, length, library_of
from anovaspline.distribution.outliers import Outlyingness, gross_rows
from anovaspline.errors import DataError
from anovaspline.fitting import fit
from anovaspline.model import Model

_FIT_PARAMETERS = inspect.signature(fit).parameters
_FLAGGED = 0.01  # The share of ordinary rows that a detector flags by default.
_THRESHOLD_ROWS = 4096  # So many fitted rows place that share well enough.


def _checked_weights(sample_weight: Any, rows: int) -> Floats:
    """Return one finite weight for each row. None may be negative, and some must be positive."""
    weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise DataError(
            f"sample_weight has shape {weights.shape}, where X has {rows} rows. "
            "Give one weight for each row."
        )
    if (weights < 0).any():
        raise DataError(f"sample_weight includes {weights.min()}. Weights must be zero or more.")
    if not weights.any():
        raise DataError("Every sample weight is zero. Give some row a positive weight.")
    return weights


class _LogSpline(BaseEstimator):
    """What the estimators share: the parameters of `anovaspline.fit`, and a fitted `model_`."""

    def __init__(
        self,
        terms: Any = "auto",
        *,
        columns: Any = None,
        basis: Any = None,
        partition: Any = None,
        penalty: Any = None,
        smoothing: Any = "auto",
        given: Any = (),
        missing: str = "auto",
        seed: int = 0,
        links: Any = "auto",
        integration: str = "auto",
    ) -> None:
        self.terms = terms
        self.columns = columns
        self.basis = basis
        self.partition = partition
        self.penalty = penalty
        self.smoothing = smoothing
        self.given = given
        self.missing = missing
        self.seed = seed
        self.links = links
        self.integration = integration

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the density of X.

        Whole-number weights are repeated rows, as elsewhere in scikit-learn. Any others are
        sampling weights, whose scale does not matter.
        """
        self.model_ = self._fitted(self._table(X, reset=True), sample_weight)
        return self

    def _fitted(self, table: Any, sample_weight: Any, **changes: Any) -> Model:
        """Return the model of a table, under the estimator's parameters with some `changes`."""
        options = {k: v for k, v in self.get_params(deep=False).items() if k in _FIT_PARAMETERS}
        if sample_weight is not None:
            weights = _checked_weights(sample_weight, length(as_chunk(table)))
            options["weights" if (weights % 1).any() else "counts"] = weights
        if self.columns is None and not hasattr(self, "feature_names_in_"):
            # An array's columns are never taken for keys.
            options["columns"] = {
                name: None for name, cells in table.items() if not pd.isna(cells).all()
            }
        return fit(table, **options | changes)

    def _table(self, X: Any, reset: bool) -> Any:
        """X, checked in scikit-learn's way and under the names that it was fitted with."""
        if library_of(X) == "pyarrow":  # scikit-learn does not find the names of every such table.
            X = pd.DataFrame(as_chunk(X))
        if hasattr(X, "columns"):  # Tables keep their types, such as text and dates.
            validate_data(self, X, reset=reset, skip_check_array=True)
            if hasattr(self, "feature_names_in_"):
                return X
            columns = list(as_chunk(X).values())
        else:
            columns = validate_data(
                self, X, reset=reset, ensure_all_finite="allow-nan", ensure_min_samples=1 + reset
            ).T
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(len(columns))])
        return dict(zip(names, columns, strict=True))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class LogSplineDensity(DensityMixin, _LogSpline):
    """`anovaspline.fit` as an estimator. The parameters are those of `fit`.

    Attributes
    ----------
    model_
        The fitted `Model`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> LogSplineDensity().fit(X).score_samples(X[:3]).shape
    (3,)
    """

    def score_samples(self, X: Any) -> Floats:
        """The log density of each row."""
        check_is_fitted(self)
        return self.model_.logpdf(self._table(X, reset=False))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows, weighted by `sample_weight` if that is given."""
        scores = self.score_samples(X)
        if sample_weight is None:
            return float(np.mean(scores))
        weights = _checked_weights(sample_weight, len(scores))
        # A row without weight is absent, even if its log density is −inf.
        return float(np.average(scores[weights > 0], weights=weights[weights > 0]))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draws: a DataFrame if the estimator was fitted to one, and otherwise an array."""
        check_is_fitted(self)
        legacy = isinstance(random_state, np.random.RandomState)
        draws = self.model_.sample(
            n_samples, random_state.randint(2**31) if legacy else random_state
        )
        return draws if hasattr(self, "feature_names_in_") else draws.to_numpy()


class LogSplineImputer(OneToOneFeatureMixin, TransformerMixin, _LogSpline):
    """Fills empty cells from a density that was fitted to every observed cell.

    `how` is that of `Density.impute`, and the other parameters are as in `anovaspline.fit`. A
    DataFrame keeps its columns, though a column of integers becomes one of floats to hold its
    means. A column that is not modelled, such as a wholly empty one, stays as it is.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=500)
    >>> X = np.c_[x, x + 0.1 * np.random.default_rng(1).normal(size=500)]
    >>> LogSplineImputer().fit(X).transform([[1.0, np.nan]]).round(1).tolist()
    [[1.0, 1.0]]
    """

    def __init__(
        self,
        terms: Any = "auto",
        *,
        how: str = "best",
        columns: Any = None,
        basis: Any = None,
        partition: Any = None,
        penalty: Any = None,
        smoothing: Any = "auto",
        seed: int = 0,
        links: Any = "auto",
        integration: str = "auto",
    ) -> None:
        self.terms = terms
        self.how = how
        self.columns = columns
        self.basis = basis
        self.partition = partition
        self.penalty = penalty
        self.smoothing = smoothing
        self.seed = seed
        self.links = links
        self.integration = integration

    def transform(self, X: Any) -> Any:
        """Return X with its empty cells filled, as a DataFrame if it was fitted to one."""
        check_is_fitted(self)
        table = self._table(X, reset=False)
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(as_chunk(table))
        filled = self.model_.impute(frame, self.seed, how=self.how)
        return (
            filled
            if hasattr(self, "feature_names_in_") and hasattr(X, "columns")
            else filled.to_numpy()
        )


class LogSplineOutlierDetector(OutlierMixin, _LogSpline):
    """Flags rows that lie far from a density, as `IsolationForest` does, in any raw table.

    The density is fitted without the rows that lie grossly far from the rest, so the fitted rows
    themselves can be scored. The other parameters are as in `anovaspline.fit`.

    Parameters
    ----------
    contamination
        The share of the fitted rows to flag. With ``"auto"``, a row is flagged if it is more
        outlying than 99% of the density's own draws, or than 99% of the fitted rows.

    Attributes
    ----------
    model_
        The fitted `Model`, whose `explain` says which cells make a row unusual.
    offset_
        The score below which a row is flagged.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> LogSplineOutlierDetector().fit(X).predict([[0, 0], [0, 9]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        terms: Any = "auto",
        *,
        contamination: float | str = "auto",
        columns: Any = None,
        basis: Any = None,
        partition: Any = None,
        penalty: Any = None,
        smoothing: Any = "auto",
        seed: int = 0,
        links: Any = "auto",
        integration: str = "auto",
    ) -> None:
        self.terms = terms
        self.contamination = contamination
        self.columns = columns
        self.basis = basis
        self.partition = partition
        self.penalty = penalty
        self.smoothing = smoothing
        self.seed = seed
        self.links = links
        self.integration = integration

    def fit(self, X: Any, y: Any = None) -> Self:  # type: ignore[override]
        """Fit the density of the rows of X that are not gross, and set the threshold."""
        share = self.contamination
        if share != "auto" and not (isinstance(share, float) and 0 < share <= 0.5):
            raise DataError(f"contamination={share!r} must be 'auto', or over 0 and up to 0.5.")
        table = self._table(X, reset=True)
        # The columns alone, which are quick to fit, say what each one is.
        alone = self._fitted(table, None, terms=1, links=False, integration="auto")
        gross = gross_rows(alone, alone.encode(table).values)
        self.model_ = self._fitted(table, ~gross if gross.any() else None)
        self._outlyingness = Outlyingness(self.model_, self.seed)
        if isinstance(share, float):
            self.offset_ = float(np.quantile(self.score_samples(X), share))
        else:
            # A density's tails are wider than a small table's, so its draws can be too lenient.
            some = np.random.default_rng(self.seed).permutation(len(gross))[:_THRESHOLD_ROWS]
            scores = -self._outlyingness(self.model_.encode(table)[some])
            self.offset_ = float(max(np.log(_FLAGGED), np.quantile(scores, _FLAGGED)))
        return self

    def score_samples(self, X: Any) -> Floats:
        """About the log of the chance that a draw is as outlying. Lower is more unusual."""
        check_is_fitted(self)
        return -self._outlyingness(self.model_.encode(self._table(X, reset=False)))

    def decision_function(self, X: Any) -> Floats:
        """The score less `offset_`, which is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Ints:
        """Return −1 for each outlier, and 1 for each other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)
