import numpy as np
import pytest
from scipy import stats
from truth import mass_by_importance

import anovaspline as asp
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import Field
from anovaspline.integrate.monte_carlo.gibbs import Gibbs, Path, pool

COVARIANCE = 0.5 + 0.5 * np.eye(7)


def exact_normalizer(model):
    estimate = model.record.estimate
    sizes = {j: int(1.5 * size) for j, size in estimate.sizes.items()}
    return Exact(Field(estimate.space, sizes), np.inf).log_normalizers(estimate.θ)[0]


@pytest.fixture(scope="module")
def clusters():
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0, 0, 0], [6, 6, 0, 6], [0, 6, 6, 3]])
    return centres[rng.choice(3, 4000, p=[0.6, 0.3, 0.1])] + rng.normal(size=(4000, 4))


@pytest.fixture(scope="module")
def dense():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(7), COVARIANCE, 4000)
    return rows, asp.fit(rows, 2)


def test_agrees_with_the_exact_fit_on_separated_clusters(clusters):
    exact, forced = (
        asp.fit(clusters[:2000], 2, integration=how) for how in ("exact", "monte-carlo")
    )
    assert forced.diagnostics.method == "monte-carlo"
    error = forced.record.log_normalizer - exact_normalizer(forced)
    assert abs(error) < 3 * forced.diagnostics.normalizer_error
    assert forced.logpdf(clusters[2000:]).mean() == pytest.approx(
        exact.logpdf(clusters[2000:]).mean(), abs=0.02
    )


def test_stated_errors_hold_from_the_independence_model(clusters):
    model = asp.fit(clusters[:500], 2)
    estimate, misses = model.record.estimate, 0
    field = Field(estimate.space, estimate.sizes)
    truth = Exact(field).log_normalizers(estimate.θ)[0]
    for seed in range(20):
        runs = Gibbs(field).anneal(
            Path(0 * estimate.θ, estimate.θ), np.zeros(16, int), 128, np.random.default_rng(seed)
        )
        C, error = pool(next(runs)[0])
        misses += abs(C - truth) > 3 * error
    assert misses <= 1


def test_a_dense_graph_is_normalised_and_accurate(dense, rng):
    rows, model = dense
    assert model.diagnostics.method == "monte-carlo"
    assert model.diagnostics.normalizer_error <= 0.05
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


def test_a_seed_repeats_exactly(rng):
    rows = rng.multivariate_normal(np.zeros(3), COVARIANCE[:3, :3], 300)
    first, again, other = (
        asp.fit(rows, 2, integration="monte-carlo", seed=seed).loglik for seed in (0, 0, 1)
    )
    assert first == again != other
