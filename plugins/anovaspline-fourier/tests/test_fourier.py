import numpy as np
import pytest
from anovaspline_fourier import Fourier
from scipy import stats

import anovaspline as asp
from anovaspline.testing import check_basis


@pytest.mark.parametrize("basis", ["fourier", Fourier(harmonics=3)])
def test_conforms(basis):
    check_basis(basis)


@pytest.mark.parametrize("kind", [asp.Continuous(-np.pi, np.pi), asp.Periodic(2 * np.pi, -np.pi)])
def test_one_harmonic_is_the_von_mises_estimate(kind):
    x = np.random.default_rng(0).vonmises(1.0, 2.0, 1000)
    model = asp.fit(x, columns=kind, basis="fourier", partition=asp.Regular(1), smoothing=0)
    kappa, centre, _ = stats.vonmises.fit(x, fscale=1)
    assert model.logpdf(x) == pytest.approx(stats.vonmises.logpdf(x, kappa, centre), abs=1e-5)


def test_interacts_with_b_splines_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 3000)
    table = {"angle": angle, "y": np.sin(angle) + 0.5 * rng.normal(size=3000)}
    kind = asp.Continuous(0, 2 * np.pi, basis="fourier", partition=asp.Regular(3))
    model = asp.fit(table, columns={"angle": kind})
    truth = stats.norm.logpdf(table["y"], np.sin(angle), 0.5) - np.log(2 * np.pi)
    assert np.mean(model.logpdf(table) - truth) == pytest.approx(0, abs=0.02)
    model.save(tmp_path / "model.nc")
    assert np.array_equal(asp.load(tmp_path / "model.nc").logpdf(table), model.logpdf(table))
