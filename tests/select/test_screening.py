"""The score tests and the shortlists, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from anovaspline.estimators import automatic
from anovaspline.estimators.request import make_request
from anovaspline.select.scores import ScoreFactor, chi_squares
from anovaspline.select.screening import Residuals, triangles


def residuals_of(table, terms=1, **options):
    fitted = automatic.estimate(make_request(table, terms, **options))
    return Residuals(fitted.maximum.estimate, fitted.statistics.table.sample)


def pair_statistic(counts, observed):
    cells = pd.DataFrame(np.ndindex(*counts.shape)).astype(str)
    r = residuals_of(cells, counts=counts.ravel(), smoothing=0)
    factors = [
        ScoreFactor.residual(r.estimate, j, r.G, counts.shape[j] - 1, r.sample) for j in (0, 1)
    ]
    df = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return chi_squares(factors, r.sample, np.arange(df), observed).sum()


@given(st.integers(2, 5), st.integers(2, 5), st.integers(0, 999))
def test_raos_statistic_is_pearsons_on_a_table_of_counts(rows, columns, seed):
    counts = 1 + np.random.default_rng(seed).poisson(8, (rows, columns))
    pearson = stats.chi2_contingency(counts, correction=False).statistic
    assert pair_statistic(counts, 0.0) == pytest.approx(pearson, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("both", [0, 1, 5, 30])
def test_two_rare_levels_give_bernsteins_exponent(both):
    n, each = 10_000_000, 4000
    counts = np.array([[n - 2 * each + both, each - both], [each - both, both]])
    E = each**2 / n
    assert pair_statistic(counts, 1 / 3) == pytest.approx(
        (both - E) ** 2 / (E + (both - E) / 3), rel=0.02
    )


def test_the_scores_of_absent_terms_are_chi_squared():
    pvalues = {2: [], 3: []}
    for seed in range(60):
        a, e, c, d = np.random.default_rng(seed).normal(size=(4, 500))
        residuals = residuals_of({"a": a, "b": a + e, "c": np.exp(c), "d": d > 0}, "a*b + c + d")
        for term in ((0, 2), (1, 3), (2, 3), (0, 2, 3), (1, 2, 3)):
            score = residuals.scores(term)[0]
            pvalues[len(term)].append(stats.chi2.sf(score.statistics[1], score.dimensions[1]))
    for found in pvalues.values():
        assert stats.kstest(found, "uniform").pvalue > 0.01


def test_the_shortlists_lead_with_the_planted_terms_despite_outliers(rng):
    rows = rng.normal(size=(3000, 12))
    rows[:, 7] += 0.25 * rows[:, 2] ** 2
    rows[:, 9] += 0.4 * rows[:, 0] * rows[:, 4]
    rows[0, [5, 6, 11]] = 50
    residuals = residuals_of(rows)
    pairs = [(j, k) for j in range(12) for k in range(j + 1, 12)]
    assert residuals.promising_pairs(pairs, 1)[0].term == (2, 7)
    assert residuals.promising_triples(1) == [(0, 4, 9)]


def test_triangles_need_no_pair_between_given_columns():
    pairs = [(0, 1), (0, 2), (1, 2), (0, 3), (0, 4)]
    assert triangles(pairs, modelled=range(5)) == {(0, 1, 2)}
    assert triangles(pairs, modelled=[0, 1, 2]) == {(0, 1, 2), (0, 3, 4)}
