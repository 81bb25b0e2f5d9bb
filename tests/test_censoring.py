"""Censored cells, against the distributions that made them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import anovaspline as asp

WEIBULL = stats.weibull_min(1.5, scale=10)


@pytest.fixture(scope="module")
def lifetimes():
    rng = np.random.default_rng(0)
    life, cut = WEIBULL.rvs(4000, random_state=rng), rng.uniform(0, 20, 4000)
    table = pd.DataFrame({"time": np.minimum(life, cut), "died": life <= cut})
    return table, asp.fit(table, censored={"time": asp.Censored("died")})


def test_right_censored_lifetimes(lifetimes):
    times = np.array([2.0, 5, 10, 15])
    np.testing.assert_allclose(
        lifetimes[1].sf(pd.DataFrame({"time": times})), WEIBULL.sf(times), atol=0.03
    )


def test_a_censored_row_scores_its_probability(lifetimes, tmp_path):
    lifetimes[1].save(tmp_path / "model.nc")
    model = asp.load(tmp_path / "model.nc")
    rows = pd.DataFrame({"time": [8.0, 8.0], "died": [False, True]})
    expected = [model.sf(rows[["time"]])[0], model.pdf(rows[["time"]])[0]]
    np.testing.assert_allclose(model.pdf(rows), expected, rtol=1e-3)


def test_draws_are_uncensored_and_pass_the_check(lifetimes):
    table, model = lifetimes
    assert model.check(table).pvalue.min() > 0.001
    assert model.sample(20_000, seed=0).time.median() == pytest.approx(WEIBULL.median(), abs=0.4)


def test_a_limit_of_detection_beside_an_exact_column():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    level = 0.7 * x + np.sqrt(0.51) * rng.normal(size=3000)
    limit = rng.uniform(-2.5, 0.5, 3000)
    table = pd.DataFrame({"x": x, "level": np.maximum(level, limit), "seen": level > limit})
    drawn = asp.fit(table, censored={"level": asp.Censored("seen", "left")}).sample(20_000, seed=0)
    assert drawn.corr("spearman").iloc[0, 1] == pytest.approx(0.683, abs=0.04)
    assert drawn.level.quantile(0.1) == pytest.approx(stats.norm.ppf(0.1), abs=0.12)


def test_times_known_only_between_visits():
    rng = np.random.default_rng(0)
    life, phase = WEIBULL.rvs(2000, random_state=rng), rng.uniform(0, 4, 2000)
    after = np.floor((life - phase) / 4) * 4 + phase
    table = pd.DataFrame({"after": np.maximum(after, 0), "by": after + 4})
    model, times = asp.fit(table, censored={"after": asp.Censored(upper="by")}), np.arange(1.0, 25)
    np.testing.assert_allclose(
        model.cdf(pd.DataFrame({"after": times})), WEIBULL.cdf(times), atol=0.03
    )


def test_survival_given_a_covariate():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 4000)
    life, cut = np.exp(0.5 * x) * WEIBULL.rvs(4000, random_state=rng), rng.uniform(0, 30, 4000)
    table = pd.DataFrame({"x": x, "time": np.minimum(life, cut), "died": 1 * (life <= cut)})
    model = asp.fit(table, given=["x"], censored={"time": asp.Censored("died")})
    rows = pd.DataFrame({"x": [-0.6, 0, 0.6], "time": 10.0})
    np.testing.assert_allclose(model.sf(rows), WEIBULL.sf(10 * np.exp(-0.5 * rows.x)), atol=0.04)


def test_a_bound_far_out_is_unusual(lifetimes):
    near, far = lifetimes[1].tail_probability({"time": [1.0, 300.0], "died": [False, False]})
    assert near > 0.1 > 0.002 > far


def test_flags_that_say_nothing_are_refused(lifetimes):
    table, model = lifetimes
    with pytest.raises(asp.DataError, match="'died' is empty where 'time' holds 3"):
        model.impute(pd.DataFrame({"time": [3.0], "died": [None]}))
    with pytest.raises(asp.DataError, match="'time' is censored on the same side in every row"):
        asp.fit(table.assign(died=False), censored={"time": asp.Censored("died")})


def test_a_record_array_is_censored_too(lifetimes):
    rows, model = lifetimes[0][:20], lifetimes[1]
    np.testing.assert_array_equal(model.logpdf(rows.to_records(index=False)), model.logpdf(rows))
