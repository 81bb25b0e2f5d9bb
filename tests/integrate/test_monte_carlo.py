"""The compiled conditionals, annealing and the confirmation of C, against exact integration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from truth import KINDS, column_of

import anovaspline as asp
from anovaspline.data.sample import Sample
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import Field
from anovaspline.integrate.monte_carlo.annealing import Annealer, Effort, pool
from anovaspline.integrate.monte_carlo.confirm import confirm
from anovaspline.integrate.monte_carlo.gibbs import Gibbs
from anovaspline.integrate.monte_carlo.integrator import MonteCarlo
from anovaspline.likelihood.pseudo import PseudoLikelihood


@pytest.fixture(scope="module")
def small():
    """A field with every kind of term up to four columns, a θ, and the probability of each cell."""
    rng = np.random.default_rng(0)
    kinds = ["normal", "zeros", "label", "flag"]
    table = pd.DataFrame({kind: column_of(kind, rng.normal(size=300)) for kind in kinds})
    estimate = asp.fit(table, 1).record.estimate
    ranks = {(0,): (4,), (1,): (3,), (2,): (4,), (3,): (1,), (0, 1): (3, 2), (0, 2): (1, 3)}
    ranks |= {(1, 3): (3, 1), (0, 1, 2): (2, 1, 2), (0, 1, 2, 3): (1, 2, 1, 1)}
    field = Field(space := estimate.space.with_ranks(ranks), estimate.sizes)
    θ = rng.normal(size=space.dimension)
    nodes = np.indices([len(rule) for rule in field.rules.values()])
    features = field.at_nodes(dict(enumerate(nodes.reshape(4, -1))) | {-1: np.zeros(1, int)})
    B = np.hstack([space.at_rows(s, features) for s in space.ranks])
    bases = sum(np.log(rule.masses)[k] for rule, k in zip(field.rules.values(), nodes, strict=True))
    return field, θ, B, bases


def test_sweeps_keep_the_moments_of_brute_force(small, rng):
    field, θ, B, bases = small
    logs = B @ θ + bases.ravel()
    p = np.exp(logs - logsumexp(logs))
    moments = MonteCarlo(Annealer(Gibbs(field), 0 * θ), 1 << 15, rng).moments(θ)
    assert moments.log_normalizer == pytest.approx(logsumexp(logs), abs=0.01)
    spread = np.sqrt(p @ (B - p @ B) ** 2)
    assert np.abs((moments.mean - p @ B) / spread).max() < 0.03


def test_the_pseudo_likelihood_and_its_derivatives_are_those_of_brute_force(small, rng):
    field, θ, B, bases = small
    values = [rule.values for rule in field.rules.values()]
    # The rows lie at inner nodes, where a node's value has the node's own features.
    nodes = np.array(
        [rng.integers(2, 8, 200) if len(v) > 8 else rng.integers(len(v), size=200) for v in values]
    )
    weights = rng.uniform(0.5, 2, 200)
    y = np.array([v[k] for v, k in zip(values, nodes, strict=True)])
    pseudo = PseudoLikelihood(Gibbs(field).stars, Sample(y, weights, weights, weights))

    def brute(θ, j):
        g = (B @ θ).reshape(bases.shape)
        own = np.log(field.rules[j].masses).reshape([-1 if k == j else 1 for k in range(4)])
        return weights @ (g - logsumexp(g + own, axis=j, keepdims=True))[tuple(nodes)]

    value, gradient = pseudo.at(θ)
    assert value == pytest.approx(sum(brute(θ, j) for j in range(4)), rel=1e-4)
    v, h = rng.normal(size=len(θ)), 1e-3
    slope = sum(brute(θ + h * v, j) - brute(θ - h * v, j) for j in range(4)) / (2 * h)
    assert gradient @ v == pytest.approx(slope, rel=1e-3)
    for j, regression in enumerate(pseudo.regressions(θ, 1024)):
        curvature = (2 * brute(θ, j) - brute(θ + h * v, j) - brute(θ - h * v, j)) / h**2
        own = v[regression.entries]
        assert own @ regression.information @ own == pytest.approx(curvature, rel=1e-3)


@pytest.fixture(scope="module", params=["clusters", "ridges"])
def rows(request):
    rng = np.random.default_rng(0)
    a, e = rng.normal(size=6000), rng.normal(size=(6000, 4))
    if request.param == "ridges":
        return np.c_[a, a + 0.1 * e[:, 0], (a**2 + e[:, 1]) / 2]
    centres = np.array([[0, 0, 0, 0], [6, 6, 0, 6], [0, 6, 6, 3]])
    return centres[rng.choice(3, 6000, p=[0.6, 0.3, 0.1])] + e


def exact_normalizer(model):
    estimate = model.record.estimate
    field = Field(estimate.space, estimate.sizes).finer(1.5)
    return Exact(field, np.inf).log_normalizers(estimate.θ)[0]


def test_a_forced_fit_agrees_with_the_exact_one(rows):
    train, test = rows[:2000], rows[2000:]
    exact, forced = (asp.fit(train, 2, integration=how) for how in ("exact", "monte-carlo"))
    assert forced.diagnostics.method == "monte-carlo"
    miss = forced.record.log_normalizer - exact_normalizer(forced)
    assert abs(miss) < 3 * forced.diagnostics.normalizer_error < 0.06
    assert np.mean(exact.logpdf(test) - forced.logpdf(test)) < 0.05


def test_stated_errors_hold_from_the_independence_model(rows):
    estimate, misses = asp.fit(rows[:500], 2).record.estimate, 0
    field = Field(estimate.space, estimate.sizes)
    truth, annealer = (
        Exact(field).log_normalizers(estimate.θ)[0],
        Annealer(Gibbs(field), 0 * estimate.θ),
    )
    for rng in map(np.random.default_rng, range(20)):
        start = annealer.start(np.zeros(16 * 128, int), rng)
        C, error = pool(annealer.run(estimate.θ, start, Effort(128), rng)[0])
        misses += abs(C - truth) > 3 * error
    assert misses <= 1


@pytest.mark.parametrize(("copies", "odds"), [(1, 9), (4, 0.04)])
def test_modes_that_no_run_reaches_are_counted_in_the_error(rng, copies, odds):
    """In each set of eight rare flags, a term gives all of them at once these odds."""
    estimate = asp.fit(rng.random((4000, 8 * copies)) < 0.01, 1).record.estimate
    sets = [tuple(range(8 * k, 8 * k + 8)) for k in range(copies)]
    field = Field(estimate.space.with_ranks(dict.fromkeys(sets, (1,) * 8)), estimate.sizes)
    heights = np.array([rule.features[1][rule.masses.argmin(), 0] for rule in field.rules.values()])
    rarities = np.log([rule.masses.min() for rule in field.rules.values()])
    θ = np.array([(np.log(odds) - rarities[[*s]].sum()) / heights[[*s]].prod() for s in sets])
    found = confirm(MonteCarlo(Annealer(Gibbs(field), 0 * θ), 1024, rng), θ)
    missed = Exact(field).log_normalizers(θ)[0] - found.value
    assert missed == pytest.approx(copies * np.log1p(odds), rel=0.05)
    assert found.error == pytest.approx(missed, rel=0.3)


@given(
    st.lists(st.sampled_from(sorted(KINDS.keys() - {"hour"})), min_size=2, max_size=3),
    st.integers(0, 99),
)
def test_any_kinds_of_column_are_normalised_within_the_stated_error(kinds, seed):
    rng = np.random.default_rng(seed)
    z = 0.7 * rng.normal(size=(len(kinds), 200)) + 0.7 * rng.normal(size=200)
    table = pd.DataFrame({f"c{j}": column_of(kind, z[j]) for j, kind in enumerate(kinds)})
    model = asp.fit(table, 2, integration="monte-carlo", seed=seed)
    miss = model.record.log_normalizer - exact_normalizer(model)
    assert abs(miss) < 4 * model.diagnostics.normalizer_error + 1e-4


def test_a_seed_repeats_exactly(rng):
    rows = rng.normal(size=(300, 3)) + rng.normal(size=(300, 1))
    first, again, other = (
        asp.fit(rows, 2, integration="monte-carlo", seed=seed).loglik for seed in (0, 0, 1)
    )
    assert first == again != other
