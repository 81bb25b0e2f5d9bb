import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import interpolate, special

from anovaspline import BSpline, Legendre
from anovaspline.bases.basis import design_matrix

partitions = st.lists(st.floats(0.05, 1), min_size=1, max_size=6).map(
    lambda h: np.cumsum([0, *h]) / np.cumsum(h)[-1]
)


@given(partitions, st.integers(0, 5), st.integers(1, 6))
def test_b_splines_match_scipy(breaks, degree, multiplicity):
    multiplicity = min(multiplicity, degree + 1)
    knots = np.r_[[0] * (degree + 1), np.repeat(breaks[1:-1], multiplicity), [1] * (degree + 1)]
    x = np.r_[breaks, np.linspace(0, 1, 50)]
    expected = interpolate.BSpline.design_matrix(x, knots, degree).toarray()
    assert design_matrix(BSpline(degree, degree - multiplicity), breaks, x) == pytest.approx(
        expected, abs=1e-12
    )


def test_legendre_has_its_own_degree_on_each_right_closed_piece():
    x = np.array([0, 0.2, 0.5, 0.75, 1])
    B = design_matrix(Legendre((2, 0)), np.array([0, 0.5, 1]), x)
    assert B[:3, :3] == pytest.approx(special.eval_legendre(np.arange(3), 4 * x[:3, None] - 1))
    assert B[:, 3].tolist() == [0, 0, 0, 1, 1]
    assert not B[3:, :3].any()


@given(partitions, st.integers(1, 3))
def test_roughness_is_the_integral_of_the_squared_derivative(breaks, derivative):
    x = np.linspace(0, 1, 400)
    θ = np.linalg.lstsq(design_matrix(BSpline(), breaks, x), x**3)[0]
    expected = {1: 9 / 5, 2: 12, 3: 36}[derivative]
    assert np.sum((BSpline().roughness(breaks, derivative) @ θ) ** 2) == pytest.approx(
        expected, rel=1e-5
    )


def test_jumps_are_rough():
    assert np.sum(
        (BSpline(0).roughness(np.linspace(0, 1, 5), 1) @ [0, 0, 1, 1]) ** 2
    ) == pytest.approx(4)
