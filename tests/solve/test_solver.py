"""Newton's method by itself, the penalised fit against another optimiser, and their failures."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import anovaspline as asp
from anovaspline import newton
from anovaspline.anova import importance
from anovaspline.estimators import automatic
from anovaspline.estimators.request import make_request
from anovaspline.solve import exact
from anovaspline.solve.maximise import maximise
from anovaspline.solve.objective import penalised
from anovaspline.solve.problem import TooCostly


@dataclass(frozen=True)
class Poisson(newton.Objective):
    """Σ counts · θ − exp θ, whose maximum is at log counts."""

    counts: np.ndarray
    θ: np.ndarray

    @property
    def value(self):
        return self.counts @ self.θ - np.exp(np.minimum(self.θ, 700)).sum()

    @property
    def gradient(self):
        return self.counts - np.exp(self.θ)

    def direction(self):
        return self.gradient / np.exp(self.θ)

    def at(self, θ):
        return replace(self, θ=θ)


@given(st.lists(st.floats(0.01, 1e6), min_size=1, max_size=5), st.floats(-5, 10))
def test_newton_climbs_to_a_known_maximum(counts, start):
    values = []

    def review(step):
        values.append(step.end.value)
        return step.end if step.slope > 1e-14 else None

    last = newton.maximise(Poisson(np.array(counts), np.full(len(counts), start)), review, 100)
    assert last.end.θ == pytest.approx(np.log(counts), abs=1e-6)
    assert (np.diff(values) >= -1e-9 * np.abs(values[1:])).all()


def test_newton_stays_put_where_no_step_helps():
    class Cliff(Poisson):
        value = property(lambda self: np.nan if self.θ.any() else 0.0)

    last = newton.maximise(Cliff(np.array([5.0]), np.zeros(1)), lambda step: step.end, 100)
    assert (last.length, last.end.θ.tolist()) == (0, [0])


@pytest.fixture(scope="module")
def chain(gaussian):
    """A problem with two cliques, so that it takes conjugate gradients, and its start at 0."""
    options = {"smoothing": 0.01}
    state = automatic.estimate(make_request(gaussian[0][:300], "x*y + y*z", **options)).state
    return state.problem, replace(state.estimate, θ=0 * state.estimate.θ)


def test_the_penalised_maximum_is_the_one_that_scipy_finds(chain):
    problem, start = chain
    ours = maximise(problem, start, 1e-9, tune=False, refining=False)
    objective = penalised(problem, start)
    scale = np.sqrt(objective.inverse_hessian.variances)

    def loss(x):
        at = objective.at(x * scale)
        return -at.value, -at.gradient * scale

    theirs = optimize.minimize(loss, 0 * start.θ, jac=True, method="BFGS")
    assert ours.converged
    assert objective.at(ours.estimate.θ).value == pytest.approx(-theirs.fun, abs=1e-6)


def test_too_large_a_tree_is_a_value_and_too_few_steps_are_not_convergence(chain):
    problem, start = chain
    cramped = replace(problem, cells=10)
    assert isinstance(maximise(cramped, start, 1.0), TooCostly)
    assert not maximise(problem, start, 1e-9, steps=1).converged


def hurried(problem, estimate, tolerance, steps=None, **options):
    return maximise(problem, replace(estimate, θ=0 * estimate.θ), tolerance, 1, **options)


def test_a_fit_that_does_not_converge_is_an_error(gaussian, monkeypatch):
    monkeypatch.setattr(exact, "maximise", hurried)
    with pytest.raises(asp.ConvergenceError, match=r"did not converge.*more smoothing"):
        asp.fit(gaussian[0][:300])


def test_an_unsmoothed_ridge_that_cannot_be_integrated_names_its_column(rng):
    a = rng.normal(size=500)
    table = {"a": a, "b": a + 1e-5 * rng.normal(size=500)}
    with pytest.raises(asp.ConvergenceError, match=r"too sharp along '[ab]'"):
        asp.fit(table, 2, smoothing={("a", "b"): 0}, basis=asp.BSpline(2), partition=asp.Regular(1))


@pytest.mark.parametrize("given", [(), ("x",)])
def test_an_importance_that_did_not_converge_says_so(
    gaussian, monkeypatch, tmp_path, caplog, given
):
    rows = gaussian[0][:500]
    assert not asp.fit(rows, given=given).summary().attrs["notes"]
    monkeypatch.setattr(importance, "maximise", hurried)
    asp.fit(rows, given=given).save(tmp_path / "model.nc")
    model = asp.load(tmp_path / "model.nc")
    assert "phi(x,y), phi(y,z) is only a quadratic approximation" in repr(model.summary())
    assert model.graph().attrs["notes"]
    assert "quadratic approximation" in caplog.text
