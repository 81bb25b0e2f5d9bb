"""Empty cells: fits against closed forms and brute force, draws with gaps, and imputation."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import anovaspline as asp


def hidden(table, share, seed=0):
    return table.mask(np.random.default_rng(seed).random(table.shape) < share)


def chain(n, d, rho=0.8, seed=0):
    covariance = rho ** np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    draws = np.random.default_rng(seed).multivariate_normal(np.zeros(d), covariance, n)
    return pd.DataFrame(draws).add_prefix("x")


@pytest.fixture(scope="module")
def workers():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 75, 3000)
    retired = age + rng.normal(0, 3, 3000) > 66.75
    pay = np.where(retired, np.nan, rng.normal(20 + 0.5 * age, 5))
    table = pd.DataFrame(
        {"age": age, "status": np.where(retired, "retired", "at work"), "pay": pay}
    )
    return table, asp.fit(table)


@pytest.fixture(scope="module")
def gaussian():
    return asp.fit(hidden(chain(3000, 4), 0.25))


def test_income_that_older_people_leave_empty():
    rng = np.random.default_rng(0)
    age = rng.normal(45, 12, 4000)
    income = rng.normal(20 + 0.6 * age, 8)
    empty = rng.random(4000) < np.where(age > 55, 0.85, 0.01)
    model = asp.fit(pd.DataFrame({"age": age, "income": np.where(empty, np.nan, income)}))
    drawn = model.sample(40_000, seed=0)
    assert (drawn.age > 55).mean() == pytest.approx((age > 55).mean(), abs=0.02)
    # The standard error of the Gaussian maximum-likelihood mean is about 0.19.
    assert drawn.income.mean() == pytest.approx(47, abs=0.38)


def test_the_retired_have_no_pay(workers):
    table, model = workers
    assert model.sample(5000, seed=0).notna().all(axis=None)
    drawn = model.sample(20_000, seed=0, gaps=True)
    retired = drawn.status == "retired"
    assert retired.mean() == pytest.approx(0.15, abs=0.02)
    assert (retired != drawn.pay.isna()).mean() < 0.01
    assert np.median(model.logpdf(table[table.pay.isna()])) > -6


def test_a_wide_chain_with_hardly_a_complete_row():
    model = asp.fit(hidden(chain(1000, 20), 0.2))
    neighbours = np.diag(model.sample(20_000, seed=0).corr(), 1)
    assert neighbours.mean() == pytest.approx(0.8, abs=0.03)
    found = {frozenset(term) for term in model.terms if len(term) == 2}
    true = {frozenset((f"x{j}", f"x{j + 1}")) for j in range(19)}
    assert 2 * len(found & true) / (len(found) + len(true)) >= 0.9


def test_columns_that_are_never_filled_together_or_at_all():
    table = chain(1000, 3).assign(blank=np.nan)
    table.loc[::2, "x0"] = table.loc[1::2, "x2"] = np.nan
    model = asp.fit(table)
    notes = model.diagnostics.notes
    assert any("x0" in note and "x2" in note for note in notes)
    assert any("blank" in note for note in notes)
    assert model.sample(20_000, seed=0).corr().loc["x0", "x1"] == pytest.approx(0.8, abs=0.04)


def test_a_discrete_fit_is_the_maximum_found_by_brute_force():
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=600)
    b = (a + (rng.random(600) < 0.3)) % 2
    c = (b + rng.choice(3, 600, p=[0.6, 0.3, 0.1])) % 3
    table = hidden(pd.DataFrame({"a": a, "b": b, "c": c}), 0.25).dropna(how="all")
    cells = np.array(list(product(range(2), range(2), range(3))))
    rows = table.to_numpy()[:, None]
    agrees = (np.isnan(rows) | (rows == cells)).all(axis=2)

    def logs(θ):
        g = (
            θ[:4].reshape(2, 2)[cells[:, 0], cells[:, 1]]
            + θ[4:].reshape(2, 3)[cells[:, 1], cells[:, 2]]
        )
        return g - logsumexp(g)

    best = minimize(lambda θ: -np.log(agrees @ np.exp(logs(θ))).sum(), np.zeros(10))
    model = asp.fit(
        table,
        [("a", "b"), ("b", "c")],
        columns=dict.fromkeys(table, asp.Categorical()),
        smoothing=0,
    )
    np.testing.assert_allclose(
        model.pdf(pd.DataFrame(cells, columns=table.columns)), np.exp(logs(best.x)), atol=1e-3
    )


def test_weights_count_as_repeats():
    table = hidden(chain(1500, 3), 0.2)
    weights = 1 + 3 * (table.x0 > 0)
    points = chain(500, 3, seed=1)
    weighted, repeated = (
        asp.fit(table, weights=weights),
        asp.fit(table.loc[table.index.repeat(weights)]),
    )
    assert np.abs(weighted.logpdf(points) - repeated.logpdf(points)).mean() < 0.15


def test_a_conditional_fit_mixes_over_empty_given_cells():
    model = asp.fit(hidden(chain(4000, 3), 0.2), given=["x0", "x1"])
    # With x1 integrated out, x2 given x0 = 1 is N(0.64, 1 − 0.64²).
    grid = np.linspace(-5, 6, 221)
    density = model.pdf(pd.DataFrame({"x0": 1.0, "x1": np.nan, "x2": grid}))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.01)
    assert np.trapezoid(grid * density, grid) == pytest.approx(0.64, abs=0.1)
    assert np.trapezoid((grid - 0.64) ** 2 * density, grid) == pytest.approx(1 - 0.64**2, abs=0.1)


def test_best_values_are_conditional_means(gaussian):
    rows = hidden(chain(300, 4, seed=1), 0.4, seed=1)
    covariance = 0.8 ** np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
    truth = rows.to_numpy().copy()
    for row in truth:
        seen = ~np.isnan(row)
        row[~seen] = covariance[~seen][:, seen] @ np.linalg.solve(
            covariance[seen][:, seen], row[seen]
        )
    filled = gaussian.impute(rows, how="best")
    pd.testing.assert_frame_equal(filled.where(rows.notna()), rows)
    assert np.sqrt(np.mean((filled.to_numpy() - truth)[rows.isna()] ** 2)) < 0.1


def test_drawn_values_keep_the_spread_and_the_dependence(gaussian):
    filled = gaussian.impute(hidden(chain(5000, 4, seed=1), 0.5, seed=1), seed=0)
    np.testing.assert_allclose(filled.cov(), chain(100_000, 4).cov(), atol=0.09)


def test_best_labels_and_other_columns(workers):
    rows = pd.DataFrame(
        {"id": ["p", "q"], "age": [30, 74], "status": [None, None], "pay": np.nan}, index=[7, 3]
    )
    filled = workers[1].impute(rows, how="best")
    assert filled.status.to_dict() == {7: "at work", 3: "retired"}
    pd.testing.assert_frame_equal(filled[["id", "age"]], rows[["id", "age"]])


def test_gaps_are_saved(workers, tmp_path):
    model = workers[1]
    model.save(tmp_path / "model.nc")
    again = asp.load(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(
        again.sample(300, seed=1, gaps=True), model.sample(300, seed=1, gaps=True)
    )


def test_a_complete_column_never_gets_a_gap():
    table = pd.DataFrame({"kind": list("abc") * 30, "x": np.random.default_rng(0).normal(size=90)})
    model = asp.fit(table, columns={"kind": asp.Categorical(missing_level=True), "x": None})
    assert model.sample(20_000, seed=0, gaps=True).notna().all(axis=None)


def test_independent_columns_get_no_interaction():
    tables = np.random.default_rng(0).gamma(2, size=(20, 1000, 10))
    models = [
        asp.fit(hidden(pd.DataFrame(t).add_prefix("x"), 0.3, k)) for k, t in enumerate(tables)
    ]
    assert sum(max(map(len, model.terms)) > 1 for model in models) <= 2


def test_dask_agrees_with_pandas():
    dd = pytest.importorskip("dask.dataframe")
    table, points = hidden(chain(2000, 3), 0.2), chain(200, 3, seed=1)
    lazy = asp.fit(dd.from_pandas(table, npartitions=3))
    np.testing.assert_allclose(lazy.logpdf(points), asp.fit(table).logpdf(points), atol=1e-3)


def test_thin_ridges_keep_their_margins():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        np.exp(rng.normal(size=(3000, 1)) + rng.normal(0, [0.05, 0.1, 0.2, 0.3], (3000, 4)))
    ).add_prefix("x")
    drawn = asp.fit(hidden(table, 0.3)).sample(20_000, seed=0)
    np.testing.assert_allclose(
        drawn.quantile([0.1, 0.5, 0.9]), table.quantile([0.1, 0.5, 0.9]), rtol=0.1
    )
    np.testing.assert_allclose(drawn.corr("spearman"), table.corr("spearman"), atol=0.02)


def seldom_answered(seed, rates):
    """A group of 30% hides 95% of its answers."""
    g, y, silent = np.random.default_rng(seed).random((3, 4000))
    g = g < 0.3
    table = pd.DataFrame(
        {"g": np.where(g, "shy", "open"), "y": np.where(y < np.where(g, *rates), "yes", "no")}
    )
    return table.assign(y=table.y.mask(silent < np.where(g, 0.95, 0.02)))


def test_a_group_that_seldom_answers_keeps_its_own_rate():
    models = [asp.fit(seldom_answered(seed, (0.7, 0.3))) for seed in range(10)]
    rates = [model.condition({"g": "shy"}).pdf({"y": "yes"})[0] for model in models]
    # Smoothing may shrink the rate by less than one standard error of 60 answers.
    assert np.mean(rates) == pytest.approx(0.7, abs=np.sqrt(0.7 * 0.3 / 60))


def test_few_answers_are_not_taken_for_many():
    models = [asp.fit(seldom_answered(seed, (0.3, 0.3)), "g*y", smoothing=0) for seed in range(30)]
    assert sum(model.summary(False).pvalue.iloc[-1] < 0.05 for model in models) <= 4


def test_an_empty_given_cell_that_nearly_fixes_the_response():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 3000))
    model = asp.fit({"a": a, "b": b, "y": a + 0.05 * noise}, given=["a", "b"], links=False)
    rows = pd.DataFrame({"a": np.nan, "b": [0.3, -1, 0], "y": [0, 1, 2.2]})
    np.testing.assert_allclose(model.logpdf(rows), -(rows.y**2 + np.log(2 * np.pi)) / 2, atol=0.25)
    assert model.logpdf(rows[2:]) == pytest.approx(model.logpdf(rows)[2:])


def test_the_model_of_the_gaps_keeps_one_cut_of_a_number():
    x, y = np.random.default_rng(0).uniform(20, 70, (2, 200))
    (tree,) = asp.fit({"x": x, "y": np.where(x > 55, np.nan, y)}).record.gap_trees
    assert np.concatenate(tree.cuts) == pytest.approx([55], abs=0.5)


def test_a_table_beyond_the_sample():
    model = asp.fit(hidden(chain(200_000, 4), 0.2))
    np.testing.assert_allclose(
        model.sample(100_000, seed=0).cov(),
        0.8 ** np.abs(np.subtract.outer(range(4), range(4))),
        atol=0.025,
    )


def test_more_rows_do_not_blur_a_ridge():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(90_000, 1)) + rng.normal(0, [0.05, 0.1, 0.2], (90_000, 3))
    drawn = asp.fit(hidden(pd.DataFrame(rows).add_prefix("x"), 0.3)).sample(20_000, seed=0)
    assert (drawn.x0 - drawn.x1).abs().quantile(0.99) == pytest.approx(
        2.576 * np.hypot(0.05, 0.1), rel=0.1
    )


def test_stated_splines_beyond_the_sample():
    model = asp.fit(hidden(chain(90_000, 2), 0.3), 2, partition=asp.Quantile(5), smoothing=0)
    assert model.sample(50_000, seed=0).corr("spearman").iloc[0, 1] == pytest.approx(
        0.786, abs=0.01
    )


def test_empty_given_cells_beyond_the_sample():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 100_000))
    table = pd.DataFrame({"x": np.where(rng.random(len(x)) < 0.2, np.nan, x), "z": z})
    model = asp.fit(table.assign(y=x + z + noise), given=["x", "z"])
    assert model.record.n == pytest.approx(len(x))
    low, median, high = model.quantile("y", [0.159, 0.5, 0.841], {"x": [1.0], "z": [0.5]})[0]
    assert (median, (high - low) / 2) == pytest.approx((1.5, 1), abs=0.03)


@pytest.mark.parametrize(("n", "tolerance"), [(5000, 0.06), (120_000, 0.02)])
def test_identical_incomplete_rows_are_filled_differently(n, tolerance):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    y = rng.random(n) < 1 / (1 + np.exp(-x))
    model = asp.fit({"x": np.where(rng.random(n) < 0.3, np.nan, x), "y": y}, given=["x"])
    grid = np.linspace(-2, 2, 9)
    fitted = model.pdf({"x": grid, "y": np.ones(9, dtype=bool)})
    np.testing.assert_allclose(fitted, 1 / (1 + np.exp(-grid)), atol=tolerance)


def test_a_large_table_with_many_identical_incomplete_rows():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 120_000))
    table = pd.DataFrame({"g": rng.random(len(x)) < 0.5, "x": x, "y": 0.05 * x + noise})
    holed = table.copy()
    holed.loc[rng.random(len(x)) < 0.3, ["x", "y"]] = np.nan
    truth = -np.log(4 * np.pi) - np.mean(x**2 + noise**2) / 2
    assert asp.fit(holed).logpdf(table).mean() == pytest.approx(truth, abs=0.002)
