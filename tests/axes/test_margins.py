"""The fit of one column's margin, and the contract of an axis, against independent truth."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, interpolate, linalg, stats

from anovaspline.axes.making import logspline, margins
from anovaspline.axes.making.column import Settings, number_column
from anovaspline.axes.making.lattice import fit_lattice
from anovaspline.axes.measures import LIGHT_INDEX
from anovaspline.axes.nominal import NominalAxis
from anovaspline.axes.ordinal import FewValuedAxis
from anovaspline.axes.spline import LatticeAxis, SplineAxis, StatedAxis, StatedLatticeAxis
from anovaspline.bases import Legendre
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Continuous, Discrete, Periodic
from anovaspline.data.ties import Tally
from anovaspline.partitions import Regular
from anovaspline.penalties.builtin import BIC

DENSITIES = {
    "normal": stats.norm(5, 2),
    "cauchy": stats.cauchy(),
    "exponential": stats.expon(),
    "lognormal": stats.lognorm(1),
    "beta": stats.beta(2, 5),
}


def tally_of(y):
    values, counts = np.unique(np.asarray(y, dtype=float), return_counts=True)
    return Tally(values, counts * 1.0, counts * 1.0)


def draw(truth, n):
    return tally_of(truth.rvs(n, random_state=np.random.default_rng(0)))


@pytest.mark.parametrize("name", DENSITIES)
def test_margin_has_mass_one(name):
    measure, _ = margins.fit_margin(draw(DENSITIES[name], 300), *DENSITIES[name].support())

    def mass(a, b):
        return integrate.quad(lambda y: np.exp(measure.log_density(np.array([y]))[0]), a, b)[0]

    def tail(end, sign):
        """Integrate in units of the end's distance, where quad can find a far tail's mass."""
        unit = 1 + abs(end)

        def density(d):
            return unit * np.exp(measure.log_density(np.array([end + sign * unit * d]))[0])

        return integrate.quad(density, 0, np.inf)[0]

    knots = measure.scale.inverse(measure.breaks)
    masses = [tail(measure.lower, -1), *(mass(a, b) for a, b in pairwise(knots))]
    assert sum(masses) + tail(measure.upper, 1) == pytest.approx(1, abs=1e-7)
    assert measure.cdf(knots) == pytest.approx(np.cumsum(masses), abs=1e-6)


@pytest.mark.parametrize("name", DENSITIES)
def test_margin_approaches_the_truth(name):
    truth = DENSITIES[name]
    y = truth.ppf((np.arange(20_000) + 0.5) / 20_000)
    fits = (margins.fit_margin(draw(truth, n), *truth.support())[0] for n in (200, 20_000))
    few, many = (np.mean(truth.logpdf(y) - fit.log_density(y)) for fit in fits)
    assert -1e-4 < many < 1e-3
    assert 5 * many < few < 0.05


def test_logspline_gradient_vanishes_at_the_solution(monkeypatch):
    """The gradient is rebuilt from SciPy's B-splines, at the λ's that the fit chose."""
    steps, maximise = [], logspline.maximise

    def recorded(*arguments):
        steps.append(maximise(*arguments))
        return steps[-1]

    monkeypatch.setattr(logspline, "maximise", recorded)
    monkeypatch.setattr(logspline, "_SETTLED", 1e-6)
    t = np.sort(np.random.default_rng(0).normal(0, 0.5, 1000))
    knots = margins.graded_mesh(t, np.ones(len(t)), -3.0, 3.0)
    B = interpolate.BSpline(np.r_[[-3] * 3, knots, [3] * 3], np.eye(len(knots) + 2), 3)
    θ, _, edf = logspline.fit_logspline(knots, B(t).sum(axis=0), len(t))

    def integrand(s):
        return len(t) * B(s) * np.exp(B(s) @ θ) / (2 * np.cosh(s)) ** 2

    expected = integrate.quad_vec(integrand, -3, 3, points=knots)[0]
    h = np.diff(knots)
    local = np.r_[h[0], (h[1:] + h[:-1]) / 2, h[-1]]
    D = (local**1.25 * np.median(local) ** 0.75)[:, None] * B(knots, 2)
    gradient = B(t).sum(axis=0) - expected - (steps[0].end.λ * (D @ θ)) @ D
    assert gradient == pytest.approx(0, abs=1e-4)
    assert 1 < edf < len(knots)


def test_variances_match_a_dense_inverse():
    rng, size = np.random.default_rng(0), 12
    bands = np.vstack([np.full(size, 7.0), rng.uniform(-1, 1, (3, size))])
    lower = sum(np.diag(bands[k, : size - k], -k) for k in range(4))
    inverse = np.linalg.inv(lower + np.tril(lower, -1).T)
    first, values = np.arange(size - 3), rng.normal(size=(size - 3, 4))
    expected = [v @ inverse[k : k + 4, k : k + 4] @ v for k, v in zip(first, values, strict=True)]
    root = linalg.cholesky_banded(bands, lower=True)
    assert logspline.variances_at(root, first, values) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("index", [0.5, 1.5, 3])
def test_tail_index_of_a_pareto(index):
    t = np.log(draw(stats.pareto(index), 200_000).values)
    estimate, lightest = margins.tail_index(t)
    assert estimate == pytest.approx(index, rel=0.12)  # Three standard errors.
    assert 0.88 * index < lightest < 1.25 * index


@pytest.mark.parametrize("truth", [stats.norm(), stats.uniform(), stats.expon()])
def test_light_tails_stay_light_despite_a_wild_value(truth):
    t = np.arcsinh(draw(truth, 5000).values)
    assert margins.tail_index(t)[1] == margins.tail_index(np.r_[t, 50])[1] == LIGHT_INDEX


def test_few_values_show_no_heavy_tail():
    assert margins.tail_index(np.log(draw(stats.pareto(0.5), 30).values))[1] == LIGHT_INDEX


def test_mesh_is_fine_at_a_spike_and_graded():
    rng = np.random.default_rng(0)
    t = np.sort(np.r_[rng.normal(size=2000), rng.normal(1, 1e-3, 2000)])
    knots = margins.graded_mesh(t, np.ones(len(t)), -8.0, 8.0)
    h = np.diff(knots)
    assert knots[[0, -1]] == pytest.approx([-8, 8])
    assert 0 < h.min() < 1e-3
    assert knots[h.argmin()] == pytest.approx(1, abs=3e-3)
    assert np.abs(np.diff(np.log2(h))).max() < 1.15  # It doubles, up to the error of the strides.


@pytest.mark.parametrize(
    ("truth", "lower"), [(stats.poisson(4), -0.5), (stats.skellam(20, 30), -np.inf)]
)
def test_lattice_has_mass_one_and_is_near_the_truth(truth, lower):
    lattice, _ = fit_lattice(draw(truth, 5000), lower, np.inf)
    y = np.arange(-20_000.0, 20_000)
    assert np.exp(lattice.log_density(y)).sum() == pytest.approx(1, abs=1e-9)
    bulk = np.arange(truth.ppf(1e-7), truth.ppf(1 - 1e-7))
    assert truth.pmf(bulk) @ (truth.logpmf(bulk) - lattice.log_density(bulk)) < 3e-3
    assert (lattice.log_density(np.array([-1.0]))[0] == -np.inf) == np.isfinite(lower)
    assert lattice.log_density(np.array([2.5]))[0] == -np.inf


def test_lattice_keeps_a_heap():
    y = np.r_[np.random.default_rng(0).poisson(30, 4000), np.full(1000, 30)]
    lattice, _ = fit_lattice(tally_of(y), -0.5, np.inf)
    near = np.array([29.0, 30, 31])
    truth = 0.8 * stats.poisson(30).pmf(near) + 0.2 * (near == 30)
    assert np.exp(lattice.log_density(near)) == pytest.approx(truth, abs=0.015)


RNG = np.random.default_rng(0)
GAMMA, COUNTS = RNG.gamma(2, size=500), RNG.poisson(12, 500)
STATED = {"basis": Legendre(2), "partition": Regular(3)}
AXES = {
    "spline": (SplineAxis, Continuous(), GAMMA, {}),
    "atoms": (SplineAxis, Continuous(atoms=[0]), np.r_[GAMMA, np.zeros(100)], {}),
    "periodic": (SplineAxis, Periodic(2), GAMMA % 2, {}),
    "stated": (StatedAxis, Continuous(), GAMMA, STATED),
    "lattice": (LatticeAxis, Discrete(), COUNTS, {}),
    "stated lattice": (StatedLatticeAxis, Discrete(), COUNTS, STATED),
    "nominal": (NominalAxis, Continuous(atoms=[0, 1, 2]), COUNTS % 3, STATED),
    "few-valued": (FewValuedAxis, Continuous(atoms=[0, 1, 4, 9]), (COUNTS % 4) ** 2, {}),
}


@pytest.mark.parametrize("name", AXES)
def test_axis_keeps_the_contract(name):
    cls, kind, y, stated = AXES[name]
    tally = tally_of(y)
    codec, settings = Codec(name="y", kind=kind, storage="float"), Settings(BIC(), **stated)
    axis = number_column(codec, tally, tally.values[[0, -1]], settings, False).candidates[0]()
    assert type(axis) is cls

    size = axis.starting_size(8)
    for rule in axis.rule(size), axis.rule(axis.finer(size, 4)):
        assert rule.masses.min() > 0
        assert rule.masses.sum() == pytest.approx(1, abs=1e-8)
    for features in axis.rule(size).features:
        assert axis.rule(size).masses @ features == pytest.approx(0, abs=1e-8)

    cells = axis.cells(2000)
    assert cells.masses.sum() == pytest.approx(1, abs=1e-8)
    assert (np.diff(cells.points) > 0).all()
    # The cells do not use the rule that centred the eigenbases, so they check it. That rule is
    # coarse, and on a lattice it does not follow the jumps of a stated basis.
    tolerance = 0.02 if name == "stated lattice" else 1e-3
    for features in axis.features(cells.points, (3, 3)):
        assert cells.masses @ features == pytest.approx(0, abs=tolerance)
