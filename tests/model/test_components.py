import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import anovaspline as asp
from anovaspline.terms import label, subsets

STONE = {
    "columns": asp.Continuous(0, 1),
    "basis": asp.BSpline(2),
    "partition": asp.Regular(2),
    "smoothing": 0,
}


def cube(seed, n=1500):
    z = np.random.default_rng(seed).normal(size=(n, 4))
    return pd.DataFrame(stats.norm.cdf((z[:, :3] + 0.5 * z[:, 3:]) / 1.1), columns=list("abc"))


@settings(max_examples=4)
@given(st.integers(0, 100), st.sampled_from(["a*b + c", "(a + b + c)**2", "a*b*c"]))
def test_moments_match_and_components_are_orthogonal(seed, terms):
    table = cube(seed)
    model = asp.fit(table, terms, **STONE)
    parts = model.contributions(table)
    assert parts.sum("term").values == pytest.approx(model.logpdf(table))
    for s in model.terms:
        B = model.design(table, s).reshape((len(table), -1)).todense()
        # B-splines sum to 1, so summing a block of E[BBᵀ] over one side gives E[B].
        assert model.hessian(s).todense().reshape(B.shape[1], -1).sum(axis=1) == pytest.approx(
            B.mean(axis=0), abs=1e-5
        )
        φ = parts.sel(term=label(s)).values
        assert φ.mean() == pytest.approx(0, abs=1e-8)
        for r in subsets(s)[:-1]:
            assert φ @ model.design(table, r).reshape((len(table), -1)).todense() / len(
                table
            ) == pytest.approx(0, abs=1e-8)


def test_designs_and_coefficients_rebuild_the_density():
    table = cube(0)
    model = asp.fit(table, "a*b + b*c", **STONE)
    total = sum(
        np.tensordot(model.design(table, s).todense(), model.coefficients(s), len(s))
        for s in model.terms
    )
    assert np.ptp(total - model.logpdf(table)) < 1e-10
    assert model.design(table, "a*b").nnz == 9 * len(table)
    assert model.hessian(("a", "b"), "c").shape == (4, 4, 4)
    assert np.array_equal(model.coefficients(("b", "a")), model.coefficients("a*b").T)


@pytest.mark.parametrize("measure", ["empirical", "fitted"])
def test_components_sum_to_the_log_density_on_their_grid(mixed, measure):
    _, model = mixed
    total = (
        model.components(grid=3, measure=measure).to_dataarray().sum("variable").to_dataframe("sum")
    )
    rows = total.reset_index()
    rows["7"] = rows["7"].dt.tz_localize("UTC")
    assert model.logpdf(rows) == pytest.approx(total["sum"].to_numpy(), abs=1e-7)


def test_fitted_components_are_orthogonal_under_the_fit():
    model = asp.fit(cube(0), "a*b", **STONE)
    x = (np.arange(500) + 0.5) / 500
    parts = model.components({"a": x, "b": x}, "fitted")
    f = np.exp(parts.to_dataarray().sum("variable"))
    assert float(f.mean()) == pytest.approx(1, abs=1e-4)
    for g in (1, parts["a"] ** 2, parts["b"]):
        assert float((f * g * parts["phi(a,b)"]).mean()) == pytest.approx(0, abs=1e-4)
    assert float((f * parts["phi(a)"]).mean()) == pytest.approx(0, abs=1e-4)


def test_a_missing_cell_silences_its_terms(gaussian):
    _, model = gaussian
    rows = [[0.5, 0.2, np.nan], [0.5, 0.2, 0.1]]
    parts = model.contributions(rows)
    assert parts.sum("term").values == pytest.approx(model.logpdf(rows))
    assert not parts.sel(term=["phi(z)", "phi(y,z)"])[0].any()
    assert parts.sel(term="missing")[1] == 0
    assert "missing" not in model.contributions(rows[1:]).term


def test_support_follows_the_data(gaussian):
    support = gaussian[1].component("x", "y", grid={"x": [-2, 2, 30], "y": [-2, 2]}).phi_support
    assert support.values.tolist() == [[True, False], [False, True], [False, False]]


def test_importance_and_projection_match_gaussian_information(gaussian):
    table, model = gaussian
    information = -np.log(1 - table["y"].corr(table["z"]) ** 2) / 2
    smaller, divergence = model.project("x*y")
    assert smaller.terms == asp.Terms("x*y + z")
    assert divergence == pytest.approx(information, abs=0.005)
    assert divergence == pytest.approx(asp.kl_divergence(model, smaller), abs=0.005)
    graph = model.graph()
    assert graph[["source", "target"]].to_numpy().tolist() == [["x", "y"], ["y", "z"]]
    assert graph["importance"][1] == pytest.approx(divergence, abs=1e-3)
    quick = model.summary(importance=False)
    assert quick["importance"].isna().all()
    assert quick["std"].equals(model.summary()["std"])
    assert smaller.summary().index.tolist() == ["phi(x)", "phi(y)", "phi(z)", "phi(x,y)"]


def test_bands_cover_the_population_components():
    ρ, covered = 0.5, {"a": [], "ab": []}
    for seed in range(30):
        rows = np.random.default_rng(seed).multivariate_normal([0, 0], [[1, ρ], [ρ, 1]], 1000)
        model = asp.fit(pd.DataFrame(rows, columns=["a", "b"]), 2)
        main, pair = model.component("a"), model.component("a", "b", grid=21)
        a, b, k = pair["a"], pair["b"], ρ / (1 + ρ**2)
        # ab − k(a² + b²) has a constant mean given either column.
        truths = {
            "a": (main, (2 * ρ * k - 1) / (2 * (1 - ρ**2)) * (main["a"] ** 2 - 1)),
            "ab": (pair, ρ / (1 - ρ**2) * (a * b - ρ - k * (a**2 + b**2 - 2))),
        }
        for name, (φ, truth) in truths.items():
            covered[name].append(
                float((abs(φ - truth) < 1.96 * φ.phi_stderr).where(φ.phi_support).mean())
            )
    for shares in covered.values():
        assert 0.9 <= np.mean(shares) <= 0.98


def test_tests_hold_their_level_and_have_power():
    null, independence = [], []
    for seed in range(40):
        z, e, f = np.random.default_rng(seed).normal(size=(3, 400))
        table = {"z": z, "a": z + e, "b": np.abs(z) + f}
        null.append(asp.fit(table, 2).summary().loc["phi(a,b)", "pvalue"])
        independence.append(asp.independence_test(table, "a", "b", given=["z"]).pvalue)
    for pvalues in (null, independence):
        assert stats.binomtest(sum(p < 0.1 for p in pvalues), 40, 0.1, "greater").pvalue > 0.05
        assert min(pvalues) < 0.3
    table["b"] = table["b"] + 0.6 * e**2
    assert asp.fit(table, 2).summary().loc["phi(a,b)", "pvalue"] < 1e-4
    assert asp.independence_test(table, "a", "b", given=["z"]).pvalue < 1e-3
