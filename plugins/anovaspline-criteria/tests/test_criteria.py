import numpy as np
import pytest

import anovaspline as asp
from anovaspline.testing import check_penalty


@pytest.mark.parametrize(
    ("name", "deviance_penalty"),
    [
        ("aicc", lambda d, n: 2 * d + 2 * d * (d + 1) / (n - d - 1)),
        ("hannan-quinn", lambda d, n: 2 * d * np.log(np.log(n))),
    ],
)
def test_conforms_and_matches_the_textbook(name, deviance_penalty):
    check_penalty(name)
    x = np.random.default_rng(0).beta(2, 5, 200)
    selection = asp.fit_piecewise(x, degrees=[0], partition="regular", penalty=name).selection
    expected = deviance_penalty(selection["dimension"], 200) / 2
    assert selection["penalty"].to_numpy() == pytest.approx(expected.to_numpy())
