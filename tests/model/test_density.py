import numpy as np
import pandas as pd
import pytest
from scipy import stats
from truth import line

import anovaspline as asp
from anovaspline.data.observations import Observations
from anovaspline.distribution.distribution import Distribution


@pytest.fixture(scope="module", params=[0.8, 0.99])
def pair(request):
    ρ = request.param
    rows = np.random.default_rng(3).multivariate_normal([0, 0], [[1, ρ], [ρ, 1]], 5000)
    table = pd.DataFrame(rows, columns=["x", "y"])
    return table, asp.fit(table)


def test_joint_is_marginal_times_conditional(mixed):
    table, model = mixed
    for names in (["<script>"], ["组, $g$", "km/h"], ["hour", 7, "count"]):
        rows, marginal = table[:4], model.marginal(*names)
        conditionals = [model.condition(row[names]).logpdf(row)[0] for _, row in rows.iterrows()]
        assert marginal.logpdf(rows) + conditionals == pytest.approx(model.logpdf(rows), abs=1e-6)


def test_marginals_match_brute_force(pair):
    table, model = pair
    x, (y, weights) = np.linspace(-2.58, 2.58, 21), line(table["y"], 20_000)
    expected = [np.log(model.pdf({"x": value, "y": y}) @ weights) for value in x]
    assert model.marginal("x").logpdf(x) == pytest.approx(expected, abs=1e-3)
    assert model.logpdf({"x": x, "y": np.nan}) == pytest.approx(expected, abs=1e-3)


def test_samples_follow_the_model_with_no_trace_of_the_grid(pair):
    _, model = pair
    drawn = model.sample(100_000, seed=0)
    for name in "xy":
        assert stats.kstest(drawn[name], model.marginal(name).cdf).pvalue > 0.01
    assert drawn.cov().to_numpy() == pytest.approx(model.cov().to_numpy(), abs=0.015)
    # Jitter left from the grid would widen the ridge, and lower the mean log density.
    assert model.logpdf(drawn).mean() == pytest.approx(-model.entropy(), abs=0.012)
    # The width of the ridge, short of the rare draws that would make its variance too noisy.
    width = (drawn["x"] - drawn["y"]).std()
    along, across = np.meshgrid(np.linspace(-6, 6, 1201), width * np.linspace(-4, 4, 161))
    f = model.pdf(np.c_[along.ravel(), (along + across).ravel()])
    squares = (drawn["x"] - drawn["y"]) ** 2
    expected = np.average(across.ravel() ** 2, weights=f)
    assert squares[squares < 16 * width**2].mean() == pytest.approx(expected, rel=0.015)


def test_samples_of_every_kind_match_their_marginals(mixed):
    table, model = mixed
    drawn = model.sample(50_000, seed=0).set_axis(table.columns, axis=1)
    assert [t.kind for t in drawn.dtypes] == [t.kind for t in table.dtypes]
    assert drawn[7].dt.tz == table[7].dt.tz
    for name in table:
        points = drawn[name][:40]
        ranks = drawn[name].cat.codes if name == "组, $g$" else drawn[name]
        expected = [(ranks <= value).mean() for value in ranks[:40]]
        assert model.marginal(name).cdf(points) == pytest.approx(expected, abs=0.008)
    assert model.sample(5, seed=1).equals(model.sample(5, seed=1))
    assert model.sample(0).shape == (0, 6)


def test_gaussian_closed_forms(gaussian):
    _, model = gaussian
    given = model.marginal("x", "y").condition({"x": 1.0})
    assert given.mean()["y"] == pytest.approx(0.8, abs=0.06)
    assert given.ppf(0.9) == pytest.approx(1.569, abs=0.1)
    assert model.mutual_information("x", "y") == pytest.approx(0.511, abs=0.04)
    assert model.mutual_information("x", "z") == pytest.approx(-np.log(1 - 0.48**2) / 2, abs=0.02)
    assert model.mutual_information("x", "z", given=["y"]) == pytest.approx(0, abs=1e-3)
    truth = stats.multivariate_normal(cov=[[1, 0.8, 0.48], [0.8, 1, 0.6], [0.48, 0.6, 1]])
    assert model.entropy() == pytest.approx(truth.entropy(), abs=0.04)
    assert model.marginal("z").entropy() == pytest.approx(stats.norm.entropy(), abs=0.03)
    assert model.cov().to_numpy() == pytest.approx(truth.cov, abs=0.05)


