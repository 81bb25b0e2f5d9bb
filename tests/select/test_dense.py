"""Dense dependence: when a search goes dense, what it keeps, and what the model can then do."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp
from truth import markov_chain, mass_by_importance

import anovaspline as asp

COVARIANCE = 0.5 + 0.5 * np.eye(7)


@pytest.fixture(scope="module")
def dense():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(7), COVARIANCE, 4000)
    return rows, asp.fit(rows, 2)


def test_a_dense_graph_is_normalised_and_accurate(dense, rng):
    rows, model = dense
    assert model.diagnostics.method == "monte-carlo"
    mass, error = mass_by_importance(model, rows)
    assert mass == pytest.approx(1, abs=4 * np.hypot(error, model.diagnostics.normalizer_error))
    fresh = rng.multivariate_normal(np.zeros(7), COVARIANCE, 20_000)
    assert (
        np.mean(stats.multivariate_normal(cov=COVARIANCE).logpdf(fresh) - model.logpdf(fresh))
        < 0.05
    )


def test_a_dense_model_is_a_full_distribution(dense, tmp_path):
    rows, model = dense
    assert np.cov(model.sample(20_000, seed=0).T) == pytest.approx(np.cov(rows.T), abs=0.06)
    assert model.cov().to_numpy() == pytest.approx(np.cov(rows.T), abs=0.06)
    x = np.linspace(-2, 2, 5)
    # The model's own marginal, by importance sampling over the other six columns.
    others = stats.multivariate_t(shape=COVARIANCE[1:, 1:] - 0.25, df=10, seed=0)
    rest = others.rvs(40_000)
    joint = [model.pdf(np.c_[np.full(len(rest), value), rest + value / 2]) for value in x]
    expected = np.log(np.mean(joint / others.pdf(rest), axis=1))
    assert model.marginal("x0").logpdf(x) == pytest.approx(expected, abs=0.06)
    assert model.marginal("x0").cdf(x) == pytest.approx(stats.norm.cdf(x), abs=0.02)
    assert model.condition({"x0": 1.0}).mean().to_numpy() == pytest.approx(0.5, abs=0.1)
    assert model.mutual_information("x0", "x1") == pytest.approx(-np.log(0.75) / 2, abs=0.03)
    assert model.entropy() == pytest.approx(
        stats.multivariate_normal(cov=COVARIANCE).entropy(), abs=0.12
    )
    partial = -np.log(1 - 1 / 49) / 2
    assert model.graph()["importance"].mean() == pytest.approx(partial, rel=0.3)
    assert model.project(1)[1] == pytest.approx(-np.linalg.slogdet(COVARIANCE)[1] / 2, abs=0.12)
    assert (model.component("x0", "x1").phi_stderr > 0).all()
    assert len(model.plot.components([("x0", "x1")]).axes) == 2
    model.save(tmp_path / "dense.nc")
    assert asp.load(tmp_path / "dense.nc").sample(5, seed=1).equals(model.sample(5, seed=1))


@pytest.fixture(scope="module")
def block():
    """Twelve normal columns that all depend on each other, and three that depend on nothing."""
    rng, covariance = np.random.default_rng(0), np.eye(15)
    root = rng.normal(size=(12, 18))
    covariance[:12, :12] = root @ root.T / 18
    truth = stats.multivariate_normal(cov=covariance)
    rows = truth.rvs(3000, random_state=rng)
    return truth, rows, asp.fit(rows)


def test_the_search_goes_dense_and_keeps_only_terms_that_pay(block):
    truth, _, model = block
    assert (model.diagnostics.method, model.diagnostics.shortfall) == ("monte-carlo", 0)
    fresh = truth.rvs(20_000, random_state=1)
    assert np.mean(truth.logpdf(fresh) - model.logpdf(fresh)) < 0.08
    pairs = model.graph()
    assert len(pairs) > 50
    # Of the 39 pairs with an independent column, the false discovery rate of 3% allows two.
    assert pairs.target.isin(["x12", "x13", "x14"]).sum() <= 2


def test_the_search_stays_exact_when_told_to(block):
    diagnostics = asp.fit(block[1][:1000], integration="exact").diagnostics
    assert diagnostics.method == "exact"
    assert diagnostics.shortfall > 0.15


def test_a_dense_model_projects_on_a_dense_graph(block):
    truth, _, model = block
    a, b, _ = model.graph().sort_values("importance").iloc[-1, :3]
    projected, divergence = model.project([s for s in model.terms if not {a, b} <= set(s)])
    assert projected.diagnostics.method == "monte-carlo"
    K, (j, k) = np.linalg.inv(truth.cov), (int(a[1:]), int(b[1:]))
    assert divergence == pytest.approx(-np.log1p(-(K[j, k] ** 2) / K[j, j] / K[k, k]) / 2, abs=0.08)


def test_empty_cells_do_not_weaken_a_dense_fit(block, rng):
    truth, rows, _ = block
    model = asp.fit(np.where(rng.random((2000, 12)) < 0.1, np.nan, rows[:2000, :12]), 2)
    assert model.diagnostics.method == "monte-carlo"
    truth = stats.multivariate_normal(cov=truth.cov[:12, :12])
    fresh = truth.rvs(20_000, random_state=1)
    assert np.mean(truth.logpdf(fresh) - model.logpdf(fresh)) < 0.12


def test_a_sparse_truth_stays_exact_and_sparse(rng):
    model = asp.fit(markov_chain(rng, 2000, 20)[0])
    assert model.diagnostics.method == "exact"
    assert len(model.graph()) in (19, 20)


def test_many_flags_are_fitted_as_by_enumeration(rng):
    """The truth is an Ising model of 14 flags, whose 16,384 cells are summed by brute force."""
    cells = np.array([*product([False, True], repeat=14)])
    J = np.triu(rng.normal(0, 0.6, (14, 14)))
    logs = np.einsum("ia,ab,ib->i", cells - 0.5, J, cells - 0.5)
    p = np.exp(logs - logsumexp(logs))
    model = asp.fit(cells[rng.choice(len(p), 5000, p=p)], 2, integration="monte-carlo")
    fitted = model.logpdf(cells)
    assert abs(logsumexp(fitted)) < 3 * model.diagnostics.normalizer_error
    # Maximum likelihood loses about half a nat over all the rows for each of 105 coefficients.
    assert p @ (np.log(p) - fitted) < 2 * 105 / (2 * 5000)
    draws = model.sample(20_000, seed=0).to_numpy(float)
    expected = (cells.T * np.exp(fitted - logsumexp(fitted))) @ cells
    assert draws.T @ draws / len(draws) == pytest.approx(expected, abs=0.02)


def test_all_pairs_of_many_levels_get_fewer_coefficients_and_no_refusal(rng):
    z = rng.normal(size=(600, 1)) + rng.normal(size=(600, 24))
    table = pd.DataFrame(np.digitize(z, np.linspace(-2.5, 2.5, 29))).astype(str).add_prefix("c")
    model = asp.fit("level " + table, 2)
    assert len(model.graph()) == len([*combinations(table, 2)])
    assert model.record.estimate.space.dimension <= 6000
    assert np.isfinite(model.logpdf("level " + table)).all()


def test_stated_spaces_are_not_cut(rng):
    rows = rng.random((3000, 4))
    bounds = asp.Continuous(0, 1)
    model = asp.fit(
        rows, 2, columns=bounds, partition=asp.Regular(2), smoothing=0, integration="monte-carlo"
    )
    assert model.dimension == 4 * 4 + 6 * 4**2
    labels = pd.DataFrame(rng.integers(10, size=(20_000, 3))).astype(str)
    assert asp.fit("a" + labels, 2, smoothing=0, integration="monte-carlo").dimension == 27 + 243


def test_a_table_of_constants_needs_no_monte_carlo():
    assert asp.fit(np.ones((50, 2)), integration="monte-carlo").loglik == 0


@pytest.mark.parametrize("n", [10**4, 10**7])
def test_tests_hold_their_level_however_many_rows_there_are(n):
    """The truth is a chain of eight flags, so 21 of the 28 pairs are null. Cells have counts."""
    cells = np.array([*product([False, True], repeat=8)])
    p, pvalues = np.exp((cells[:, 1:] == cells[:, :-1]).sum(axis=1)), []
    for seed in range(4):
        counts = np.random.default_rng(seed).multinomial(n, p / p.sum())
        model = asp.fit(cells, 2, counts=counts, integration="monte-carlo", seed=seed)
        pairs = zip(combinations(range(8), 2), model.summary().pvalue[8:], strict=True)
        pvalues += [value for (a, b), value in pairs if b > a + 1]
    assert np.sum(np.less(pvalues, 0.01)) <= 3


def test_too_many_coefficients_are_refused_with_the_limit(rng):
    with pytest.raises(asp.TooLargeError, match=r"60 columns.*limit is about 645.*terms='auto'"):
        asp.fit(
            rng.random((100, 60)) < 0.5, [*combinations([f"x{j}" for j in range(60)], 3)][:17_000]
        )
