"""Tables larger than the sample, in memory and on a cluster."""

import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import anovaspline as asp


@pytest.fixture(scope="module")
def large():
    rng, n = np.random.default_rng(0), 150_000
    a = rng.normal(size=n)
    table = pd.DataFrame(
        {
            "a": a,
            "b": a + rng.normal(size=n),
            "g": np.where(a + rng.normal(size=n) > 3, "rare", "usual"),
        }
    )
    table.loc[::1000, "b"] = np.nan
    return table, asp.fit(table)


def test_every_row_counts(large):
    table, model = large
    assert (model.n_rows, model.diagnostics.dropped_rows) == (150_000, 0)
    # The incomplete rows' part is estimated from those in the sample.
    assert model.loglik == pytest.approx(model.logpdf(table).sum(), rel=1e-4)
    model = asp.fit(table, missing="drop")
    assert (model.n_rows, model.diagnostics.dropped_rows) == (149_850, 150)
    assert model.loglik == pytest.approx(model.logpdf(table.dropna()).sum(), rel=1e-10)


def test_a_row_that_is_most_of_the_table_keeps_its_share(rng):
    x = np.where(rng.random(400_000) < 0.6, 0, rng.gamma(2, size=400_000))
    assert asp.fit(x).pdf(0) == pytest.approx((x == 0).mean(), abs=1e-4)


def test_a_sorted_and_unevenly_split_table_gives_the_same_model(large):
    table, model = large
    ordered = table.sort_values("a")
    parts = [ordered[:3], ordered[:0], ordered[3:140_000], ordered[140_000:]]
    frame = dd.from_map(lambda part: part, parts)
    assert asp.fit(frame).logpdf(table[:500]) == pytest.approx(model.logpdf(table[:500]), abs=1e-8)
    assert np.allclose(model.logpdf(frame).compute(), model.logpdf(ordered), rtol=0, atol=1e-10)


def test_dask_arrays(rng):
    rows = rng.normal(size=(500, 2)).cumsum(axis=1)
    array = da.from_array(rows, chunks=(130, 1))
    assert asp.fit(array).logpdf(array).compute() == pytest.approx(
        asp.fit(rows).logpdf(rows), abs=1e-8
    )


def test_losing_a_worker_does_not_change_the_model(large, tmp_path):
    table, model = large
    table.to_parquet(tmp_path / "table.parquet")

    def read(k):
        # The second pass to reach this partition takes its worker down.
        if k == 2:
            with open(tmp_path / "visits", "a") as visits:
                visits.write("x")
            if (tmp_path / "visits").read_text() == "xx":
                os._exit(1)
        return pd.read_parquet(tmp_path / "table.parquet")[k::4]

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        remote = asp.fit(dd.from_map(read, range(4), meta=table[:0]))
    assert 3 <= len((tmp_path / "visits").read_text()) <= 6
    assert remote.logpdf(table[:500]) == pytest.approx(model.logpdf(table[:500]), abs=1e-8)


def test_heavy_rows_survive_every_subsample(rng):
    x, y = rng.normal(size=(2, 120_000))
    x[:48_000] = y[:48_000] = 0
    model = asp.fit({"x": x, "y": y}, given=["x"])
    assert model.pdf({"x": [0, 1], "y": 0}) == pytest.approx([1, 0], abs=0.01)
    assert asp.independence_test({"x": x, "y": y}, "x", "y").pvalue < 1e-10


@pytest.mark.parametrize("usual", [[0.0], [0.5, 1.5, 4.5], [1.0, 2.0, 3.0]])
def test_rare_values_outside_the_sample_have_density(rng, usual):
    table = pd.DataFrame({"z": rng.normal(size=300_000), "x": rng.choice(usual, 300_000)})
    table.loc[:1, "x"] = [5.5, 7.1]
    assert np.isfinite(asp.fit(table, 1).logpdf(table[:10])).all()
