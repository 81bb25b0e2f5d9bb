"""The junction tree against sums over the full grid."""

from functools import partial
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.special import logsumexp

from anovaspline import BSpline
from anovaspline.axes.making.stated import flat_axis
from anovaspline.axes.nominal import GroupingAxis, NominalAxis
from anovaspline.axes.scales import Scale
from anovaspline.data.ties import Tally
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.exact.order import eliminate
from anovaspline.integrate.field import Evidence, Field
from anovaspline.solve.hessian import InverseHessian
from anovaspline.solve.tiers import NestedRoot
from anovaspline.space.space import Space
from anovaspline.terms import subsets

INTERACTIONS = [s for order in (2, 3) for s in combinations(range(5), order)]
hierarchies = st.lists(st.sampled_from(INTERACTIONS), max_size=6)
SIZES = dict.fromkeys(range(5), 4)


def make_space(generators):
    ends = np.array([0.0, 1.0])
    flat = partial(
        flat_axis, Tally(ends, ends + 1, ends + 1), Scale(0, 1), BSpline(2), (0, 1), ends
    )
    smooth, levels = flat(), NominalAxis(atoms=ends, atom_masses=np.array([0.3, 0.7]))
    with_atom = flat(atoms=ends[:1], atom_masses=np.array([0.2]))
    space = Space((smooth, levels, smooth, with_atom, smooth), {})
    terms = {s for g in [*generators, *combinations(range(5), 1)] for s in subsets(g)}
    return space.with_ranks({s: space.starting_ranks(s, 9) for s in terms})


def brute_force(space, θ, fixed):
    """C, E[B] and Cov[B] over every combination of nodes, with some columns held fixed."""
    rules = [axis.rule(4) for axis in space.axes]
    nodes = [np.array([fixed[j]]) if j in fixed else rule.values for j, rule in enumerate(rules)]
    index = np.indices([*map(len, nodes)]).reshape(5, -1)
    y = np.array([values[k] for values, k in zip(nodes, index, strict=True)])
    features = space.features(y)
    parts = (space.at_rows(s, features) * (not fixed.keys() >= set(s)) for s in space.ranks)
    B = np.hstack([csr_array(part).toarray() for part in parts])
    log_masses = B @ θ + sum(np.log(rules[j].masses[index[j]]) for j in range(5) if j not in fixed)
    p = np.exp(log_masses - logsumexp(log_masses))
    return logsumexp(log_masses), p @ B, np.cov(B.T, aweights=p, bias=True)


@given(
    hierarchies,
    st.integers(0, 99),
    st.sampled_from([{}, {2: [0.1, 0.8]}, {0: [0.3, 0.4], 1: [1.0, 0.0]}]),
)
def test_moments_match_the_full_grid(generators, seed, observed):
    space, rng = make_space(generators), np.random.default_rng(seed)
    θ, v = rng.normal(size=(2, space.dimension))
    y = np.array([observed.get(j, [0.0, 0.0]) for j in range(5)])[:, : 2 if observed else 1]
    free = {j: size for j, size in SIZES.items() if j not in observed}
    field = Field(space, free, Evidence.at(space, y, observed))
    moments = Exact(field, conditional=bool(observed)).moments(θ)
    by_row = [brute_force(space, θ, {j: row[j] for j in observed}) for row in y.T]
    C, mean, covariance = (np.mean(parts, axis=0) for parts in zip(*by_row, strict=True))
    assert moments.log_normalizer == pytest.approx(C, abs=1e-12)
    assert moments.mean == pytest.approx(mean, abs=1e-12)
    assert moments.product(v) == pytest.approx(covariance @ v, abs=1e-9)
    for clique in moments.cliques():
        assert clique.covariance == pytest.approx(
            covariance[np.ix_(clique.indices, clique.indices)], abs=1e-12
        )


@given(hierarchies, st.integers(0, 99))
def test_derivatives_match_finite_differences(generators, seed):
    space = make_space(generators)
    θ, v = np.random.default_rng(seed).normal(size=(2, space.dimension))
    exact, h = Exact(Field(space, SIZES)), 1e-5
    here, ahead, behind = (exact.moments(θ + t * v) for t in (0, h, -h))
    assert here.mean @ v == pytest.approx(
        (ahead.log_normalizer - behind.log_normalizer) / (2 * h), abs=1e-7
    )
    assert here.product(v) == pytest.approx((ahead.mean - behind.mean) / (2 * h), abs=1e-7)


