"""Columns that others determine."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_breast_cancer

import anovaspline as asp


def parts(n=2000, seed=0):
    a, b, c = np.random.default_rng(seed).normal(size=(3, n))
    return pd.DataFrame({"a": a, "b": 0.5 * a + b, "c": c})


def people(n=2500, seed=0):
    rng = np.random.default_rng(seed)
    male = rng.random(n) < 0.5
    height = rng.normal(163 + 13 * male, 7)
    weight = np.exp(rng.normal(np.log(25), 0.15, n)) * (height / 100) ** 2
    table = pd.DataFrame({"height": height, "weight": weight, "bmi": 1e4 * weight / height**2})
    return table.round(1).assign(sex=np.where(male, "m", "f"))


def bmi_error(table):
    return (table.bmi - 1e4 * table.weight / table.height**2).abs()


EXACT = {
    "y = a + b": lambda t: t.a + t.b,
    "y = 1.8 · a + 32": lambda t: 1.8 * t.a + 32,
    "y = log(a)": lambda t: np.log(t.a),
    "y = a²": lambda t: t.a**2,
    "y = a · b": lambda t: t.a * t.b,
    "y = 100 · b / a": lambda t: 100 * t.b / t.a,
}


@pytest.mark.parametrize("formula", EXACT)
def test_an_exact_relation_is_kept_and_the_rest_fitted_as_if_alone(formula):
    alone = parts().assign(a=lambda t: np.exp(t.a / 3))
    table = alone.assign(y=EXACT[formula])
    model = asp.fit(table)
    assert model.links[["formula", "exact"]].to_numpy().tolist() == [[formula, True]]
    drawn = model.sample(2000, seed=0)
    np.testing.assert_allclose(drawn.y, EXACT[formula](drawn), rtol=1e-9)
    np.testing.assert_allclose(model.logpdf(table), asp.fit(alone).logpdf(alone), atol=0.1)
    assert model.tail_probability(table[:50].assign(y=lambda t: t.y + 0.01)).max() < 1e-6
    np.testing.assert_allclose(model.contributions(table).sum("term"), model.logpdf(table))


def test_whole_numbers_and_single_precision():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"age": rng.integers(18, 70, 1500), "wage": rng.lognormal(3, 0.5, 1500).round(2)}
    )
    table = table.assign(agesq=table.age**2, lwage=np.log(table.wage).astype("float32"))
    model = asp.fit(table)
    assert model.links.formula.tolist() == ["agesq = age²", "lwage = log(wage)"]
    drawn = model.sample(3000, seed=0)
    assert (drawn.agesq == drawn.age**2).all()
    np.testing.assert_allclose(drawn.lwage, np.log(drawn.wage), atol=1e-6)
    assert model.marginal("agesq").pdf([1600])[0] == pytest.approx(
        model.marginal("age").pdf([40])[0], rel=0.01
    )


def test_a_few_slips_do_not_hide_a_total():
    table = parts().round(2).assign(total=lambda t: t.a + t.b)
    table.loc[:9, "total"] += 3
    model = asp.fit(table)
    assert model.links.formula.tolist() == ["total = a + b"]
    assert np.isfinite(model.logpdf(table)).all()
    assert (model.tail_probability(table[:10]) < 1e-3).all()


def test_height_weight_and_bmi():
    model = asp.fit(people().drop(columns="sex"))
    assert model.links.formula.tolist() == ["bmi ≈ 10000 · weight / height²"]
    assert model.logpdf(people(seed=1)).mean() > -6.2
    drawn = asp.fit(people()).sample(20_000, seed=0)
    assert (bmi_error(drawn) > 0.3).mean() < 0.01
    assert drawn.groupby("sex").height.mean().diff()["m"] == pytest.approx(13, abs=0.7)


def test_shares_of_a_whole():
    table = pd.DataFrame(
        np.random.default_rng(0).dirichlet([2, 1, 1], 3000).round(3), columns=[*"abc"]
    )
    drawn = asp.fit(table).sample(20_000, seed=0)
    assert drawn.sum(axis=1).std() < 0.002
    assert drawn.min().min() >= 0
    np.testing.assert_allclose(drawn.mean(), table.mean(), atol=0.01)


def test_stays_do_not_end_before_they_start():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(1095, size=3000), "D")
    table = pd.DataFrame(
        {"start": start, "end": start + pd.to_timedelta(rng.geometric(0.25, 3000), "D")}
    )
    days = asp.fit(table).sample(20_000, seed=0).pipe(lambda t: (t.end - t.start).dt.days)
    assert (days < 1).mean() < 0.005
    assert days.mean() == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(("levels", "dtype"), [(5, int), (6, bool), (6, float)])
def test_dummies_of_one_label(levels, dtype):
    rng = np.random.default_rng(0)
    label = rng.integers(levels, size=2000)
    table = pd.get_dummies(label, prefix="kind", dtype=dtype).assign(
        x=label + rng.normal(size=2000)
    )
    model = asp.fit(table)
    drawn = model.sample(10_000, seed=0)
    assert list(drawn) == list(table)
    assert (drawn.filter(like="kind").sum(axis=1) == 1).all()
    assert drawn.x[drawn.kind_3 == 1].mean() == pytest.approx(3, abs=0.15)
    assert model.marginal("kind_1").pdf([0, 1]) == pytest.approx(
        [1 - 1 / levels, 1 / levels], abs=0.03
    )


@pytest.mark.parametrize("regions", [5, 20])
def test_towns_stay_in_their_regions(regions):
    town = np.random.default_rng(0).integers(200, size=5000)
    table = pd.DataFrame(
        {"region": [f"r{k % regions}" for k in town], "town": [f"t{k}" for k in town]}
    )
    model = asp.fit(table)
    drawn = model.sample(5000, seed=0)
    assert (drawn.town.str[1:].astype(int) % regions == drawn.region.str[1:].astype(int)).all()
    shares = table.region.value_counts(normalize=True)
    np.testing.assert_allclose(model.marginal("region").pdf(shares.index), shares, rtol=0.03)
    towns = model.condition({"region": "r1"}).sample(200, seed=0).town
    assert (towns.str[1:].astype(int) % regions == 1).all()


def test_a_very_thin_ridge():
    a, z = np.random.default_rng(0).normal(size=(2, 7000))
    table = pd.DataFrame({"a": a, "b": a + 0.001 * z})
    truth = stats.norm.logpdf(a) + stats.norm.logpdf(z) - np.log(0.001)
    assert np.mean(truth[2000:] - asp.fit(table[:2000]).logpdf(table[2000:])) < 0.05


def test_a_loose_pair_and_a_chain_get_no_link():
    a, z = np.random.default_rng(0).normal(size=(2, 2000))
    assert asp.fit({"a": a, "b": a + 0.1 * z}).links.empty
    assert asp.fit(parts()).links.empty
    chain = stats.multivariate_normal(cov=0.97 ** np.abs(np.subtract.outer(range(6), range(6))))
    assert asp.fit(chain.rvs(2000, 0)).terms == asp.Terms(
        [(f"x{j}", f"x{j + 1}") for j in range(5)]
    )


def test_a_conditional_fit_follows_its_trend_and_widens():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 2000)
    model = asp.fit({"x": x, "y": 2 * x + rng.normal(size=2000)}, given=["x"])
    (low, high), inside, far = model.quantile("y", [0.05, 0.95], {"x": [12.0, 5.0, 20.0]})
    assert stats.norm.cdf(high - 24) - stats.norm.cdf(low - 24) > 0.8
    assert np.ptp(inside) == pytest.approx(3.29, abs=0.25)
    assert np.ptp(inside) < high - low < np.ptp(far)
    assert model.condition({"x": 12.0}).mean()["y"] == pytest.approx(24, abs=0.3)


def test_no_ordinary_row_has_an_absurd_conditional_score():
    table = load_breast_cancer(as_frame=True).data.sample(frac=1, random_state=0)
    model = asp.fit(table[:426], given=table.columns.drop("mean perimeter"))
    assert model.logpdf(table[426:]).min() > -30


@pytest.fixture(scope="module", params=[0.0, 0.05])
def gaussian(request):
    """A linked model of a Gaussian, with the true covariance of a, b, c and y."""
    noise, table = request.param, parts(40_000)
    table["y"] = table.a + table.b + noise * np.random.default_rng(1).normal(size=len(table))
    A = np.array([[1, 0, 0, 0], [0.5, 1, 0, 0], [0, 0, 1, 0], [1.5, 1, 0, noise]])
    model = asp.fit(table)
    assert model.links.column.tolist() == ["y"]
    return model, pd.DataFrame(A @ A.T, [*"abcy"], [*"abcy"]), table[:300]


@pytest.mark.parametrize("names", ["y", "ay", "by", "ab"])
def test_marginals_match_the_closed_form(gaussian, names):
    model, Σ, rows = gaussian
    names = list(names)
    truth = stats.multivariate_normal(cov=Σ.loc[names, names]).logpdf(rows[names])
    errors = model.marginal(names).logpdf(rows[names]) - truth
    assert np.abs(errors).mean() < 0.02


def test_a_marginal_is_the_integral_of_the_density(gaussian):
    """In three columns the fit's own sampling error passes 0.02, so the truth is a quadrature."""
    model, _, rows = gaussian
    for _, row in rows[:5].iterrows():
        b = row.y - row.a + np.linspace(-0.5, 0.5, 2001)
        line = pd.DataFrame({"a": row.a, "b": b, "c": row.c, "y": row.y})
        truth = model.pdf(line)[1000] if model.links.exact[0] else np.trapezoid(model.pdf(line), b)
        assert model.logpdf(line[:1].assign(b=np.nan))[0] == pytest.approx(np.log(truth), abs=0.02)