def test_joint_cdf_matches_brute_force(pair):
    _, model = pair
    for corner in ([0.0, 0.0], [1.0, -0.3]):
        edges = 30 * np.linspace(0, 1, 1501) ** 2
        nodes, weights = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        grid = np.stack(np.meshgrid(corner[0] - nodes, corner[1] - nodes), axis=-1).reshape(-1, 2)
        assert model.cdf(corner) == pytest.approx(
            model.pdf(grid) @ np.kron(weights, weights), abs=3e-4
        )
    assert model.cdf([[np.inf, np.inf], [-np.inf, 0]]) == pytest.approx([1, 0])


def test_one_column_functions_agree(mixed):
    _, model = mixed
    q = np.array([1e-6, 0.01, 0.5, 0.9, 1 - 1e-6])
    smooth, zeros = model.marginal("<script>"), model.marginal("km/h")
    assert smooth.cdf(smooth.ppf(q)) == pytest.approx(q, rel=1e-6)
    assert smooth.sf(smooth.ppf(q)) == pytest.approx(1 - q, rel=1e-5)
    assert 0 < smooth.sf(1e6) < smooth.sf(1e3)
    assert smooth.ppf([0, 1]).tolist() == [-np.inf, np.inf]
    assert np.diff(zeros.cdf([-1e-12, 0])) == pytest.approx(zeros.pdf(0), abs=2e-3)
    assert zeros.ppf(0.3) == 0
    counts = model.marginal("count")
    assert counts.cdf(np.arange(5)) == pytest.approx(counts.pdf(np.arange(5)).cumsum(), abs=2e-3)
    assert counts.ppf(counts.cdf([0, 2]) - 1e-6).tolist() == [0, 2]


def test_conditional_quantiles_cover_and_never_cross(gaussian):
    table, model = gaussian
    levels = [0.05, 0.5, 0.5001, 0.95]
    quantiles = model.quantile("x", levels, table)
    assert (np.diff(quantiles) > 0).all()
    assert (table[["x"]].to_numpy() < quantiles).mean(axis=0) == pytest.approx(levels, abs=0.015)
    row = {"y": np.nan, "z": 1.0}
    assert model.quantile("x", levels, row)[0] == pytest.approx(
        model.condition({"z": 1.0}).marginal("x").ppf(levels), abs=1e-3
    )


def test_tail_probabilities_are_uniform_with_and_without_missing_cells(gaussian):
    _, model = gaussian
    drawn = model.sample(3000, seed=5)
    for rows in (drawn, drawn.assign(y=np.nan)):
        assert stats.kstest(model.tail_probability(rows), "uniform").statistic < 0.04
    extremes = model.tail_probability([[x, -x, 0] for x in (2, 3, 1e3, 1e30)])
    assert (np.diff(extremes) < 0).all()


def test_impute_fills_only_the_gaps_from_the_conditional(gaussian, mixed):
    table, model = gaussian
    filled = model.impute(table.assign(x=np.nan, extra="kept"), seed=0)
    assert filled[["y", "z"]].equals(table[["y", "z"]])
    assert (filled["x"] - 0.8 * filled["y"]).std() == pytest.approx(0.6, abs=0.03)
    table, model = mixed
    holes = table[:60].mask(np.random.default_rng(0).random((60, 6)) < 0.2)
    filled = model.impute(holes, seed=0)
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.mask(holes.isna()), holes)


