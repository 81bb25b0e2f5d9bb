import numpy as np
import pytest
from anovaspline_wavelets import Dyadic, Haar

import anovaspline as asp
from anovaspline.testing import check_basis, check_partition


def test_conforms():
    check_basis("wavelet")
    check_partition("dyadic")
    check_partition(Dyadic(level=3))


def test_is_orthonormal_on_an_uneven_partition():
    breaks = np.array([0, 0.1, 0.35, 0.5, 0.8, 1])
    _, values = Haar().evaluate(breaks, (breaks[1:] + breaks[:-1]) / 2)
    assert (values.T * np.diff(breaks)) @ values == pytest.approx(np.eye(5))


def test_unpenalised_fit_is_the_histogram():
    x = np.random.default_rng(0).beta(1.5, 1.5, size=(3000, 2))
    options = {"basis": "wavelet", "partition": Dyadic(2), "smoothing": 0}
    model = asp.fit(x, 2, columns=asp.Continuous(0, 1), **options)
    heights = np.histogram2d(*x.T, bins=4, range=[(0, 1)] * 2, density=True)[0]
    assert model.pdf(x) == pytest.approx(heights[tuple((4 * x.T).astype(int))], rel=1e-6)


def test_the_penalty_finds_the_level_of_a_step():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 1, 3000), rng.uniform(3 / 8, 4 / 8, 1000)]
    model = asp.fit(
        x, columns=asp.Continuous(0, 1), basis="wavelet", partition="dyadic", penalty="bic"
    )
    assert len(model.breaks("x0")) == 9
    assert model.pdf([0.2, 0.45]) == pytest.approx([0.75, 2.75], rel=0.1)
