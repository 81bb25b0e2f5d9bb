import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import anovaspline as asp
from anovaspline.sklearn import LogSplineDensity


@parametrize_with_checks([LogSplineDensity()])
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
