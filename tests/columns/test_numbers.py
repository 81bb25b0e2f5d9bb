"""Columns of numbers and times, as they were written down: few values, grids, ends and tails."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import anovaspline as asp

AGES = [0.19, 0.22, 0.27, 0.32, 0.37, 0.42, 0.47, 0.52, 0.57, 0.62, 0.67, 0.72]


def draws(column, n=50_000, **options):
    return asp.fit({"y": column}, **options).sample(n, seed=0).y


@pytest.mark.parametrize("values", [[180, 360], [250, 500, 750, 1000], AGES, [1, 2, 3, 4, 5, 9]])
def test_few_values_of_any_spacing(rng, values):
    y = rng.choice(values, 600)
    table = pd.DataFrame({"y": y, "x": stats.zscore(y) + rng.normal(size=600)})
    model = asp.fit(table)
    drawn = model.sample(20_000, seed=0)
    assert drawn.y.isin(values).all()
    assert drawn.y.dtype == y.dtype
    assert drawn.corr().x.y == pytest.approx(table.corr().x.y, abs=0.04)
    assert model.marginal("y").pdf(np.array(values, float)).sum() == pytest.approx(1, abs=1e-5)
    assert np.isfinite(model.logpdf({"y": [values[-1] + 1], "x": [0.0]}))


def test_another_value_than_the_few_has_its_share_of_the_mass(rng):
    y = np.r_[rng.choice([0.5, 2.0, 7.5], 400), 3.25]
    model = asp.fit({"y": y, "x": y + rng.normal(size=401)}).marginal("y")
    line = np.linspace(-400.001, 400, 400_001)
    between = integrate.trapezoid(model.pdf(line), line)
    assert between == pytest.approx(1 / 401, rel=0.1)
    assert between + model.pdf(np.unique(y)).sum() == pytest.approx(1, abs=1e-4)


def test_zeros_and_ones_and_ratings_keep_to_their_values(rng):
    flags = (rng.random((50, 10)) < np.linspace(0.05, 0.6, 10)).astype(int)
    assert asp.fit(flags).sample(50_000, seed=0).isin([0, 1]).all(axis=None)
    for n in (50, 2000):
        assert set(draws(rng.choice(5, n, p=[0.1, 0.2, 0.4, 0.2, 0.1]) + 1)) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize("step", [1, 0.1])
def test_ends_at_which_the_data_pile_up_or_stop_short(rng, step):
    ages = np.minimum(np.round((18 + rng.exponential(28, 2000)) / step) * step, 80).round(1)
    model = asp.fit({"y": ages})
    assert model.sample(50_000, seed=0).y.between(18, 80).all()
    assert model.sf([80])[0] < 1e-3
    assert np.isfinite(model.logpdf([17, 81])).all()


def test_discrete_bounds(rng):
    y = rng.binomial(30, 0.8, 300)
    for options in ({}, {"partition": asp.Regular(2)}):
        model = asp.fit({"y": y}, columns=asp.Discrete(10, 30), **options)
        assert model.pdf(np.arange(10, 31)).sum() == pytest.approx(1, abs=1e-6)
        assert model.logpdf([9, 31]).tolist() == [-np.inf, -np.inf]
    with pytest.raises(asp.DataError, match=r"'y' holds .*outside its bounds"):
        asp.fit({"y": y}, columns=asp.Discrete(upper=20))
    with pytest.raises(asp.DataError, match="whole number"):
        asp.Discrete(0.5)


@pytest.mark.parametrize(
    ("unit", "spread"), [(0.1, 3), (25, 300), (2, 40), (1.0, 400), (1 / 12, 9)]
)
def test_draws_are_on_the_grid_and_their_tail_probabilities_uniform(rng, unit, spread):
    z, e = rng.normal(size=(2, 3000))
    y = np.round(np.round(spread * z / unit) * unit, 12)
    model = asp.fit({"y": y, "x": z + 0.1 * e})
    drawn = model.sample(5000, seed=1)
    assert np.allclose(drawn.y / unit, np.round(drawn.y / unit), rtol=0, atol=1e-6)
    assert unit == 1 / 12 or (drawn.y == drawn.y.round(1)).all()
    assert drawn.y.dtype == y.dtype
    assert stats.kstest(model.tail_probability(drawn), "uniform").pvalue > 0.001
    filled = model.impute(drawn[:50].assign(y=np.nan), seed=0).y / unit
    assert np.allclose(filled, np.round(filled), rtol=0, atol=1e-6)
    free = model.sample(100, seed=0, rounded=False).y / unit
    assert isinstance(model.kinds["y"], asp.Discrete) or not np.allclose(free, np.round(free))


@given(st.integers(0, 1000), st.integers(-3, 4), st.sampled_from([1, 2, 5, 25]), st.booleans())
def test_draws_have_no_more_digits_than_the_data(seed, decimals, multiple, single):
    rng = np.random.default_rng(seed)
    steps = np.round(rng.normal(rng.integers(-200, 200), 60, 400)) * multiple
    y = (steps / 10**decimals if decimals > 0 else steps * 10.0**-decimals).astype(
        "f4" if single else "f8"
    )
    drawn = draws(y, 500)
    assert drawn.dtype == y.dtype
    assert np.array_equal(drawn, drawn.astype(float).round(decimals).astype(y.dtype))
    assert not (np.round(drawn.astype(float) * 10.0**decimals) % multiple).any()
    assert drawn.nunique() > 100


def test_heaping(rng):
    y = rng.normal(170, 10, 3000)
    y = np.where(rng.random(3000) < 0.1, np.floor(y) + 0.5, np.round(y))
    drawn = draws(y)
    assert not (drawn % 0.5).any()
    assert np.mean(drawn % 1 == 0) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("spread", [8, 300])
def test_whole_numbers_heap_on_fives(rng, spread):
    y = rng.normal(4 * spread, spread, 3000)
    y = np.where(rng.random(3000) < 0.4, 5 * np.round(y / 5), np.round(y)).astype(int)
    assert np.mean(draws(y) % 5 == 0) == pytest.approx(np.mean(y % 5 == 0), abs=0.03)


def test_a_groups_own_value_recurs(rng):
    values = rng.normal(size=150)
    y = rng.choice(values, 3000, p=rng.dirichlet(np.full(150, 3.0)))
    drawn = asp.fit({"y": y, "x": rng.normal(size=3000)}).sample(50_000, seed=0).y
    assert drawn.isin(values).mean() > 0.99
    assert stats.ks_2samp(drawn, y).statistic < 0.02


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("frequency", ["B", "MS", "ME", "QS", "W-WED"])
def test_calendars(rng, frequency, zone):
    allowed = pd.date_range("1985-01-01", "2025-01-01", freq=frequency, tz=zone)
    days = pd.Series(allowed[len(allowed) // 8 :][rng.integers(len(allowed) * 3 // 4, size=1000)])
    drawn = draws(days, 5000)
    assert drawn.dtype == days.dtype
    assert drawn.isin(allowed).all()
    if frequency == "B":
        assert drawn.dt.day_of_week.value_counts(normalize=True).to_numpy() == pytest.approx(
            0.2, abs=0.04
        )


def test_opening_hours(rng):
    minutes = 1440 * rng.integers(700, size=2000) + rng.integers(9 * 60, 17 * 60, size=2000)
    drawn = draws(pd.Timestamp("2023-01-01") + pd.to_timedelta(minutes, "min"), 5000)
    assert drawn.dt.hour.between(9, 16).all()
    assert not drawn.dt.second.any()


@pytest.mark.parametrize(
    ("truth", "upper"),
    [(stats.expon(), np.inf), (stats.beta(0.7, 0.9), 1), (stats.uniform(0, 100), 100)],
)
def test_natural_ends(truth, upper):
    model = asp.fit({"y": truth.rvs(300, random_state=0)})
    assert model.sample(50_000, seed=0).y.between(0, upper).all()
    assert model.cdf([0])[0] + model.sf([upper])[0] < 1e-4
    assert np.isfinite(model.logpdf([-1, 101])).all()


@pytest.mark.parametrize("σ", [1, 1.5])
def test_a_log_normal_has_a_mean(σ):
    for seed in range(30):
        y = np.random.default_rng(seed).lognormal(0, σ, 100)
        assert asp.fit({"y": y}).mean().y == pytest.approx(y.mean(), abs=2 * stats.sem(y))


def test_cauchy_draws_have_none(rng):
    assert not np.isfinite(asp.fit({"y": rng.standard_cauchy(2000)}).mean().y)


def test_a_tail_is_no_heavier_than_the_data_demand():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        y = np.where(rng.random(200) < 0.7, 0, rng.lognormal(0, 1.2, 200))
        assert draws(y, 100_000).max() < 100 * y.max()


def test_whole_number_measurements_are_smooth():
    for seed in range(10):
        y = np.round(np.random.default_rng(seed).normal(200, 14, 340))
        assert asp.fit({"y": y}).dimension < 8


def test_flipper_lengths_heap_only_as_far_as_that_predicts(monkeypatch):
    y = asp.penguins().flipper_length_mm.dropna().to_numpy()
    assert asp.fit({"y": y}).dimension < 12

    def held_out():
        folds = [np.random.default_rng(seed).permutation(len(y)) % 5 for seed in range(4)]
        splits = [fold == k for fold in folds for k in range(5)]
        return sum(asp.fit({"y": y[~out]}).logpdf(y[out]).sum() for out in splits)

    heaped = held_out()
    monkeypatch.setattr("anovaspline.axes.making.lattice._HEAP_UNITS", ())
    assert heaped > held_out()


def test_draws_and_filled_cells_have_the_tables_types(rng):
    z = rng.normal(size=400)
    table = pd.DataFrame(
        {
            "small": np.clip(120 + 5 * z, 0, 127).astype("int8"),
            "nullable": pd.array(np.round(900 * z).astype(int), "Int32"),
            "single": z.round(2).astype("float32"),
            "flag": pd.array(z > 0, "boolean"),
            "word": pd.array(rng.choice(["a", "b"], 400), "string"),
            "moment": (pd.Timestamp("2020-01-01") + pd.to_timedelta(z.round(3), "D")).as_unit("ms"),
            "span": pd.to_timedelta(rng.integers(5000, size=400), "s").as_unit("s"),
        }
    )
    model = asp.fit(table, terms=1)
    assert model.sample(5000, seed=0).dtypes.equals(table.dtypes)
    holes = table.drop(columns="small").mask(rng.random((400, 6)) < 0.2).assign(small=table.small)
    filled = model.impute(holes, seed=0)
    assert filled.dtypes.equals(holes.dtypes)
    assert filled.notna().all(axis=None)


def test_draws_in_single_precision_keep_to_their_bounds(rng):
    model = asp.fit(
        rng.uniform(0, 0.29, 2000).round(2).astype("f4"), columns=asp.Continuous(0, 0.3)
    )
    assert np.isfinite(model.logpdf(model.sample(50_000, seed=0))).all()


def test_a_sparse_column_can_be_drawn(rng):
    assert draws(pd.arrays.SparseArray(rng.poisson(1, 300)), 100).dtype.kind == "i"


def test_rows_that_were_entered_twice_are_neither_drawn_nor_kept(rng):
    rows = rng.normal(size=(3000, 3))
    model = asp.fit(np.r_[rows, rows[:400]])
    assert not np.isin(model.sample(3000, seed=0), rows).any()
    assert not any(codec.precision.repeats for codec in model.record.codecs)
