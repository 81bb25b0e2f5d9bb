"""scikit-learn estimators. They need the extra ``anovaspline[sklearn]``."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from anovaspline.arrays import Floats
from anovaspline.data.sources import as_chunk, length, library_of
from anovaspline.errors import DataError
from anovaspline.fitting import fit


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
        table, options = self._table(X, reset=True), self.get_params(deep=False)
        options.pop("how", None)
        if sample_weight is not None:
            weights = _checked_weights(sample_weight, length(as_chunk(table)))
            options["weights" if (weights % 1).any() else "counts"] = weights
        if self.columns is None and not hasattr(self, "feature_names_in_"):
            # An array's columns are never taken for keys.
            options["columns"] = {
                name: None for name, cells in table.items() if not pd.isna(cells).all()
            }
        self.model_ = fit(table, **options)
        return self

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