def test_conditionals_match_the_closed_form(gaussian):
    model, Σ, _ = gaussian
    slope = Σ.a.y / Σ.y.y
    truth = stats.norm(slope * 1.5, np.sqrt(1 - slope * Σ.a.y))
    a, x = model.condition({"y": 1.5}).marginal("a"), truth.ppf(np.linspace(0.05, 0.95, 10))
    assert np.abs(a.logpdf(x) - truth.logpdf(x)).mean() < 0.02
    np.testing.assert_allclose(a.cdf(x), truth.cdf(x), atol=0.01)
    assert stats.kstest(a.sample(2000, seed=0).a, truth.cdf).pvalue > 0.001
    np.testing.assert_allclose(model.cov(), Σ, atol=0.07)
    rows = pd.DataFrame({"a": [np.nan], "b": np.nan, "c": 0.0, "y": 1.5})
    assert model.quantile("a", [0.5], rows)[0, 0] == pytest.approx(truth.mean(), abs=0.06)
    assert model.marginal("y").entropy() == pytest.approx(
        stats.norm(0, Σ.y.y**0.5).entropy(), abs=0.03
    )


def test_both_roots_of_a_square_count():
    table = parts(20_000)[["a"]].assign(y=lambda t: t.a**2)
    model, y = asp.fit(table), np.array([0.25, 1, 3])
    a, roots = model.marginal("a"), np.sqrt(y)
    truth = np.log((a.pdf(roots) + a.pdf(-roots)) / (2 * roots))
    np.testing.assert_allclose(model.marginal("y").logpdf(y), truth, atol=0.02)
    assert (model.condition({"y": 1.0}).sample(500, seed=0).a > 0).mean() == pytest.approx(
        0.5, abs=0.1
    )


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(0.5, 2), st.floats(0.005, 0.02), st.booleans())
def test_the_mass_is_one(power, noise, logged):
    """By importance sampling from a wide density about the true curve."""
    rng = np.random.default_rng(0)

    def rows(u, e):
        x = np.exp(u / 4)
        return pd.DataFrame(
            {"x": x, "y": x**power * np.exp(noise * e) if logged else 3 * x + noise * e / 4}
        )

    model = asp.fit(rows(*rng.normal(size=(2, 1500))), links={"y": "x"})
    u, e = stats.t(5).rvs((2, 200_000), random_state=rng).clip(-40, 40)
    wide = rows(u, e)
    jacobian = wide.x / 4 * noise * (wide.y if logged else 1 / 4)
    mass = model.pdf(wide) * jacobian / stats.t(5).pdf(u) / stats.t(5).pdf(e)
    assert mass.mean() == pytest.approx(1, abs=0.005)


