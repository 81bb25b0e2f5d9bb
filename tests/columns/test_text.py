"""Text that is not plain labels: keys, sentences, codes, dates and times of day."""

import datetime

import numpy as np
import pandas as pd
import pytest

import anovaspline as asp

N = 600
WORDS = np.array(["the", "parcel", "came", "late", "and", "was", "left", "by", "a", "wet", "door"])


@pytest.fixture
def table(rng):
    x = rng.normal(size=N)
    return pd.DataFrame({"x": x, "y": x + rng.normal(size=N)})


def sentences(rng):
    written = [" ".join(rng.choice(WORDS, 8)) for _ in range(N)]
    return np.where(rng.random(N) < 0.3, written, np.where(rng.random(N) < 0.5, "ok", None))


KEYS = {
    "text": lambda rng: [f"row {i}" for i in range(N)],
    "mostly distinct": lambda rng: [f"order {i}" for i in rng.integers(3 * N, size=N)],
    "category": lambda rng: pd.Categorical([f"row {i}" for i in range(N)]),
    "padded digits": lambda rng: [f"{i:05d}" for i in range(N)],
    "row numbers": lambda rng: np.arange(N),
    "row numbers as floats": lambda rng: np.arange(N, 0.0, -1),
    "some of the row numbers": lambda rng: rng.permutation(10 * N)[:N],
    "free text": sentences,
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_and_free_text_are_left_out(table, rng, kind, tmp_path):
    raw = table.assign(extra=KEYS[kind](rng))[["x", "extra", "y"]]
    model = asp.fit(raw)
    assert model.columns == ("x", "y")
    assert model.logpdf(raw) == pytest.approx(asp.fit(table).logpdf(table))
    assert model.logpdf(raw.to_numpy()) == pytest.approx(model.logpdf(table))
    assert ("free text" if kind == "free text" else "a key") in model.diagnostics.left_out["extra"]
    assert "'extra' was left out" in repr(model.summary())
    assert model.impute(raw.assign(y=np.nan), seed=0).extra.equals(raw.extra)
    model.save(tmp_path / "model.nc")
    assert asp.load(tmp_path / "model.nc").diagnostics == model.diagnostics


@pytest.mark.parametrize("kind", ["text", "row numbers"])
@pytest.mark.parametrize(
    "naming",
    [
        {"terms": "x*y + extra"},
        {"terms": asp.Search(include=["extra"])},
        {"columns": {"extra": None}},
        {"given": ["extra"]},
    ],
)
def test_a_named_column_is_never_left_out(table, rng, kind, naming):
    model = asp.fit(table.assign(extra=KEYS[kind](rng)), **naming)
    assert "extra" in model.columns
    assert model.diagnostics.left_out == {}


def test_the_other_arguments_follow_their_columns(table):
    raw = pd.concat(
        [pd.DataFrame({"id": np.arange(N)}), table.assign(z=table.x + table.y**2)], axis=1
    )
    search = asp.Search(exclude=[("x", "y")])
    options = {"given": ["z"], "smoothing": {("x", "z"): 0.5}}
    expected = asp.fit(raw.drop(columns="id"), search, **options)
    assert asp.fit(raw, search, **options).logpdf(raw) == pytest.approx(expected.logpdf(raw))
    with pytest.raises(asp.DataError, match=r"no column left to model: 'id' is a key"):
        asp.fit(raw[["id"]])


def test_measurements_that_happen_to_differ_are_kept(table, rng):
    incomes = np.unique(rng.lognormal(13, 1, N + 9).astype(int))[:N]
    assert "income" in asp.fit(table.assign(income=incomes)).columns


def test_codes_that_look_like_numbers(table, rng):
    families = np.array([*map(str, range(100, 200)), "136A"])[np.arange(N) % 101]
    model = asp.fit(table.assign(family=families))
    assert "136A" in model.kinds["family"].levels
    for stray in ("unknown", "70kg", ">100"):
        weights = np.r_[rng.normal(70, 9, N - 3).astype(int).astype(str), [stray] * 3]
        with pytest.raises(asp.DataError, match=rf"'weight' holds numbers as text.*{stray}"):
            asp.fit(table.assign(weight=weights))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%m/%d/%Y",
        "%b %d, %Y",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S+02:00",
        "%H:%M",
        "%H:%M:%S",
    ],
)
def test_times_as_text_are_drawn_in_the_same_form(table, form):
    seconds = 3600 * (12 + 3 * table.x) if form.startswith("%H") else 86400 * 200 * table.x
    moments = pd.Timestamp("2020-06-01") + pd.to_timedelta(seconds.round(), "s")
    raw = table[["y"]].assign(when=moments.dt.strftime(form))
    model = asp.fit(raw)
    drawn = model.sample(3000, seed=0)
    parsed = pd.to_datetime(drawn.when, format=form)
    assert parsed.dt.strftime(form).equals(drawn.when)
    assert parsed.astype("int64").corr(drawn.y) == pytest.approx(table.x.corr(table.y), abs=0.06)
    assert np.isfinite(model.logpdf(drawn)).all()
    filled = model.impute(raw.assign(when=raw.when.where(raw.y > 0)), seed=0).when
    assert pd.to_datetime(filled, format=form).dt.strftime(form).equals(filled)
    with pytest.raises(asp.DataError, match=r"'when' holds 'soon', which is not a"):
        model.logpdf(raw.assign(when=["soon", *raw.when[1:]]))


def test_pythons_own_dates_and_times_are_drawn_as_such(rng):
    days = [
        datetime.date(2020, 1, 1) + datetime.timedelta(int(k)) for k in rng.integers(900, size=N)
    ]
    times = [datetime.time(*divmod(int(k), 60)) for k in rng.integers(1440, size=N)]
    drawn = asp.fit({"day": days, "time": times}).sample(2000, seed=0)
    assert set(map(type, drawn.day)) == {datetime.date}
    assert {(type(time), time.second) for time in drawn.time} == {(datetime.time, 0)}


def test_a_few_labels_that_resemble_times_stay_labels(rng):
    shifts = rng.choice(["08:00", "12:00", "18:00", "none"], N)
    assert isinstance(asp.fit({"shift": shifts}).kinds["shift"], asp.Categorical)


def test_years_are_no_key_and_amounts_say_what_they_are(table):
    amounts = [f"${1000 * abs(x):,.2f}" for x in table.x]
    model = asp.fit(table[:120].assign(year=np.arange(1900, 2020), pay=amounts[:120]))
    assert "year" in model.columns
    assert "converted to numbers" in model.diagnostics.left_out["pay"]
