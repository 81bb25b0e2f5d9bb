"""Ordinary inputs that break density estimators. Each must be right on default settings."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import stats
from truth import mass_on_grid

import anovaspline as asp


def divergence(model, truth, rng):
    fresh = truth.rvs(20_000, random_state=rng)
    return np.mean(truth.logpdf(fresh) - model.logpdf(fresh))


@pytest.fixture
def table(rng):
    a, b, c = rng.normal(size=(3, 600))
    return pd.DataFrame({"a": a, "b": a + b, "c": np.exp(c)})


def test_many_exact_zeros(rng):
    drawn = asp.fit(np.r_[np.zeros(1500), rng.gamma(2, size=500)]).sample(20_000, seed=0)["x0"]
    assert (drawn == 0).mean() == pytest.approx(0.75, abs=0.03)
    assert drawn[drawn != 0].mean() == pytest.approx(2, abs=0.2)


def test_detection_limit(rng):
    model = asp.fit(np.maximum(rng.normal(size=2000), -0.5))
    assert model.pdf(-0.5) == pytest.approx(0.309, abs=0.03)
    assert model.cdf(-0.500001) < 0.01


@pytest.mark.parametrize("fit", [asp.fit, asp.fit_piecewise])
def test_rounded_values(rng, fit):
    model = fit(np.round(4 * rng.normal(size=20_000)) / 4)
    assert np.diff(model.cdf([-0.625, 0.625])) == pytest.approx(0.468, abs=0.02)
    assert model.pdf(np.linspace(-5, 5, 4001)).max() < 0.5


def test_counts(rng):
    model = asp.fit(rng.poisson(0.2, 5000))
    assert model.pdf(0) == pytest.approx(0.819, abs=0.02)
    assert model.sample(10, seed=0)["x0"].dtype == np.int64
    assert np.isfinite(model.logpdf([9, 1e6])).all()
    assert model.logpdf([-1, 0.5]).tolist() == [-np.inf, -np.inf]
    assert model.pdf(np.arange(10_000)).sum() == pytest.approx(1, abs=1e-6)


def test_ties_up_to_float_error(rng):
    rest = rng.random(20)
    noisy, exact = (asp.fit(np.r_[[0.3] * 40, [twin] * 40, rest]) for twin in (0.1 + 0.2, 0.3))
    points = np.r_[0.3, 0.1 + 0.2, rest]
    assert noisy.logpdf(points) == pytest.approx(exact.logpdf(points), abs=1e-8)
    assert noisy.pdf(0.1 + 0.2) == pytest.approx(0.8, abs=0.01)


def test_one_wild_value(rng):
    x = np.r_[rng.normal(size=999), 1e9]
    model = asp.fit(x)
    assert model.pdf(0) == pytest.approx(0.399, abs=0.06)
    assert np.isfinite(model.logpdf(1e9))
    assert model.logpdf(x).argmin() == 999


def test_heavy_tails(rng):
    model = asp.fit(rng.standard_cauchy(2000))
    assert model.pdf(0) == pytest.approx(0.318, abs=0.05)
    assert model.ppf([0.25, 0.75]) == pytest.approx([-1, 1], abs=0.2)
    assert np.isfinite(model.logpdf(rng.standard_cauchy(20_000))).all()
    assert model.cov().iloc[0, 0] == np.inf


def test_many_decades(rng):
    truth = stats.lognorm(2)
    assert divergence(asp.fit(truth.rvs(2000, random_state=rng)), truth, rng) < 0.03


def test_sharp_edge_undeclared(rng):
    model = asp.fit(rng.exponential(size=5000))
    assert divergence(model, stats.expon(), rng) < 0.015
    assert model.cdf(0) < 0.005


def test_declared_bounds(rng):
    x = np.r_[0, 1, rng.random(4998)]
    model = asp.fit(x, columns=asp.Continuous(0, 1))
    assert model.pdf([0, 1]) == pytest.approx(1, abs=0.15)
    assert model.pdf([-1e-9, 1.001]).tolist() == [0, 0]
    with pytest.raises(asp.DataError, match=r"'x0' holds 1\.5"):
        asp.fit(np.r_[x, 1.5], columns=asp.Continuous(0, 1))


def test_a_gap(rng):
    x = np.r_[rng.random(100), 9 + rng.random(100)]
    assert np.diff(asp.fit(x).cdf([2, 8])) < 0.02
    with pytest.raises(asp.NotIdentifiableError, match=r"phi\(x0\).*1\.\d+ ≤ x0 ≤ 8\.\d+"):
        asp.fit(x, partition=asp.Regular(20), smoothing=0)


@pytest.mark.parametrize("fit", [asp.fit, asp.fit_piecewise])
@pytest.mark.parametrize("side", [-1, 1])
def test_far_tails(rng, fit, side):
    values = fit(rng.normal(size=4000)).logpdf(side * np.array([10, 50, 1e3, 1e100, 1e308]))
    assert np.isfinite(values).all()
    assert (np.diff(values) < 0).all()


def test_constant_column(rng):
    z = rng.normal(size=500)
    table = pd.DataFrame({"z": z, "k": 7.0})
    for terms in ("auto", 2):
        model = asp.fit(table, terms)
        assert model.logpdf(table) == pytest.approx(asp.fit(z).logpdf(z), abs=1e-3)
        assert (model.sample(20, seed=0)["k"] == 7).all()


def test_exact_copies_without_links(table):
    with pytest.raises(asp.DataError, match="'b' is an exact linear function of 'a'"):
        asp.fit(table.assign(b=3 * table["a"] - 2), links=False)
    with pytest.raises(asp.DataError, match="'total' is an exact linear function of 'a' and 'c'"):
        asp.fit(table.assign(total=table["a"] + table["c"]), links=False)


def test_thin_ridge(rng):
    truth = stats.multivariate_normal(cov=[[1, 1], [1, 1 + 1e-4]])
    model = asp.fit(truth.rvs(2000, random_state=rng))
    assert divergence(model, truth, rng) < 0.1
    along, across = np.meshgrid(np.linspace(-7, 7, 2801), np.linspace(-0.2, 0.2, 401))
    mass = model.pdf(np.c_[along.ravel(), (along + across).ravel()]).sum() * 0.005 * 0.001
    assert mass == pytest.approx(1, abs=2e-3)


def test_a_ridge_too_thin_to_integrate_is_smoothed_and_says_so(rng):
    a = rng.normal(size=1000)
    model = asp.fit({"a": a, "b": a + 1e-5 * rng.normal(size=1000)}, links=False)
    assert "smoothed further" in repr(model.summary())
    along, across = np.meshgrid(np.linspace(-7, 7, 2801), np.linspace(-0.2, 0.2, 801))
    mass = model.pdf(np.c_[along.ravel(), (along + across).ravel()]).sum() * 0.005 * 0.0005
    assert mass == pytest.approx(1, abs=2e-3)


def test_units(table):
    scaled = table * [1e-12, 1e9, 1]
    plain, model = asp.fit(table), asp.fit(scaled)
    assert model.terms == plain.terms == asp.Terms("a*b + c")
    assert model.logpdf(scaled) == pytest.approx(plain.logpdf(table) - np.log(1e-3), abs=1e-6)


def test_timestamps(rng):
    z = rng.normal(size=1000)
    centred, times = asp.fit(z).logpdf(z), pd.Series(pd.to_datetime(1.7e9 + z, unit="s"))
    assert asp.fit(1.7e9 + z).logpdf(1.7e9 + z) == pytest.approx(centred, abs=1e-4)
    model = asp.fit(times)
    assert model.logpdf(times) == pytest.approx(centred, abs=1e-4)
    drawn = model.sample(100, seed=0)["x0"]
    assert abs(drawn.mean() - times.mean()) < pd.Timedelta(seconds=0.5)


def test_periodic(rng):
    model = asp.fit(rng.vonmises(0, 4, 2000) * 12 / np.pi, columns=asp.Periodic(24))
    x = np.linspace(0, 24, 97)
    assert model.pdf(x) == pytest.approx(model.pdf(x + 24))
    assert model.pdf(0) == pytest.approx(0.201, abs=0.03)
    slopes = np.diff(model.logpdf([-1e-3, 0, 1e-3])) / 1e-3
    assert slopes[0] == pytest.approx(slopes[1], abs=1e-3)
    assert model.cdf([0, 24]) == pytest.approx([0, 1])


def test_category_labels(table):
    flag = table["a"] + table["c"] > 1
    text = flag.map({True: "aye", False: "no"})
    first, *others = (table.assign(c=labels) for labels in (flag, text, text.astype("category")))
    for other in others:
        assert asp.fit(other).logpdf(other) == pytest.approx(asp.fit(first).logpdf(first), abs=1e-8)


def test_column_types(table):
    table = table.astype("float32").astype(float)
    expected = asp.fit(table).logpdf(table)
    for other in (
        table.to_dict("list"),
        table.astype("float32"),
        table.astype("Float64"),
        table.astype(object),
        table.to_numpy(),
        table.to_numpy().tolist(),
        pl.from_pandas(table),
        pa.table(table),
        xr.Dataset.from_dataframe(table),
    ):
        assert np.array_equal(asp.fit(other).logpdf(other), expected)


def test_nulls_never_become_a_category():
    labels = ["u", "v", None, "u", "v", "u", "u", "v", "u", "u"]
    for table in (
        {"g": labels},
        pa.table({"g": pa.array(labels).dictionary_encode()}),
        pl.DataFrame({"g": labels}, schema={"g": pl.Categorical}),
    ):
        model = asp.fit(table)
        assert (model.kinds["g"].levels, model.n_rows) == (("u", "v"), 9)


def test_missing_cells(table, caplog):
    table = table[:300].copy()
    table.iloc[[3, 50, 51, 200, 299], 1] = np.nan
    assert asp.fit(table).n_rows == 300
    model = asp.fit(table, missing="drop")
    assert model.diagnostics.dropped_rows == 5
    assert "5 of 300 rows have empty cells, in 'b'" in caplog.text
    assert np.array_equal(model.logpdf(table), asp.fit(table.dropna()).logpdf(table))
    with pytest.raises(asp.DataError, match="'b'"):
        asp.fit(table, missing="raise")
    with pytest.raises(asp.DataError, match="'b' holds inf"):
        asp.fit(table.fillna(np.inf))
    table.iloc[:70, 0] = np.nan
    assert asp.fit(table, missing="drop").n_rows == 228


@pytest.mark.parametrize("columns", [1, 4])
def test_few_rows(rng, columns):
    for n in (0, 1):
        with pytest.raises(asp.DataError, match="at least 2"):
            asp.fit(rng.normal(size=(n, columns)))
    for n in (2, 5, 10):
        table = pd.DataFrame(rng.normal(size=(n, columns))).add_prefix("x")
        model = asp.fit(table)
        assert model.terms.order == 1
        # With no interaction, the joint density is the product of these.
        for name in model.columns:
            assert mass_on_grid(model.marginal(name), table, 20_000) == pytest.approx(1, abs=1e-3)


def test_counts_and_weights(table, rng):
    counts, weights = rng.integers(0, 4, 600), rng.gamma(3, size=600)
    repeated = asp.fit(table.loc[table.index.repeat(counts)])
    counted = asp.fit(table.assign(n=counts), counts="n")
    assert counted.logpdf(table) == pytest.approx(repeated.logpdf(table), abs=1e-8)
    assert counted.n_rows == counts.sum()
    small, large = (asp.fit(table, weights=scale * weights).logpdf(table) for scale in (1, 1000))
    assert small == pytest.approx(large, abs=1e-8)


def test_weights_undo_biased_sampling(rng):
    x = rng.normal(0.5, 1.2, 5000)
    model = asp.fit(x, weights=stats.norm.pdf(x) / stats.norm.pdf(x, 0.5, 1.2))
    assert divergence(model, stats.norm(), rng) < 0.005


def test_stability(table):
    model, moved = asp.fit(table), table.copy()
    shuffled = asp.fit(table.sample(frac=1, random_state=0))
    assert shuffled.logpdf(table) == pytest.approx(model.logpdf(table), abs=1e-8)
    moved.iloc[5, 0] += 1e-6
    drawn = model.sample(5000, seed=0)
    assert np.abs(asp.fit(moved).pdf(drawn) / model.pdf(drawn) - 1).mean() < 0.01


def test_odd_names(table):
    table = table.set_axis(["km/h, top", 3, "<b>中`"], axis=1)
    model = asp.fit(table, "`km/h, top`*3 + `<b>中```")
    assert model.component("km/h, top", 3).dims == ("km/h, top", "3")
    assert "phi(`km/h, top`,`3`)" in model.components()
    assert asp.Terms(str(model.terms)) == model.terms
    assert np.isfinite(model.logpdf(table)).all()


@pytest.mark.parametrize("given", [(), ("z",), ("w",)])
def test_tail_probabilities_beside_an_atom_do_not_depend_on_units(rng, given):
    amount = np.where(rng.random(2000) < 0.3, 0, rng.gamma(3, size=2000))
    table = pd.DataFrame({"amount": amount, "z": rng.normal(size=2000), "w": rng.random(2000)})
    table = table if "w" in given else table.drop(columns="w")
    tails = []
    for unit in (1, 1000, 0.001):
        scaled = table.assign(amount=unit * amount)
        tails.append(asp.fit(scaled, given=given).tail_probability(scaled[:600]))
    assert tails[1] == pytest.approx(tails[0], abs=2e-3)
    assert tails[2] == pytest.approx(tails[0], abs=2e-3)
    assert np.mean(tails[0] < 0.05) == pytest.approx(0.05, abs=0.025)


def test_a_rare_atom_is_unusual_and_a_common_one_is_not(rng):
    x = np.r_[np.zeros(2000), np.full(50, 3.0), rng.gamma(3, size=2950)]
    common, rare = asp.fit(x).tail_probability([0, 3])
    assert common > 0.4
    assert 0.01 <= rare < 0.02


@pytest.mark.parametrize("transform", ["log", "asinh", "identity"])
def test_breaks_are_in_the_columns_own_units(rng, transform):
    x = rng.lognormal(1, 0.6, 1000)
    kind = asp.Continuous(transform=transform)
    model = asp.fit(
        x, columns=kind, basis=asp.Legendre(0), partition=asp.Breaks([2, 3, 5]), smoothing=0
    )
    assert model.breaks("x0") == pytest.approx([x.min(), 2, 3, 5, x.max()])
    assert model.cdf([2, 3, 5]) == pytest.approx([np.mean(x <= b) for b in (2, 3, 5)], abs=1e-5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("scale", [1, 5000])
def test_a_stated_basis_and_partition_are_the_space_of_whole_numbers(seed, scale):
    rng = np.random.default_rng(seed)
    x = np.round(scale * rng.gamma(6, 5, 3000)).astype(int)
    options = {"columns": asp.Discrete() if scale > 1 else None, "smoothing": 0}
    model = asp.fit(x, basis=asp.BSpline(1), partition=asp.Regular(7), **options)
    breaks = np.linspace(x.min(), x.max(), 8)
    assert model.breaks("x0") == pytest.approx(breaks)
    assert (model.degrees("x0").tolist(), model.dimension) == ([1] * 7, 7)
    # At the maximum, each hat function has the same mean under the model as over the rows.
    support = np.arange(3 * x.max())
    p = model.pdf(support)
    assert p.sum() == pytest.approx(1, abs=1e-5)
    for hat in np.eye(8):
        expected = np.interp(x, breaks, hat).mean()
        assert p @ np.interp(support, breaks, hat) == pytest.approx(expected, abs=1e-5)


def test_a_stated_space_with_more_functions_than_integers_is_saturated(rng):
    table = {"flag": rng.integers(2, size=2000), "count": rng.poisson(20, 2000)}
    model = asp.fit(table, 1, partition=asp.Regular(), smoothing=0)
    assert model.marginal("flag").pdf(1) == pytest.approx(table["flag"].mean(), abs=1e-3)
    assert model.marginal("count").pdf(20) == pytest.approx(stats.poisson.pmf(20, 20), abs=0.01)


@pytest.mark.parametrize("zeros", [0, 300])
def test_a_piecewise_loglik_is_the_sum_of_logpdf_on_rounded_values(rng, zeros):
    x, counts = (
        np.r_[rng.normal(size=1000).round(1), np.zeros(zeros)],
        rng.integers(1, 4, 1000 + zeros),
    )
    for model, repeats in (
        (asp.fit_piecewise(x), 1),
        (asp.fit_piecewise(x, counts=counts), counts),
    ):
        assert model.loglik == pytest.approx(np.sum(repeats * model.logpdf(x)))


@pytest.mark.parametrize("name", ["measurements", "one column", "penguins"])
def test_copies_of_rows_add_weight_but_no_information(table, rng, name):
    tables = {
        "measurements": table,
        "one column": table[["c"]],
        "penguins": asp.penguins().dropna(),
    }
    rows, held_out = tables[name][::2], tables[name][1::2]
    once = asp.fit(rows)
    model = asp.fit(rows, counts=np.full(len(rows), 100))
    assert model.logpdf(held_out) == pytest.approx(once.logpdf(held_out), abs=1e-6)
    assert (model.n_rows, model.loglik) == (100 * len(rows), pytest.approx(100 * once.loglik))
    assert f"counts as {len(rows)} rows" in model.diagnostics.notes[0]
    counts = rng.integers(20, 300, len(rows))
    uneven = asp.fit(rows, counts=counts)
    assert uneven.logpdf(held_out) == pytest.approx(
        asp.fit(rows, weights=counts).logpdf(held_out), abs=1e-6
    )
    assert uneven.loglik == pytest.approx(counts @ uneven.logpdf(rows))


def test_rows_that_repeat_by_chance_all_count(rng):
    age, state = rng.integers(18, 80, 50_000), rng.integers(40, size=50_000)
    smokes = rng.random(50_000) < 0.3
    product = rng.integers(15, size=5000)
    for table in (
        {"age": age},
        {"age": age, "log age": np.log(age)},
        {"log count": np.log1p(rng.poisson(400, 50_000))},
        {"price": rng.lognormal(size=15)[product], "aisle": (product % 3).astype(str)},
        {"log age": np.log(age), "smokes": smokes},
        {"state income": rng.lognormal(size=40)[state], "smokes": smokes},
    ):
        assert "repeated" not in " ".join(asp.fit(table).diagnostics.notes)


def test_whole_weights_on_a_minority_and_on_rounded_values_draw_no_spikes(table, rng):
    counts = np.where(np.arange(600) < 100, 50, 1)
    expected = asp.fit(table, weights=counts).logpdf(table)
    assert asp.fit(table, counts=counts).logpdf(table) == pytest.approx(expected, abs=1e-6)
    x = rng.normal(170, 10, 300).round(1)
    assert asp.fit(x, counts=np.full(300, 100)).logpdf(x) == pytest.approx(asp.fit(x).logpdf(x))
