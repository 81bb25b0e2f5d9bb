from functools import cache
from itertools import combinations, pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import anovaspline as asp

NODES, WEIGHTS = np.polynomial.legendre.leggauss(400)


def piece_loglik(x, left, right, degree):
    """One piece's share of the log-likelihood, by a general optimiser on plain powers."""
    inside = x[(x > left) & (x <= right)]
    if 2 * len(inside) <= degree:
        return -np.inf
    s, powers = 2 * (inside - left) / (right - left) - 1, np.arange(1, degree + 1)

    def loss(θ):
        return (
            special.logsumexp(NODES[:, None] ** powers @ θ, b=WEIGHTS / 2)
            - (s[:, None] ** powers).mean(axis=0) @ θ
        )

    gain = -optimize.minimize(loss, np.zeros(degree), tol=1e-10).fun if degree else 0
    return len(inside) * (np.log(len(inside) / len(x) / (right - left)) + gain)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from(["irregular", "regular"]), st.booleans())
def test_dynamic_programme_equals_exhaustive_search(seed, family, same_degree):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.beta(2, 3, 150), rng.uniform(0.4, 0.6, 60), rng.random(60)]
    part = cache(lambda *piece: piece_loglik(x, *piece))
    inner = [c for k in range(5) for c in combinations(np.arange(1, 5) / 5, k)]
    partitions = (
        [(0, *c, 1) for c in inner]
        if family == "irregular"
        else [np.arange(k + 1) / k for k in range(1, 6)]
    )
    best = -np.inf
    for breaks in partitions:
        pieces = len(breaks) - 1
        for degrees in product(range(4), repeat=pieces):
            if not same_degree or len(set(degrees)) == 1:
                loglik = sum(
                    part(a, b, r) for (a, b), r in zip(pairwise(breaks), degrees, strict=True)
                )
                best = max(best, loglik - (sum(degrees) + pieces - 1) - np.log(pieces) ** 2.5)
    partition = asp.Irregular(5) if family == "irregular" else asp.Regular(range(1, 6))
    model = asp.fit_piecewise(
        x, bounds=(0, 1), partition=partition, penalty="br", same_degree=same_degree
    )
    assert model.dimension == (model.degrees("x0") + 1).sum() - 1
    price = model.dimension + np.log(len(model.degrees("x0"))) ** 2.5
    assert model.logpdf(x).sum() - price == pytest.approx(best, abs=1e-5)
    assert model.selection["criterion"].max() == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize(
    ("x", "highest"),
    [([0.3, 0.3, 0.3, 0.7], 3), ([0, 0, 1], 1), ([0, 0.5, 0.5], 2), ([0, 0.5, 1], 3)],
)
def test_a_maximum_exists_only_with_enough_distinct_points(x, highest):
    options = {"bounds": (0, 1), "partition": asp.Regular(1)}
    assert asp.fit_piecewise(x, degrees=[highest], **options).dimension == highest
    with pytest.raises(asp.NotIdentifiableError, match="distinct values"):
        asp.fit_piecewise(x, degrees=[highest + 1], **options)


@pytest.mark.parametrize("penalty", ["castellan", "slope", "bic", "penA", "penB", 4])
def test_recovers_a_jump_between_polynomials(rng, penalty):
    x = np.r_[
        stats.truncexpon(2.5, scale=0.2).rvs(6000, random_state=rng), rng.uniform(0.5, 1, 4000)
    ]
    model = asp.fit_piecewise(x, bounds=(0, 1), partition=asp.Irregular(40), penalty=penalty)
    assert 0.5 in model.breaks("x0")
    expected = [0.6 * stats.truncexpon(2.5, scale=0.2).pdf(0.25), 0.8]
    assert model.pdf([0.25, 0.75]) == pytest.approx(expected, rel=0.1)


def test_narrow_intervals_far_from_zero_keep_their_precision(rng):
    x = rng.beta(2, 5, 2000)
    near, far = (asp.fit_piecewise(shift + x, bounds=(shift, shift + 1)) for shift in (0, 1e6))
    assert far.logpdf(1e6 + x) == pytest.approx(near.logpdf(x), abs=1e-5)


def test_a_heavy_tie_is_an_atom_and_not_a_spike(rng):
    model = asp.fit_piecewise(np.r_[np.full(300, 0.5), rng.random(700)], bounds=(0, 1))
    assert model.pdf([0.5, 0.5001, 0.2]) == pytest.approx([0.3, 0.7, 0.7], abs=0.05)


def test_counts_are_repeated_rows(rng):
    x, counts = rng.beta(2, 2, 300), rng.integers(1, 4, 300)
    counted, repeated = asp.fit_piecewise(x, counts=counts), asp.fit_piecewise(np.repeat(x, counts))
    assert counted.logpdf(x) == pytest.approx(repeated.logpdf(x), abs=1e-8)
