import numpy as np
import pytest
from truth import line

import anovaspline as asp
from anovaspline.integrate.exact import integrals, rowwise
from anovaspline.integrate.exact.tabulated import Tabulated


@pytest.fixture
def always_tabulate(monkeypatch):
    """Use tables whatever they cost. Gives a list of the share of rows that each one settles."""
    at, settled = Tabulated.at, []

    def counting(*given):
        settled.append(np.isfinite(values := at(*given)).mean())
        return values

    monkeypatch.setattr(integrals, "_SLOW_CELLS", 0)
    monkeypatch.setattr(Tabulated, "cost", 0)
    monkeypatch.setattr(Tabulated, "at", counting)
    return settled


def test_a_table_of_two_columns_matches_brute_force(gaussian, always_tabulate):
    table, model = gaussian
    rows = np.r_[table[["x", "z"]][:20], [[-9, -4], [0.3, 8]]]
    y, weights = line(table["y"], 20_000)
    expected = [np.log(model.pdf({"x": x, "y": y, "z": z}) @ weights) for x, z in rows]
    assert model.marginal("x", "z").logpdf(rows) == pytest.approx(expected, abs=1e-3)
    assert always_tabulate[0] > 0.8


@pytest.mark.parametrize(
    ("names", "fixed"),
    [
        (["km/h"], {}),
        (["组, $g$"], {}),
        (["hour", "km/h"], {}),
        (["组, $g$", 7], {}),
        (["km/h", "组, $g$"], {"count": 2}),
    ],
)
def test_a_row_scores_alike_alone_and_in_a_table(mixed, always_tabulate, names, fixed):
    table, model = mixed
    density, rows = model.condition(fixed).marginal(names), table[:15]
    alone = [density.logpdf(rows[k : k + 1])[0] for k in range(len(rows))]
    assert not always_tabulate
    assert density.logpdf(rows) == pytest.approx(alone, abs=1e-3)
    assert always_tabulate[0] > 0.8


def test_a_basis_that_jumps_is_not_interpolated(gaussian, always_tabulate):
    table, _ = gaussian
    model = asp.fit(table, "x*y + y*z", basis=asp.BSpline(0), partition=asp.Regular(4))
    assert np.isfinite(model.marginal("x").logpdf(table)).all()
    assert not always_tabulate


def test_blocks_of_rows_do_not_change_the_sums(gaussian, monkeypatch):
    table, model = gaussian
    whole = model.marginal("x", "z").logpdf(table[:50])
    monkeypatch.setattr(rowwise, "_BLOCK_CELLS", 100)
    assert model.marginal("x", "z").logpdf(table[:50]) == pytest.approx(whole, abs=1e-10)
