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


@pytest.mark.parametrize("kind", [asp.Continuous(), asp.Discrete()])
def test_a_declared_number_is_no_code(fitted, kind):
    assert not has_codes(asp.fit(fitted[1], columns={"firm": kind}))


def test_the_kinds_of_a_fit_keep_its_codes_apart(fitted):
    _, table, model = fitted
    again = asp.fit(table, columns=model.kinds)
    assert again.logpdf(table).mean() == pytest.approx(model.logpdf(table).mean(), abs=0.02)


def test_a_later_day_follows_the_last_ones(rng):
    day = rng.integers(120, size=3000)
    sales = day / 20 + 1.5 * (day % 7 == 5) * rng.choice([1, 1.2], 3000) + np.sin(day * 2.7)
    model = asp.fit({"day": day, "sales": sales + rng.normal(0, 0.3, 3000)})
    assert model.predict("sales", {"day": [121]})[0] > 5


def test_a_large_table_keeps_its_rare_codes(rng):
    firm = np.r_[rng.integers(100, size=200_000), 100 + np.arange(100)]
    model = asp.fit({"firm": firm, "x": rng.normal(size=200)[firm] + rng.normal(size=len(firm))})
    assert "200 codes" in model.summary(importance=False)["kind"].iloc[0]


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


@pytest.mark.parametrize("key", ["age", "firm"])
def test_a_lookup_has_mass_one_without_its_key(rng, key):
    """Ages lie on a lattice, and some of the firms are seen once."""
    n = 4000
    values = rng.integers(18, 90, n) if key == "age" else rng.geometric(0.01, n).astype(str)
    groups = pd.Series(rng.choice(list("abcd"), n)).groupby(values).transform("first")
    table = pd.DataFrame({key: values, "group": groups, "x": rng.normal(size=n)})
    table[key] = table[key] if key == "age" else "f" + table[key]
    model = asp.fit(table)
    assert model.links.formula.tolist() == [f"group = lookup({key})"]
    shares = np.exp(model.marginal("group").logpdf({"group": list("abcd")}))
    assert shares.sum() == pytest.approx(1, abs=2e-3)
    assert shares == pytest.approx(groups.value_counts(normalize=True).sort_index(), abs=0.03)


def test_an_empty_code_is_filled_with_a_code(with_size):
    _, table, model = with_size
    rows = table[:100].assign(firm=np.nan)
    for filled in (model.predict("firm", rows), model.impute(rows, how="best").firm):
        assert filled.isin(table.firm).all()
        assert np.mean(filled == table.firm[:100]) > 0.7


def test_a_new_code_keeps_what_its_numbered_sector_says(rng):
    means, table = panel()
    table["sector"] = (1 + means.rank() // 13).astype(int)[table.firm].to_numpy()
    model = asp.fit(table)
    assert model.links.formula.tolist() == ["sector = lookup(firm)"]
    predicted = model.predict("x", {"firm": [101] * 5, "sector": [1, 2, 3, 4, 5]})
    assert predicted.to_numpy() == pytest.approx(table.groupby("sector").x.mean(), abs=0.1)


def test_a_lookup_survives_empty_keys_unless_they_favour_a_value(rng):
    _, table = panel()
    table["sector"] = np.array(list("abcde"))[table.firm % 7 % 5]
    at_random = table.assign(firm=table.firm.mask(rng.random(len(table)) < 0.15))
    assert asp.fit(at_random).links.formula.tolist() == ["sector = lookup(firm)"]
    in_one_sector = table.assign(firm=table.firm.mask(table.sector == "e"))
    drawn = asp.fit(in_one_sector).sample(5000, seed=0)
    assert np.mean(drawn.sector == "e") == pytest.approx(np.mean(table.sector == "e"), abs=0.03)


def test_codes_are_found_beneath_growth(rng):
    pig, week = np.divmod(np.arange(840), 12)
    weight = 25 + 7 * week + rng.normal(0, 6, 70)[pig] + rng.normal(0, 3, 840)
    assert has_codes(asp.fit({"pig": pig, "week": week, "weight": weight}))


def test_the_least_code_is_no_tail_and_the_report_tells_of_no_trend(fitted, tmp_path):
    means, _, model = fitted
    typical = {"firm": means.index[[0, -1]], "x": means.iloc[[0, -1]].to_numpy()}
    assert model.explain(typical).firm.min() > 0.3
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert means[int(page.partition("x is highest where firm is ")[2].split()[0])] > 1
