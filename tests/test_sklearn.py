import numpy as np
import pyarrow as pa
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import anovaspline as asp
from anovaspline.sklearn import LogSplineDensity, LogSplineImputer, LogSplineOutlierDetector


@parametrize_with_checks([LogSplineDensity(), LogSplineImputer(), LogSplineOutlierDetector()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_in_a_pipeline_prefers_the_true_order(gaussian):
    pipeline = make_pipeline(StandardScaler(), LogSplineDensity())
    search = GridSearchCV(pipeline, {"logsplinedensity__terms": [1, 2]}, cv=2).fit(
        gaussian[0][:600]
    )
    assert search.best_params_ == {"logsplinedensity__terms": 2}


def test_is_the_same_model_as_fit_on_a_mixed_table():
    table = asp.penguins()[["species", "body_mass_g"]]
    estimator = LogSplineDensity().fit(table)
    assert np.array_equal(estimator.score_samples(table), asp.fit(table).logpdf(table))
    assert estimator.score(table) == pytest.approx(estimator.model_.logpdf(table).mean())
    assert list(estimator.sample(3, random_state=0)) == ["species", "body_mass_g"]


def test_a_weighted_score_is_the_score_of_repeated_rows(rng):
    rows = rng.random((200, 1))
    estimator = LogSplineDensity(columns=asp.Continuous(0, 1)).fit(rows)
    weights = rng.integers(0, 4, 200)
    rows[weights == 0] = 2  # These have no density.
    expected = estimator.score(rows.repeat(weights, axis=0))
    assert estimator.score(rows, sample_weight=weights) == pytest.approx(expected)
    for faulty, message in ((weights[1:], r"\(199,\)"), (-weights, "-3"), (0 * weights, "zero")):
        with pytest.raises(asp.DataError, match=message):
            estimator.score(rows, sample_weight=faulty)


def test_grid_search_weights_the_held_out_rows(rng):
    rows, weights = rng.normal(size=(300, 1)), rng.uniform(0.1, 3, 300)
    train, test = np.arange(200), np.arange(200, 300)
    with config_context(enable_metadata_routing=True):
        estimator = LogSplineDensity().set_fit_request(sample_weight=True)
        estimator.set_score_request(sample_weight=True)
        search = GridSearchCV(estimator, {"terms": [1]}, cv=[(train, test)], refit=False)
        search.fit(rows, sample_weight=weights)
    logpdf = asp.fit(rows[train], weights=weights[train]).logpdf(rows[test])
    assert search.best_score_ == pytest.approx(np.average(logpdf, weights=weights[test]))


def test_a_record_batch_keeps_its_names(rng):
    batch = pa.record_batch({"height": rng.normal(size=100)})
    estimator = LogSplineDensity().fit(batch)
    assert list(estimator.feature_names_in_) == list(estimator.sample(1)) == ["height"]
    assert np.array_equal(estimator.score_samples(batch), estimator.model_.logpdf(batch))


def test_equal_whole_weights_give_the_unweighted_model(gaussian):
    X = gaussian[0][:300]
    weighted = LogSplineDensity().fit(X, sample_weight=np.full(300, 100))
    assert weighted.score_samples(X) == pytest.approx(LogSplineDensity().fit(X).score_samples(X))


def test_the_imputer_fills_a_mixed_table_as_the_model_does():
    table = asp.penguins()
    filled = LogSplineImputer().fit_transform(table)
    assert filled.notna().all(axis=None)
    assert filled.equals(asp.fit(table).impute(table, 0, how="best"))
