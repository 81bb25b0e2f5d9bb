import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import anovaspline as asp


def simulate(rng, n):
    x, noise, shared = rng.uniform(-2, 2, n), rng.normal(size=(n, 3)), rng.normal(size=(n, 1))
    truth = stats.norm(np.sin(x), 0.5 + 0.1 * x)
    table = pd.DataFrame(noise + shared, columns=["u", "v", "w"])
    return table.assign(x=x, y=truth.rvs(random_state=rng)), truth


@pytest.fixture(scope="module")
def model():
    return asp.fit(simulate(np.random.default_rng(1), 4000)[0], given=["u", "v", "w", "x"])


def test_finds_the_one_predictor_and_its_quantiles(model, rng):
    table, truth = simulate(rng, 4000)
    assert model.terms == asp.Terms("u + v + w + x*y")
    assert 0 < np.mean(truth.logpdf(table["y"]) - model.logpdf(table)) < 0.015
    bounds = model.quantile("y", [0.05, 0.95], table.drop(columns="y"))
    assert table["y"].between(*bounds.T).mean() == pytest.approx(0.9, abs=0.02)
    assert np.abs(model.cdf(table) - truth.cdf(table["y"])).mean() < 0.02
    assert (model.tail_probability(table[:600]) < 0.2).mean() == pytest.approx(0.2, abs=0.05)


def test_each_row_has_mass_one(model):
    y = np.linspace(-12, 12, 4801)
    for x in (-1.9, 0.3, 50.0):
        given = {"u": 0, "v": 0, "w": 0, "x": x}
        assert np.trapezoid(model.pdf(given | {"y": y}), y) == pytest.approx(1, abs=1e-3)
        assert model.condition(given).logpdf(y) == pytest.approx(model.logpdf(given | {"y": y}))


def test_components_contributions_and_saving(model, rng, tmp_path):
    table, _ = simulate(rng, 50)
    assert model.contributions(table).sum("term").values == pytest.approx(model.logpdf(table))
    parts = model.components({"x": [0.5], "y": [0.0, 1.0]})
    rows = {"u": 0, "v": 0, "w": 0, "x": 0.5, "y": [0.0, 1.0]}
    assert parts.to_dataarray().sum("variable").values.ravel() == pytest.approx(model.logpdf(rows))
    assert model.summary().loc["phi(x,y)", "importance"] > 0.3
    model.save(tmp_path / "model.nc")
    assert np.array_equal(asp.load(tmp_path / "model.nc").logpdf(table), model.logpdf(table))


def test_needs_its_given_columns(model):
    with pytest.raises(asp.DataError, match="Call condition first"):
        model.sample(1)
    assert np.isfinite(model.logpdf({"u": 0, "v": 0, "w": 0, "x": np.nan, "y": 0}))


@pytest.mark.parametrize("n", [500, 40_000])
def test_a_linear_basis_is_logistic_regression(rng, n):
    x = rng.normal(size=(n, 2))
    table = pd.DataFrame(x, columns=["a", "b"]).assign(y=rng.random(n) < special.expit(x @ [1, -2]))
    options = {"basis": asp.BSpline(1), "partition": asp.Regular(1), "smoothing": 0}
    model = asp.fit(table, "y*a + y*b", given=["a", "b"], **options)
    expected = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(x, table["y"])
    assert model.pdf(table.assign(y=True)) == pytest.approx(
        expected.predict_proba(x)[:, 1], abs=1e-7
    )
    assert model.loglik == pytest.approx(model.logpdf(table).sum())


def test_separation_is_an_error_unless_smoothed(rng):
    x = rng.normal(size=200)
    options = {"given": ["x"], "basis": asp.BSpline(1), "partition": asp.Regular(1)}
    with pytest.raises(asp.NotIdentifiableError, match=r"no maximum.*separation.*phi\(x,y\)"):
        asp.fit({"x": x, "y": x > 0}, 2, smoothing=0, **options)
    assert asp.fit({"x": x, "y": x > 0}, given=["x"]).pdf({"x": 1.0, "y": True}) > 0.95


def test_several_modelled_columns(rng):
    x, e, f = rng.normal(size=(3, 3000))
    table = pd.DataFrame({"x": x, "a": x + e, "b": x + e + f, "g": np.where(x + f > 0, "p", "q")})
    model = asp.fit(table.drop(columns="g"), given=["x"])
    assert model.terms == asp.Terms("x*a + a*b")
    truth = stats.norm.logpdf(e) + stats.norm.logpdf(f)
    assert np.mean(model.logpdf(table) - truth) == pytest.approx(0, abs=0.02)
    both = asp.fit(table.drop(columns="b"), given=["x"]).condition({"x": 1.0})
    assert both.marginal("g").pdf(["p"]) == pytest.approx(stats.norm.cdf(1), abs=0.04)


@pytest.mark.parametrize("doses", [[0.5, 1.5, 4.5], [0, 2, 4]])
def test_a_given_value_may_lie_between_those_in_the_data(rng, doses):
    x = rng.choice(doses, 1500)
    model = asp.fit({"x": x, "y": x + rng.normal(size=1500)}, given=["x"])
    assert model.condition({"x": 1.1}).mean()["y"] == pytest.approx(1.1, abs=0.25)


def test_tail_probabilities_match_the_integral(model):
    given, y = {"u": 0, "v": 0, "w": 0, "x": 0.0}, np.linspace(-12, 12, 48_001)
    f, points = model.pdf(given | {"y": y}), [0.1, 0.6, 1.2, 1.5]
    expected = [f[f <= height].sum() * 5e-4 for height in model.pdf(given | {"y": points})]
    assert model.tail_probability(given | {"y": points}) == pytest.approx(expected, rel=0.03)
    assert (np.diff(model.tail_probability(given | {"y": [3, 10, 1e4]})) < 0).all()
