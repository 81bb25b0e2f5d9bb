import numpy as np
import pandas as pd
import pytest
from truth import markov_chain

import anovaspline as asp


def pairs(model):
    return {s for s in model.terms if len(s) == 2}


def test_recovers_a_sparse_graph_with_uncorrelated_dependence(rng):
    links = [
        lambda x, e: 0.7 * x + e,
        lambda x, e: np.abs(x) + 0.8 * e,
        lambda x, e: e * np.sqrt(0.3 + x**2),
        lambda x, e: np.cos(2 * x) + e,
    ]
    columns, edges = [rng.normal(size=5000)], set()
    for j in range(1, 20):
        parent = rng.integers(max(j - 4, 0), j)
        child = links[j % 4](columns[parent], rng.normal(size=5000))
        columns.append((child - child.mean()) / child.std())
        edges.add((f"x{parent}", f"x{j}"))
    found = pairs(asp.fit(np.array(columns).T))
    assert 2 * len(found & edges) / (len(found) + len(edges)) >= 0.95


def test_finds_a_triple_with_no_pairwise_trace(rng):
    rows = rng.uniform(-1, 1, size=(10_000, 6))
    rows = rows[rng.random(10_000) < (1 + 0.9 * rows[:, [0, 2, 5]].prod(axis=1)) / 2]
    assert asp.fit(rows).terms == asp.Terms("x0*x2*x5 + x1 + x3 + x4")
    assert asp.fit(rows, asp.Search(max_order=2)).terms.order == 1


def test_independent_columns_stay_independent():
    draws = [np.random.default_rng(seed) for seed in range(10)]
    tables = [
        np.c_[rng.normal(size=(1000, 4)), rng.exponential(size=(1000, 3)), rng.random((1000, 3))]
        for rng in draws
    ]
    assert sum(asp.fit(table).terms.order == 1 for table in tables) >= 9


def test_include_and_exclude(rng):
    rows, _ = markov_chain(rng, 2000, 4)
    model = asp.fit(rows, asp.Search(include="x0*x3", exclude=[("x2", "x1")]))
    assert {("x0", "x3"), ("x0", "x1"), ("x2", "x3")} <= pairs(model)
    assert ("x1", "x2") not in model.terms
    with pytest.raises(asp.DataError, match="both included and excluded"):
        asp.fit(rows, asp.Search(include="x0*x3", exclude="x0*x3"))


def test_the_penalty_governs_the_search_and_the_path_is_recorded(rng):
    rows, _ = markov_chain(rng, 1000, 3, correlation=0.3)
    assert asp.fit(rows, penalty=1000).terms.order == 1
    model = asp.fit(rows, penalty="bic")
    path = model.selection
    assert [asp.Terms(path["terms"].iloc[k]) for k in (0, -1)] == [
        asp.Terms("x0 + x1 + x2"),
        model.terms,
    ]
    assert path.query("chosen")["loglik"].item() == pytest.approx(model.loglik)
    assert model.summary()["pvalue"].isna().all()


def test_says_when_the_budget_stopped_it(rng):
    model = asp.fit(rng.normal(size=(5000, 8)) + 2 * rng.normal(size=(5000, 1)))
    assert model.diagnostics.method == "exact"
    assert "The budget, not the data, stopped the search" in repr(model.summary())


def test_resolution_follows_the_data(rng):
    x, e, f = rng.uniform(-3, 3, 4000), *rng.normal(size=(2, 4000))
    summary = asp.fit(
        pd.DataFrame({"x": x, "plain": x + e, "wavy": np.sin(4 * x) + 0.4 * f})
    ).summary()
    assert summary.loc["phi(x,wavy)", "dimension"] > 3 * summary.loc["phi(x,plain)", "dimension"]
