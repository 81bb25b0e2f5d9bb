"""The compiled loops over all axes, against NumPy and against each axis alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anovaspline as asp
from anovaspline.arrays import logarithm
from anovaspline.axes.stack import AxisStack
from anovaspline.bases.polynomials import evaluate_pieces


@given(st.floats(min_value=1e-300, max_value=1e300))
def test_logarithm(x):
    assert logarithm(x) == pytest.approx(np.log(x), rel=1e-14, abs=1e-16)


def test_logarithm_at_the_ends():
    values = [logarithm(x) for x in (0.0, np.inf, -1.0, np.nan)]
    np.testing.assert_array_equal(values, [-np.inf, np.inf, np.nan, np.nan])


@given(st.integers(0, 1000), st.integers(1, 200), st.integers(1, 500))
def test_each_point_finds_its_piece(seed, pieces, n):
    rng = np.random.default_rng(seed)
    breaks = np.cumsum(rng.lognormal(0, 3, pieces + 1))
    x = np.r_[rng.choice(breaks, n) + rng.choice([-1e-3, 0, 1e-3], n), -1e30, 1e30]
    found, _ = evaluate_pieces(breaks, np.ones((pieces, 1, 1)), x)
    assert np.array_equal(found, np.searchsorted(breaks[1:-1], x, side="right"))


def test_a_stack_agrees_with_its_axes(rng):
    n = 800
    table = pd.DataFrame(
        {
            "normal": rng.normal(size=n),
            "spend": rng.lognormal(size=n) * (rng.random(n) < 0.7),
            "count": rng.poisson(4, n),
            "flag": rng.integers(2, size=n),
        }
    )
    axes = asp.fit(table).record.distribution.axes
    y = table.to_numpy(float).T.copy()
    y[0, :2], y[1, 2] = (-40, 40), 1e4
    y[rng.random(y.shape) < 0.1] = np.nan
    total, runs = AxisStack(axes, range(4)).at(y)
    expected = np.zeros(n)
    for j, axis in enumerate(axes):
        seen = ~np.isnan(y[j])
        expected[seen] += axis.log_base(y[j, seen])
        first, values = axis.runs(y[j, seen])
        stacked = runs.values[n * runs.offsets[j] : n * runs.offsets[j + 1]].reshape(n, -1)
        assert np.array_equal(runs.first[j, seen], first)
        assert stacked[seen] == pytest.approx(values, abs=1e-12)
        assert not stacked[~seen].any()
    assert total == pytest.approx(expected, abs=1e-10)
