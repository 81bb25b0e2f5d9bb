"""The level and the power of `independence_test`. `benchmarks/inference.py` has the full study."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from truth import KINDS, column_of

import anovaspline as asp


def rejections(make, runs, given=()):
    tables = (make(np.random.default_rng(seed)) for seed in range(runs))
    return np.mean([asp.independence_test(t, "a", "b", given).pvalue < 0.05 for t in tables])


@pytest.mark.parametrize(
    "column",
    [lambda rng: rng.random(5000) < 0.01, lambda rng: rng.choice(list("abcdefghij"), 300)],
    ids=["1% flags", "10 levels"],
)
def test_level_with_empty_cells_in_the_table_of_counts(column):
    assert rejections(lambda rng: {"a": column(rng), "b": column(rng)}, 300) <= 0.07


def test_level_and_power_over_all_pairs_of_kinds():
    null, alternative = [], []
    for seed, kinds in enumerate(list(combinations_with_replacement(KINDS, 2)) * 4):
        z, e = np.random.default_rng(seed).normal(size=(2, 400))
        for pvalues, latent in ((null, e), (alternative, 0.5 * z + np.sqrt(0.75) * e)):
            table = {"a": column_of(kinds[0], z), "b": column_of(kinds[1], latent)}
            pvalues.append(asp.independence_test(table, "a", "b").pvalue)
    assert 0.02 <= np.mean(np.array(null) < 0.05) <= 0.07
    assert np.mean(np.array(alternative) < 0.05) > 0.98


def test_level_where_both_flags_occur_in_one_group_only():
    def make(rng):
        group = rng.random(2000) < 0.1
        a, b = (rng.random((2, 2000)) < 0.3) & group
        return {"a": a, "b": b, "group": group}

    assert rejections(make, 100, "group") <= 0.1  # Two standard errors above 0.05.


def test_a_large_table_of_counts_gives_pearsons_statistic(rng):
    a, b = rng.choice(list("xyz"), 20_000), rng.choice(list("uvwx"), 20_000)
    expected, test = (
        stats.chi2_contingency(pd.crosstab(a, b)),
        asp.independence_test({"a": a, "b": b}, "a", "b"),
    )
    assert test.df == expected.dof
    assert test.statistic == pytest.approx(expected.statistic, rel=0.02)


def test_copies_of_the_rows_are_no_evidence(rng):
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    once, often = (asp.independence_test(pd.concat([table] * k), "a", "b") for k in (1, 20))
    assert often.pvalue == pytest.approx(once.pvalue)


@pytest.mark.parametrize("n", [300, 3000])
def test_level_where_both_columns_jump_at_one_age(n):
    def make(rng):
        age = rng.integers(18, 90, n)
        a, b = (age >= 65) ^ (rng.random((2, n)) < 0.07)
        return {"a": a, "b": b, "age": age}

    assert rejections(make, 30, "age") <= 0.14  # Two standard errors above 0.05.


def test_the_counts_of_a_short_price_list_are_evidence(rng):
    price, weight = rng.lognormal(size=(2, 15))[:, rng.integers(15, size=20_000)]
    assert asp.independence_test({"a": price, "b": weight}, "a", "b").pvalue < 1e-6
