"""A table gives the same model whichever library holds it."""

from datetime import date, datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import anovaspline as asp

LEVELS = ["low", "mid", "high"]  # This is neither their sorted order nor that of their appearance.
ZONE = "America/New_York"


def arrow_backed(table):
    return pa.table(table).to_pandas(types_mapper=pd.ArrowDtype)


def polars(table):
    frame = pl.from_arrow(pa.table(table))
    return frame.with_columns(pl.col("grade").cast(pl.String).cast(pl.Enum(LEVELS)))


def dask_parquet(table, folder, **options):
    dd.from_pandas(table, npartitions=3).to_parquet(folder, write_index=False)
    return dd.read_parquet(folder, **options)


HOLDERS = {
    "polars": lambda table, _: polars(table),
    "lazy polars": lambda table, _: polars(table).lazy(),
    "dict of polars Series": lambda table, _: polars(table).to_dict(),
    "Arrow table": lambda table, _: pa.table(table),
    "Arrow table with an index": lambda table, _: pa.table(table.set_axis(table.index**2)),
    "Arrow batch": lambda table, _: pa.RecordBatch.from_pandas(table),
    "dict of Arrow arrays": lambda table, _: {name: pa.array(table[name]) for name in table},
    "Arrow-backed pandas": lambda table, _: arrow_backed(table),
    "dask": dask_parquet,
    "Arrow-backed dask": lambda table, _: dd.from_pandas(arrow_backed(table), npartitions=2),
}


@pytest.fixture(scope="module")
def graded():
    rng, n = np.random.default_rng(0), 300
    codes = np.r_[1, 2, -1, rng.integers(0, 3, n - 3)]
    hours = np.round(24 * (codes + rng.normal(size=n)), 2)
    table = pd.DataFrame(
        {
            "grade": pd.Categorical.from_codes(codes, LEVELS, ordered=True),
            "when": pd.Timestamp("2024-06-01", tz=ZONE) + pd.to_timedelta(hours, unit="h"),
        }
    )
    table["when"] = table["when"].dt.round("s").dt.as_unit("us").mask(table.index == 0)
    return table, asp.fit(table)


@pytest.mark.filterwarnings("ignore:Determining the column names")
@pytest.mark.parametrize("holder", HOLDERS)
def test_order_zone_and_names_are_kept(graded, tmp_path, holder):
    table, expected = graded
    held = HOLDERS[holder](table, tmp_path)
    model = asp.fit(held)
    assert model.kinds == expected.kinds
    assert model.kinds["grade"].levels == tuple(LEVELS)
    assert np.asarray(model.logpdf(held)) == pytest.approx(expected.logpdf(table), abs=1e-8)
    drawn = model.sample(2, seed=0)
    assert (drawn["grade"].cat.ordered, str(drawn["when"].dt.tz)) == (True, ZONE)


@pytest.mark.parametrize(
    "column",
    [
        lambda table: polars(table)["grade"],
        lambda table: pa.array(table["grade"]),
        lambda table: pa.table(table)["grade"],
        lambda table: arrow_backed(table)["grade"],
    ],
    ids=["polars", "Array", "ChunkedArray", "Arrow-backed pandas"],
)
def test_a_lone_column_keeps_its_order(graded, column):
    table, _ = graded
    shares = table["grade"].value_counts(normalize=True, sort=False)
    assert asp.fit(column(table)).cdf(LEVELS) == pytest.approx(shares.cumsum(), abs=0.02)


def in_chunks(library, listings, ordered=True):
    parts = [pd.Categorical(levels * 10, levels, ordered) for levels in listings]
    if library == "arrow":
        return pa.table({"grade": pa.chunked_array(map(pa.array, parts))})
    return dd.from_map(lambda k: pd.DataFrame({"grade": parts[k]}), range(len(parts)))


@pytest.mark.parametrize("library", ["arrow", "dask"])
def test_chunks_that_list_different_levels_are_reconciled(library):
    for listings in (
        [["low", "high"], LEVELS],
        [["mid", "high"], ["low", "mid"]],
        [["low", "mid"], ["high"]],
    ):
        model = asp.fit(in_chunks(library, listings), smoothing=0)
        assert model.kinds["grade"].levels == tuple(LEVELS)
        cells = np.concatenate(listings)
        assert model.cdf("low") == pytest.approx(np.mean(cells == "low"))
    opposed = [LEVELS, LEVELS[::-1]]
    with pytest.raises(asp.DataError, match="'grade' disagree on the order"):
        asp.fit(in_chunks(library, opposed))
    unordered = asp.fit(in_chunks(library, opposed, ordered=False))
    assert unordered.kinds["grade"].levels == tuple(sorted(LEVELS))


def test_a_null_in_the_dictionary_is_an_empty_cell():
    column = pa.array(["a", "b"] * 20 + [None]).dictionary_encode(null_encoding="encode")
    model = asp.fit(column)
    assert (model.kinds["x0"].levels, model.n_rows) == (("a", "b"), 40)


@pytest.mark.parametrize("first", [2**53, 2**63 + 1])
@pytest.mark.parametrize("holder", [lambda table: table, arrow_backed, pl.from_arrow])
def test_large_integers_beside_a_null_stay_distinct(holder, first):
    keys = pa.array([first, first + 1, None] * 20, pa.int64() if first < 2**63 else pa.uint64())
    model = asp.fit(holder(pa.table({"key": keys})), columns=asp.Categorical(missing_level=True))
    assert model.kinds["key"].levels == (first, first + 1)
    assert set(model.sample(100, seed=0)["key"].dropna().tolist()) == {first, first + 1}


@pytest.mark.parametrize(
    "holder",
    [
        lambda days: days.astype("M8[s]"),
        lambda days: pd.Series(days.astype("M8[us]")).dt.tz_localize("UTC"),
        lambda days: days.tolist(),
        lambda days: pa.array(days),
        lambda days: pl.Series(days),
    ],
    ids=["seconds", "zoned", "Python", "Arrow", "polars"],
)
def test_dates_may_span_five_centuries(rng, holder, tmp_path):
    days = np.datetime64("1500-01-01") + rng.integers(0, 500 * 365, 400)
    asp.fit({"day": holder(days)}).save(tmp_path / "model.nc")
    model = asp.load(tmp_path / "model.nc")
    expected = np.mean(days <= np.datetime64("1600-01-01"))
    for limit in ("1600-01-01", "1600-01-01T01:00+01:00", date(1600, 1, 1), datetime(1600, 1, 1)):
        assert model.cdf([limit]) == pytest.approx(expected, abs=0.04)
    assert np.median([day.year for day in model.sample(2000, seed=0)["day"]]) == pytest.approx(
        1750, abs=30
    )
    assert model.mean()["day"].year == pytest.approx(1750, abs=20)
    with pytest.raises(asp.DataError, match="'1600-02-30', which is not a date"):
        model.logpdf(["1600-02-03", "1600-02-30"])