def test_an_impossible_row_spoils_no_other(mixed):
    table, model = mixed
    rows = table[:3].astype({"组, $g$": object})
    rows.iloc[1, 2] = "unseen"
    values = model.logpdf(rows[rows.columns[::-1]].assign(extra=1))
    assert values[1] == -np.inf
    assert values[[0, 2]] == pytest.approx(model.logpdf(table[:3])[[0, 2]])
    assert model.tail_probability(rows)[1] == 0
    parts = model.contributions(rows)[1]
    assert parts.term[np.isinf(parts)].values.tolist() == ["phi(`组, $g$`)"]


def test_mistakes_are_named(gaussian):
    table, model = gaussian
    for call, message in [
        (lambda: model.logpdf(table[["x", "y"]]), "no column 'z'"),
        (lambda: model.logpdf(np.zeros((4, 2))), "2 columns"),
        (lambda: model.logpdf({"x": "high", "y": 0, "z": 0}), "'x' holds 'high'"),
        (lambda: model.marginal("w"), "'w'"),
        (lambda: model.ppf(0.5), "marginal"),
        (lambda: model.marginal("x").ppf(2), "2.0"),
        (lambda: model.condition({"x": np.nan}), "x = nan"),
        (lambda: model.component("x", "z"), r"no component phi\(x,z\)"),
    ]:
        with pytest.raises(asp.DataError, match=message):
            call()


def test_distances_match_closed_forms(rng):
    def gaussian_fit(rows):
        options = {"basis": asp.BSpline(2), "partition": asp.Regular(1), "smoothing": 0}
        return asp.fit(rows, 1, columns=asp.Continuous(-12, 12), **options)

    z = rng.normal(size=(200, 2))
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    for columns, tolerance in ((1, 1e-5), (2, 0.01)):
        p, q = gaussian_fit(z[:, :columns]), gaussian_fit(z[:, :columns] + 1)
        assert asp.kl_divergence(p, q) == pytest.approx(columns / 2, abs=tolerance)
        assert asp.hellinger(p, q) ** 2 == pytest.approx(1 - np.exp(-columns / 8), abs=tolerance)
        assert asp.hellinger(p, p) == 0
    assert asp.hellinger(p.marginal("x0"), stats.norm()) < 1e-3
    assert asp.kl_divergence(stats.uniform(0, 2), stats.uniform(0, 1)) == np.inf
    coins = [asp.fit({"g": list(flips)}, smoothing=0) for flips in ("hhht", "hhtt")]
    assert asp.kl_divergence(*coins) == pytest.approx(stats.entropy([3, 1], [2, 2]), abs=0.002)


def test_quantiles_reach_the_bounds_and_dates_stay_whole_days(rng):
    model = asp.fit(rng.beta(2, 3, 500), columns=asp.Continuous(0, 5))
    assert model.ppf([0, 1]).tolist() == [0, 5]
    assert model.quantile("x0", [0.5], {"x0": [1, 2, 3]}).shape == (3, 1)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 500), unit="D")
    drawn = asp.fit(days).sample(50, seed=0)["x0"]
    assert drawn.equals(drawn.dt.normalize())


def test_moments_exist_when_the_data_allow():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        assert np.isfinite(asp.fit(rng.lognormal(size=1500)).cov().iloc[0, 0])
        assert not np.isfinite(asp.fit(rng.standard_cauchy(1500)).mean().iloc[0])


def test_the_probability_of_interval_cells_given_an_exact_one(gaussian):
    _, model = gaussian
    ends = {0: np.array([[-0.5] * 2, [1.0] * 2]), 2: np.array([[0.0] * 2, [np.inf] * 2])}
    y = np.array([0.5, -1.0])
    rows = Observations(np.array([y * np.nan, y, y * np.nan]), ends)
    x, z = stats.norm(0.8 * y, 0.6), stats.norm(0.6 * y, 0.8)  # Independent given y.
    expected = (x.cdf(1) - x.cdf(-0.5)) * z.sf(0)
    distribution = model.section.distribution
    assert distribution.probability(rows) == pytest.approx(expected, abs=0.02)
    # The interface's own answer, from draws, agrees with the junction tree's.
    by_draws = Distribution.probability(distribution, rows)
    assert by_draws == pytest.approx(distribution.probability(rows), abs=0.007)
