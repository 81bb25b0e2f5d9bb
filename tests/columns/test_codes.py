"""Whole numbers that are codes, and the columns that follow from them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import anovaspline as asp

FIRMS = 60


def panel(n=1800, seed=0):
    """Each firm has a mean of x that has nothing to do with its number."""
    rng = np.random.default_rng(seed)
    means = pd.Series(rng.normal(size=FIRMS), index=100 + 3 * np.arange(FIRMS))
    firm = rng.choice(means.index, n)
    return means, pd.DataFrame({"firm": firm, "x": means[firm].to_numpy() + rng.normal(0, 0.5, n)})


def has_codes(model):
    return model.summary(importance=False)["kind"].str.contains("codes").any()


@pytest.fixture(scope="module")
def fitted():
    means, table = panel()
    return means, table, asp.fit(table)


def test_each_code_has_its_own_mean(fitted):
    means, table, model = fitted
    assert has_codes(model)
    medians = model.quantile("x", 0.5, {"firm": means.index})[:, 0]
    assert np.sqrt(np.mean((medians - means) ** 2)) < 0.15  # A firm's own mean errs by 0.09.
    drawn = model.sample(5000, seed=0)
    assert drawn.firm.dtype == table.firm.dtype
    assert drawn.firm.isin(means.index).mean() > 0.995


def test_the_codes_and_the_other_whole_numbers_have_mass_one(fitted):
    means, _, model = fitted
    x = np.linspace(-8, 8, 801)
    rows = pd.MultiIndex.from_product([means.index, x], names=["firm", "x"]).to_frame()
    seen = np.exp(model.logpdf(rows)).sum() * (x[1] - x[0])
    others = np.setdiff1d(np.arange(-5000, 5000), means.index)
    unseen = np.exp(model.logpdf({"firm": others, "x": np.full(len(others), np.nan)})).sum()
    assert 0 < unseen < 0.005
    assert seen + unseen == pytest.approx(1, abs=1e-3)


def test_a_new_code_predicts_as_no_code_does(fitted):
    *_, model = fitted
    new, none = model.quantile("x", [0.1, 0.5, 0.9], {"firm": [101, np.nan]})
    assert new == pytest.approx(none, abs=0.05)


def test_codes_survive_a_save(fitted, tmp_path):
    _, table, model = fitted
    model.save(tmp_path / "model.nc")
    rows = table[:50].assign(firm=lambda t: t.firm + np.arange(50) % 2)
    loaded = asp.load(tmp_path / "model.nc")
    assert np.array_equal(loaded.logpdf(rows), model.logpdf(rows))
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())


def test_a_declared_measurement_is_no_code(fitted):
    assert not has_codes(asp.fit(fitted[1], columns={"firm": asp.Continuous()}))


@pytest.mark.parametrize("seed", range(3))
def test_ages_counts_and_years_are_no_codes(seed):
    rng, n = np.random.default_rng(seed), 2000
    age, year = rng.integers(18, 80, n), rng.integers(1980, 2020, n)
    income = np.sin(age / 6) + rng.normal(size=40)[year - 1980] + rng.normal(0, 0.5, n)
    table = {"age": age, "year": year, "visits": rng.poisson(age / 3), "income": income}
    assert not has_codes(asp.fit(table))


@pytest.fixture(scope="module")
def with_size():
    """A firm's size hardly changes."""
    means, table = panel()
    rng = np.random.default_rng(1)
    sizes = pd.Series(rng.normal(50, 10, FIRMS), index=means.index)
    table["size"] = sizes[table.firm].to_numpy() + rng.normal(0, 0.1, len(table))
    return sizes, table, asp.fit(table)


def test_a_column_that_a_code_nearly_determines_follows_it(with_size):
    sizes, _, model = with_size
    assert model.links.formula.tolist() == ["size ≈ lookup(firm)"]
    drawn = model.sample(4000, seed=0).query("firm in @sizes.index")
    assert np.std(drawn["size"] - sizes[drawn.firm].to_numpy()) == pytest.approx(0.1, rel=0.15)


def test_a_missing_key_is_summed_over(with_size):
    sizes, table, model = with_size
    rows = table[:20]
    each = [model.logpdf(rows.assign(firm=firm)) for firm in sizes.index]
    assert model.logpdf(rows.assign(firm=np.nan)) == pytest.approx(logsumexp(each, 0), abs=0.01)