def test_incomplete_rows_are_fitted_scored_and_filled():
    table = people(4000)
    holed = table.mask(np.random.default_rng(0).random(table.shape) < 0.15)
    model = asp.fit(holed)
    assert model.links.column.tolist() == ["bmi"]
    fresh = people(seed=1)
    assert model.logpdf(fresh).mean() > asp.fit(table).logpdf(fresh).mean() - 0.05
    assert np.isfinite(model.logpdf(holed[:500])).all()
    for how in ("draw", "best"):
        assert (bmi_error(model.impute(holed[:500], 0, how=how)) < 0.5).mean() > 0.97
    np.testing.assert_allclose(model.sample(9000, seed=0, gaps=True).isna().mean(), 0.15, atol=0.03)


def test_saving_pickling_and_dask(tmp_path):
    table = people().assign(male=lambda t: t.sex == "m", cm=lambda t: 10 * t.height)
    model = asp.fit(table)
    assert len(model.links) == 3
    model.save(tmp_path / "model.nc")
    for other in (asp.load(tmp_path / "model.nc"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.logpdf(table), model.logpdf(table))
        pd.testing.assert_frame_equal(other.links, model.links)
    chunked = asp.fit(dd.from_pandas(table, npartitions=3))
    np.testing.assert_allclose(chunked.logpdf(table), model.logpdf(table), atol=1e-6)
    assert model.loglik == pytest.approx(model.logpdf(table).sum(), abs=1)


def test_links_explain_themselves(tmp_path):
    model = asp.fit(people())
    (formula,) = model.links.formula
    model.report(tmp_path / "page.html")
    assert formula in (tmp_path / "page.html").read_text("utf-8")
    assert formula in repr(model)
    assert model.summary().loc["link(bmi)", "kind"] == formula
    assert set(model.graph().query("link == @formula").source) == {"height", "weight"}
    assert model.component("bmi").dims == ("bmi_residual",)
    assert (model.check(people(seed=1)).nats < 0.05).all()


@pytest.mark.parametrize("key", [[1990, 1991, 1992, 1993], [*"pqrs"]])
def test_a_constant_may_depend_on_a_key(key, tmp_path):
    rng = np.random.default_rng(0)
    k, rates = rng.integers(4, size=2000), np.array([1.37, 0.81, 1.0, 2.9])
    table = pd.DataFrame({"key": np.array(key)[k], "price": rng.lognormal(3, 0.5, 2000)})
    table = table.assign(real=table.price * rates[k], log=lambda t: np.log(t.real))
    asp.fit(table).save(tmp_path / "model.nc")
    model = asp.load(tmp_path / "model.nc")
    assert model.links.formula.tolist() == ["real = price · lookup(key)", "log = log(real)"]
    drawn = model.sample(2000, seed=0)
    np.testing.assert_allclose(
        drawn.real / drawn.price, drawn.key.map(dict(zip(key, rates, strict=True)))
    )
    real = np.array([15.0, 25.0, 60.0])
    truth = stats.lognorm(0.5, scale=np.exp(3) * rates[:, None]).pdf(real).mean(axis=0)
    np.testing.assert_allclose(model.marginal("real").pdf(real), truth, rtol=0.1)
    filled = model.impute(table[:20].assign(key=np.nan), how="best")
    assert filled.key.tolist() == pytest.approx(table.key[:20].tolist())


def test_a_table_larger_than_its_sample():
    table = parts(100_000).assign(y=lambda t: t.a + t.b)
    table.loc[99_990:, "y"] += 1
    model = asp.fit(table)
    assert model.links.formula.tolist() == ["y = a + b"]
    assert model.loglik == pytest.approx(model.logpdf(table).sum(), abs=100)


def test_an_exact_link_to_given_columns():
    table = parts().assign(y=lambda t: t.a + t.b)
    model = asp.fit(table, given=["a"])
    drawn = model.condition({"a": 1.0}).sample(4000, seed=0)
    np.testing.assert_allclose(drawn.y, 1 + drawn.b)
    assert drawn.b.mean() == pytest.approx(0.5, abs=0.1)


def test_the_information_that_an_exact_link_shares():
    model = asp.fit(parts(20_000).assign(y=lambda t: t.a + t.b))
    assert model.mutual_information("a", "y") == pytest.approx(np.log(3.25) / 2, abs=0.03)
    assert model.mutual_information(["a", "b"], "y") == np.inf


def test_the_shortfall_says_what_the_budget_left_out():
    """Eight normal columns with all their pairs need a wider clique than a search may have."""
    rng = np.random.default_rng(0)
    signs = np.triu(rng.choice([-1, 1], (8, 8)), 1)
    truth = stats.multivariate_normal(cov=np.linalg.inv(np.eye(8) + 0.17 * (signs + signs.T)))
    model, fresh = asp.fit(truth.rvs(8000, rng), integration="exact"), truth.rvs(20_000, rng)
    lost = np.mean(truth.logpdf(fresh) - model.logpdf(fresh))
    assert lost > 0.05
    assert lost / 3 < model.diagnostics.shortfall < 3 * lost
    assert f"about {model.diagnostics.shortfall:.2g} nats a row" in model.diagnostics.notes[-1]
    assert asp.fit(parts()).diagnostics.shortfall == 0


def test_the_shortfall_counts_many_weak_pairs():
    rng = np.random.default_rng(0)
    truth = stats.multivariate_normal(cov=0.3 + 0.7 * np.eye(20))
    model, fresh = asp.fit(truth.rvs(4000, rng), integration="exact"), truth.rvs(20_000, rng)
    lost = np.mean(truth.logpdf(fresh) - model.logpdf(fresh))
    assert lost / 2 < model.diagnostics.shortfall < 2 * lost


def test_stated_terms_do_not_evict_a_strong_one_unannounced(caplog):
    z = np.random.default_rng(0).normal(size=(3000, 7))
    z[:, 6] = z[:, 0] + 0.3 * z[:, 6]
    weak = "(x1 + x2 + x3 + x4 + x5)**2 + x0*(x1 + x2 + x3) + x6*(x3 + x4 + x5)"
    model = asp.fit(z, asp.Search(include=weak), integration="exact")
    assert ("x0", "x6") not in model.terms
    assert "led by phi(x0,x6)" in caplog.text
    assert model.diagnostics.shortfall == pytest.approx(np.log(1 + 1 / 0.09) / 2, rel=0.3)


@pytest.mark.parametrize("noise", [0, 0.002, 0.05])
def test_an_empty_given_parent_is_integrated_out(noise):
    a, b, z = np.random.default_rng(0).normal(size=(3, 8000))
    model = asp.fit({"a": a, "b": b, "y": a + b + noise * z}, given=["a", "b"])
    rows = pd.DataFrame({"a": np.nan, "b": [0.3, -1, np.nan], "y": [0, 0.5, 1]})
    truth = stats.norm([0.3, -1, 0], [1, 1, np.sqrt(2)]).logpdf(rows.y)
    np.testing.assert_allclose(model.logpdf(rows), truth, atol=0.06)
    np.testing.assert_allclose(model.logpdf(rows[1:]), model.logpdf(rows)[1:], atol=0.03)
    filled = model.impute(rows, 0)
    np.testing.assert_allclose(filled.a + filled.b, rows.y, atol=5 * noise + 1e-9)


def test_an_empty_given_key_keeps_its_probability():
    rng = np.random.default_rng(0)
    k = rng.integers(6, size=1500)
    table = pd.DataFrame({"code": np.array([*"abcdef"])[k], "name": np.array([*"uvwxyz"])[k]})
    model = asp.fit(table.assign(x=rng.normal(size=1500)), given=["code", "x"])
    p = model.pdf(pd.DataFrame({"code": None, "x": 0.0, "name": [*"uvwxyz"]}))
    np.testing.assert_allclose(p, np.bincount(k) / 1500, atol=0.01)


def test_either_part_of_a_sum_may_be_at_its_atom():
    rng = np.random.default_rng(0)
    a, b = rng.lognormal(0, 0.5, (2, 4000)) * (rng.random((2, 4000)) > 0.4)
    model = asp.fit({"a": a, "b": b, "c": a + b})
    assert model.links.formula.tolist() == ["c = a + b"]
    c, total = np.linspace(0.01, 12, 300), model.marginal("c")
    assert total.pdf([0])[0] + np.trapezoid(total.pdf(c), c) == pytest.approx(1, abs=0.02)
    zeros = (model.condition({"c": 1.0}).sample(2000, seed=0) == 0).mean()
    assert zeros.tolist() == pytest.approx([0.46, 0.46], abs=0.06)


def test_a_linked_column_keeps_its_bounds():
    p, q = np.random.default_rng(0).random((2, 4000))
    table = pd.DataFrame({"p": p, "q": q, "s": p + q}).query("s < 1.2")
    model = asp.fit(table, columns={"s": asp.Continuous(0, 1.2)}, links={"s": ["p", "q"]})
    assert model.logpdf({"p": [0.7], "q": [0.7], "s": [1.4]}) == -np.inf
    assert model.marginal("s").ppf([0.9999]) <= 1.2 >= model.sample(5000, seed=0).s.max()


def test_a_new_town_is_like_those_of_its_region():
    rng = np.random.default_rng(0)
    town = np.r_[rng.integers(50, size=2000), 50:55]
    table = pd.DataFrame({"town": [f"t{k}" for k in town], "region": [f"r{k % 5}" for k in town]})
    model = asp.fit(table.assign(x=town % 5 + rng.normal(size=len(town))))
    assert model.links.formula.tolist() == ["region = lookup(town)"]
    rows = pd.DataFrame({"town": "new", "region": [f"r{k}" for k in range(5)], "x": np.nan})
    filled = model.impute(rows, how="best")
    assert (filled.town == "new").all()
    np.testing.assert_allclose(filled.x, range(5), atol=0.4)
    assert model.pdf(rows).sum() == pytest.approx(model.marginal("town").pdf(["new"])[0], rel=0.03)


def test_a_dummy_stands_for_its_set():
    rng = np.random.default_rng(0)
    label = rng.integers(4, size=1500)
    table = pd.get_dummies(label, prefix="kind").assign(x=label + 2 * rng.normal(size=1500))
    model = asp.fit(table)
    assert model.component("kind_0", "x").dims == ("kind", "x")
    assert model.project(model.terms)[1] == pytest.approx(0, abs=0.01)
    best = model.impute(table[:9][["x"]].reindex(columns=table.columns), how="best")
    assert (best.filter(like="kind").sum(axis=1) == 1).all()


def test_a_censored_cell_beside_a_stranded_one():
    table = parts().assign(y=lambda t: t.a + t.b, seen=True)
    model = asp.fit(table, censored={"c": asp.Censored(observed="seen")})
    row = table[:1].assign(a=np.nan)
    lost = model.logpdf(row.assign(c=6.0, seen=False)) - model.logpdf(row.assign(c=np.nan))
    assert lost == pytest.approx(np.log(model.marginal("c").sf([6.0])), abs=0.05)


def test_chains_of_laws_and_signed_products():
    table = parts().assign(y=lambda t: t.a * t.b)
    assert asp.fit(table).links.formula.tolist() == ["y = a · b"]
    table = np.exp(parts() / 3).assign(total=lambda t: t.a + t.b, density=lambda t: t.total / t.c)
    table["share"] = 100 * table.a / table.total
    drawn = asp.fit(table).sample(1000, seed=0)
    np.testing.assert_allclose(drawn.density, (drawn.a + drawn.b) / drawn.c)
    np.testing.assert_allclose(drawn.share, 100 * drawn.a / (drawn.a + drawn.b))


def test_a_logarithm_is_no_lookup_and_survives_an_export():
    income = np.random.default_rng(0).choice([4.5, 7.5, 12.5, 17.5, 22.5, 37.5, 65], 1000)
    model = asp.fit({"log": np.log(income), "income": income, "c": parts(1000).c})
    assert model.links.formula.tolist() == ["log = log(income)"]
    table = np.exp(parts()).assign(log=lambda t: np.log(t.a))[["a", "log"]].query("a > 0.5")
    assert np.mean(asp.fit(table).tail_probability(table.round(4)) < 1e-6) < 0.01


def test_a_total_that_is_mostly_its_one_part():
    rng = np.random.default_rng(0)
    own = rng.lognormal(11, 0.6, 2000).round(-2)
    table = pd.DataFrame({"own": own, "total": own * np.where(rng.random(2000) < 0.85, 1, 1.5)})
    table["total"] += (table.total != own) * rng.uniform(0, 9000, 2000).round()
    model = asp.fit(table)
    drawn = model.sample(4000, seed=0)
    assert (drawn.total == drawn.own).mean() == pytest.approx(0.85, abs=0.03)
    assert np.mean(model.tail_probability(table) < 0.2) == pytest.approx(0.2, abs=0.05)


def test_links_can_be_stated_or_switched_off():
    table = parts().assign(y=lambda t: t.a + t.b)
    with pytest.raises(asp.DataError, match="exact linear function"):
        asp.fit(table, links=False)
    with pytest.raises(asp.DataError, match="exact linear function"):
        asp.fit(table, terms=2)
    assert asp.fit(table, links={"b": ["a", "y"]}).links.formula.tolist() == ["b = y − a"]
    with pytest.raises(asp.DataError, match="circle"):
        asp.fit(table, links={"a": "b", "b": "a"})
    with pytest.raises(asp.DataError, match="'c' has no link"):
        asp.fit(table, links={"c": "a"})


def test_two_columns_that_mostly_equal_a_linked_one_both_follow_it(rng):
    first = rng.lognormal(3, 1, 3000)
    second = first + rng.lognormal(3, 1, 3000) * (rng.random(3000) < 0.15)
    third = second + rng.lognormal(3, 1, 3000) * (rng.random(3000) < 0.2)
    fourth = second + rng.lognormal(3, 1, 3000) * (rng.random(3000) < 0.4)
    table = pd.DataFrame({"first": first, "second": second, "third": third, "fourth": fourth})
    model = asp.fit(table)
    drawn = model.sample(5000, seed=0)
    assert len(model.links) == 3
    for name, share in {"first": 0.85, "third": 0.8, "fourth": 0.6}.items():
        assert np.isclose(drawn[name], drawn.second).mean() == pytest.approx(share, abs=0.06)


def test_a_stray_value_does_not_carry_off_the_predictions(rng):
    a, b = rng.lognormal(1, 0.3, (2, 3000))
    product = a * b * rng.lognormal(0, 0.005, 3000)
    table = pd.DataFrame({"a": a, "b": b, "product": product})
    table.loc[np.argsort(-a)[:3], "product"] *= [8, 6, 0.1]
    model = asp.fit(table)
    name = model.links.column[0]
    largest = table.nlargest(50, "a")[3:]
    assert model.predict(name, largest).to_numpy() == pytest.approx(largest[name], rel=0.02)


def test_a_lone_empty_cell_among_trends_matches_brute_force():
    table = load_breast_cancer(as_frame=True).data.iloc[:, [0, 2, 3, 5, 6, 20, 22, 23]]
    model, name = asp.fit(table), table.columns[0]
    assert any(name in parents for parents in model.links.parents)
    for _, row in table[:4].iterrows():
        grid = np.linspace(0.3, 2, 20_001) * row[name]
        f = np.exp(model.logpdf({**{k: np.full(len(grid), v) for k, v in row.items()}, name: grid}))
        lacking = row.to_frame().T.assign(**{name: np.nan})
        assert model.logpdf(lacking)[0] == pytest.approx(np.log(np.trapezoid(f, grid)), abs=0.02)
        reached = np.interp(model.quantile(name, [0.05, 0.95], lacking)[0], grid, f.cumsum())
        assert reached / f.sum() == pytest.approx([0.05, 0.95], abs=0.005)
