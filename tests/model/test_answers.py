"""Predictions and explanations, against closed forms and against the model's own density."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, softmax
from truth import chain_with_strays

import anovaspline as asp
from anovaspline.data.strays import fence
from anovaspline.sklearn import LogSplineOutlierDetector


@pytest.fixture(scope="module")
def sales():
    """P(sold | x) is expit(2x), and the shop is independent of both."""
    rng, n = np.random.default_rng(0), 4000
    x = rng.normal(size=n)
    table = pd.DataFrame({"x": x, "sold": np.where(rng.random(n) < expit(2 * x), "yes", "no")})
    table["shop"] = pd.Categorical(rng.choice(["a", "b", "c"], n, p=[0.7, 0.25, 0.05]))
    return table, asp.fit(table)


def test_a_prediction_is_the_gaussian_conditional_mean(gaussian):
    rows = pd.DataFrame({"x": [1.0, -1.0, np.nan, np.nan], "z": [0.5, np.nan, 1.0, np.nan]})
    rows.index = list("abcd")
    both = np.linalg.solve([[1, 0.48], [0.48, 1]], [0.8, 0.6]) @ [1, 0.5]
    best = gaussian[1].predict("y", rows)
    assert best.to_numpy() == pytest.approx([both, -0.8, 0.6, 0], abs=0.05)
    assert (best.name, list(best.index)) == ("y", list("abcd"))
    assert gaussian[1].predict("y", rows.assign(y=99.0)).equals(best)


@pytest.mark.parametrize("conditions", [[], ["x", "shop"]])
def test_probabilities_follow_the_logistic_curve(sales, conditions):
    model, x = asp.fit(sales[0], given=conditions), np.array([-1, -0.3, 0.4, 1])
    p = model.probabilities("sold", {"x": x, "shop": "a"})
    assert p["yes"].to_numpy() == pytest.approx(expit(2 * x), abs=0.04)
    assert model.predict("sold", {"x": x, "shop": "a"}).tolist() == ["no", "no", "yes", "yes"]


@given(st.lists(st.booleans(), min_size=6, max_size=6), st.integers(0, 1499))
def test_probabilities_are_the_normalised_densities_whatever_is_empty(mixed, empty, row):
    (table, model), name = mixed, "组, $g$"
    levels, copies = table[name].cat.categories, table.iloc[[row] * 3].reset_index(drop=True)
    copies = copies.mask(np.tile(empty, (3, 1)))
    copies[name] = levels
    p = model.probabilities(name, copies[:1])[levels].to_numpy()[0]
    assert p == pytest.approx(softmax(model.logpdf(copies)), abs=2e-3)


def test_a_cell_has_its_gaussian_tail_probability(gaussian):
    rows = pd.DataFrame({"x": [0.0, 1.0, -1.2, np.nan], "y": [0.5, 0.0, 0.0, 1.0], "z": np.nan})
    tails = gaussian[1].explain(rows)
    expected = 2 * stats.norm.sf(np.abs(rows.x - 0.8 * rows.y) / 0.6)
    assert tails.x.to_numpy() == pytest.approx(expected, abs=0.03, nan_ok=True)
    assert tails.y[3] == pytest.approx(2 * stats.norm.sf(1), abs=0.02)
    assert tails.z.isna().all()


def test_a_label_is_as_unusual_as_the_labels_that_are_no_likelier(sales):
    tails = sales[1].explain({"x": 0.0, "sold": "no", "shop": ["a", "b", "c"]})
    assert tails.shop.to_numpy() == pytest.approx([1, 0.3, 0.05], abs=0.02)


def test_the_cells_of_draws_are_unusual_at_the_stated_rate(mixed):
    tails = mixed[1].explain(mixed[1].sample(3000, seed=1))
    assert ((tails < 0.05).mean() < 0.065).all()
    assert (tails["<script>"] < 0.05).mean() == pytest.approx(0.05, abs=0.015)


def test_a_total_is_predicted_from_its_parts_and_a_wrong_one_is_named(rng):
    table = pd.DataFrame(rng.normal(10, 2, (800, 3)), columns=list("abc"))
    table["total"] = table.a + table.b + rng.normal(0, 0.05, 800)
    model = asp.fit(table)
    assert len(model.links) == 1
    assert model.predict("total", table[:20]).to_numpy() == pytest.approx(
        (table.a + table.b)[:20], abs=0.03
    )
    tails = model.explain({"a": 10.0, "b": 10.0, "c": 10.0, "total": [20.05, 21.0]})
    assert tails.total[0] == pytest.approx(2 * stats.norm.sf(1), abs=0.07)
    assert tails.total[1] < 1e-3 < tails.c[1]


def test_no_rows_give_empty_answers(sales):
    table, model = sales
    assert model.predict("x", table[:0]).shape == (0,)
    assert model.probabilities("sold", table[:0]).shape == (0, 2)
    assert model.explain(table[:0]).shape == (0, 3)


def test_what_cannot_be_answered_names_the_column(sales):
    table, model = sales
    with pytest.raises(asp.DataError, match="'x' has too many values"):
        model.probabilities("x", table[:1])
    with pytest.raises(asp.DataError, match="'x' is given"):
        asp.fit(table[:200], given=["x"]).predict("x", table[:1])


@pytest.mark.parametrize("seed", [0, 1])
def test_stray_cells_among_the_fitted_rows_are_flagged_and_named(seed):
    rows, wrong = chain_with_strays(seed)
    model = asp.fit(rows)
    for flagged in (
        model.tail_probability(rows) < 0.01,
        LogSplineOutlierDetector().fit_predict(rows) == -1,
    ):
        assert flagged[:30].sum() >= 27
        assert flagged[30:].mean() < 0.02
    assert np.sum(model.explain(rows[:30]).to_numpy().argmin(axis=1) == wrong) >= 27


def test_one_wrong_cell_is_named_among_strong_interactions(rng):
    table = pd.DataFrame(rng.normal(size=(3000, 1)) + 0.15 * rng.normal(size=(3000, 4)))
    model, rows = asp.fit(table, links=False), table[table[0].abs() < 1][:40].copy()
    wrong = np.arange(40) % 4
    rows += 1.2 * np.eye(4)[wrong]
    assert np.array_equal(model.explain(rows).to_numpy().argmin(axis=1), wrong)


def test_a_cluster_of_gross_rows_does_not_teach_the_detector(rng):
    rows = np.r_[rng.normal(12, 0.3, (30, 3)), rng.normal(size=(1000, 3))]
    detector = LogSplineOutlierDetector().fit(rows)
    assert (detector.predict(rows[:30]) == -1).all()
    assert (detector.predict(rng.normal(size=(3000, 3))) == -1).mean() < 0.025


def test_a_smooth_tail_seldom_gets_a_fence(rng):
    fenced = [np.isfinite(fence(np.sort(rng.exponential(size=1000)))) for _ in range(1000)]
    assert np.mean(fenced) < 0.02


def test_a_censored_cell_counts_by_its_interval(rng):
    long = rng.random(1500) < 0.5
    days = rng.exponential(np.where(long, 6, 1.5))
    table = pd.DataFrame({"kind": np.where(long, "long", "short"), "x": rng.normal(3.0 * long)})
    table = table.assign(days=np.minimum(days, 12), died=days < 12)
    model = asp.fit(table, censored={"days": asp.Censored(observed="died")})
    row = {"kind": [None], "x": [np.nan], "days": [5.0], "died": [False]}
    assert model.probabilities("kind", row)["long"][0] == pytest.approx(expit(2.5), abs=0.04)
    assert model.quantile("x", 0.5, row).item() == pytest.approx(2.9, abs=0.25)
    assert model.explain(row | {"x": [3.0]}).x[0] > 0.8


def test_heavy_rows_are_not_strays(rng):
    table = {"x": np.r_[rng.normal(size=400), 12, 12.3]}
    model = asp.fit(table, weights=np.r_[np.ones(400), 150, 150])
    assert np.mean(model.tail_probability(model.sample(2000, seed=1)) < 0.01) < 0.02


def test_a_minority_is_not_gross(rng):
    paid = rng.random(1500) < 0.07
    table = pd.DataFrame({"amount": paid * rng.gamma(5, size=1500)})
    table["group"] = rng.choice(["a", "b"], 1500, p=[0.94, 0.06])
    flagged = LogSplineOutlierDetector().fit_predict(table) == -1
    assert max(flagged[paid].mean(), flagged[table.group == "b"].mean()) < 0.25


def test_empty_cells_do_not_hide_a_gross_row(rng):
    table = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"]).mask(
        rng.random((200, 2)) < 0.25
    )
    table.iloc[0] = 9999, 0
    assert LogSplineOutlierDetector().fit(table).model_.explain(table[:1]).iloc[0, 0] < 1e-6


def test_a_given_label_that_was_never_seen_is_named(sales):
    model = asp.fit(sales[0][:500], given=["shop"])
    assert model.explain({"x": 0.0, "sold": "no", "shop": ["z"]}).shop[0] == 0