def test_huge_coefficients_do_not_overflow(rng):
    space = make_space([(0, 2), (2, 4), (0, 4)])
    θ = 1e6 * rng.normal(size=space.dimension)
    with np.errstate(all="ignore"):
        expected = brute_force(space, θ, {})[0]
    assert Exact(Field(space, SIZES)).moments(θ).log_normalizer == pytest.approx(
        expected, rel=1e-12
    )


def test_cost_is_linear_in_the_length_of_a_ring():
    axis = make_space([]).axes[0]

    def cost(p):
        ranks = {tuple(sorted((j, (j + 1) % p))): (2, 2) for j in range(p)}
        return Exact(Field(Space((axis,) * p, ranks), dict.fromkeys(range(p), 10))).tree.cost

    assert cost(60) - cost(30) == cost(90) - cost(60) == 30 * 10**3


def grouped_space(generators):
    """Two grouping columns, a label and two splines."""
    axes = list(make_space([]).axes)
    for j, masses in ((0, [0.2, 0.3, 0.5]), (3, [0.1, 0.2, 0.3, 0.4])):
        axes[j] = GroupingAxis(
            atoms=np.arange(len(masses), dtype=float), atom_masses=np.array(masses)
        )
    space = Space(tuple(axes), {})
    terms = {s for g in [*generators, *combinations(range(5), 1)] for s in subsets(g)}
    return space.with_ranks({s: space.starting_ranks(s, 9) for s in terms})


@given(
    st.lists(st.sampled_from(INTERACTIONS), min_size=1, max_size=5),
    st.integers(0, 99),
    st.sampled_from([{}, {0: [0.0, 2.0]}, {0: [1.0, 1.0], 2: [0.1, 0.8], 3: [0.0, 3.0]}]),
)
def test_nested_roots_invert_the_full_grids_hessian(generators, seed, observed):
    space, rng = grouped_space(generators), np.random.default_rng(seed)
    θ, precision = rng.normal(size=space.dimension), rng.uniform(0.1, 1, space.dimension)
    y = np.array([observed.get(j, [0.0, 0.0]) for j in range(5)])[:, : 2 if observed else 1]
    free = {j: size for j, size in SIZES.items() if j not in observed}
    moments = Exact(
        Field(space, free, Evidence.at(space, y, observed)), conditional=bool(observed)
    ).moments(θ)
    covariance = np.mean(
        [brute_force(space, θ, {j: row[j] for j in observed})[2] for row in y.T], axis=0
    )
    H, v = 50 * covariance + np.diag(precision), rng.normal(size=space.dimension)
    assert moments.product(v) == pytest.approx(covariance @ v, abs=1e-9)
    # Given the rows, the tiers of a modelled grouping column only approximate the Hessian.
    inexact = space.indices(s for s in space.ranks if observed and 3 in s and 3 in free)
    for clique in moments.cliques():
        root = NestedRoot(clique, 50, precision)
        if not np.isin(root.indices, inexact).any():
            inverse = np.linalg.inv(H[np.ix_(root.indices, root.indices)])
            assert root.variances == pytest.approx(inverse.diagonal(), rel=1e-7)
            assert root.solve(v) == pytest.approx(inverse @ v[root.indices], abs=1e-7)
    used = space.indices(moments.exact.field.terms)
    V = InverseHessian(moments.cliques(), 50, precision)
    whole = V.covariance(used)
    assert np.linalg.eigvalsh(whole).min() > 0
    assert whole @ v[used] == pytest.approx(V.solve(v)[used], abs=1e-7)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sets(st.integers(0, 9), min_size=2, max_size=3), max_size=20))
def test_each_elimination_has_the_least_fill(scopes):
    lengths = {v: 2 + v % 3 for v in range(10)}
    edges = {frozenset(pair) for scope in scopes for pair in combinations(scope, 2)}
    remaining = set(lengths)

    def unjoined(v):
        around = {a for a in remaining if frozenset({a, v}) in edges}
        return around, set(map(frozenset, combinations(around, 2))) - edges

    def fill(v):
        return sum(lengths[a] * lengths[b] for a, b in unjoined(v)[1])

    for v, neighbours in eliminate(lengths, scopes):
        around, new = unjoined(v)
        assert (neighbours, fill(v)) == (around, min(map(fill, remaining)))
        edges |= new
        remaining.remove(v)
    assert not remaining
