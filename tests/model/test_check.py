"""`Model.check` finds planted faults, and is quiet about a right model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from label_tables import level_means, long_tail, named, one_correlated_level, rare_shifts, towns

import anovaspline as asp


def worst(model, rows):
    first = model.check(rows).iloc[0]
    assert first.pvalue < 1e-4
    assert first.nats > 0
    return {first.column, first.other} - {None, np.nan}, first["where"]


def ordered_shift(rng):
    codes = rng.integers(12, size=300)
    levels = pd.Categorical.from_codes(codes, list("mzaqwbrtcyde"), ordered=True)
    return pd.DataFrame({"g": levels, "x": 0.25 * codes + rng.normal(size=300)})


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: level_means(rng, 200, 10_000)[1],
        lambda rng: level_means(rng, 1000, 20_000)[1],
        rare_shifts,
        towns,
        ordered_shift,
    ],
)
def test_a_missing_pair_is_the_worst(rng, make):
    table = make(rng)
    pair = list(table)
    table = table.assign(u=rng.normal(size=len(table)), v=rng.poisson(3, len(table)))
    assert worst(asp.fit(table, asp.Search(exclude=[pair])), table)[0] == set(pair)
    assert asp.fit(table).check(table).pvalue.min() > 0.01


def test_the_nats_are_about_the_mutual_information(gaussian):
    table, _ = gaussian
    checked = asp.fit(table, "x + y*z").check(table)
    assert checked.nats.is_monotonic_decreasing
    assert len(checked) == 6
    assert 0.7 < checked.nats[0] / (-np.log(1 - 0.8**2) / 2) < 1.1


def test_a_dependence_within_one_level_is_named(rng):
    table = one_correlated_level(rng, 2)
    columns, where = worst(asp.fit(table, asp.Search(max_order=2)), table)
    assert columns == {"x", "y"}
    assert where.startswith("g = True: a correlation of about -0.")


def test_labels_that_the_model_does_not_expect(rng):
    table, fresh = long_tail(rng, 2000), long_tail(rng, 2000)
    columns, where = worst(asp.fit(table.astype({"g": "category"})), fresh)
    assert columns == {"g"}
    assert "rules out" in where
    renamed = fresh.assign(g=fresh.g.where(rng.random(2000) < 0.8, "new"))
    assert "unseen" in worst(asp.fit(table), renamed)[1]


def days(rng, frequency):
    return rng.choice(pd.date_range("1990", "2020", freq=frequency), 2000)


FAULTS = {  # What the model is fitted to, and what the rows hold.
    "few values": (
        lambda r: r.uniform(125, 1125, 2000),
        lambda r: r.choice([250, 500, 750, 1000], 2000),
    ),
    "rounding": (lambda r: r.normal(size=2000), lambda r: r.normal(size=2000).round(1)),
    "coarser rounding": (
        lambda r: r.normal(0, 400, 2000).round(),
        lambda r: 2 * r.normal(0, 200, 2000).round(),
    ),
    "heaping": (
        lambda r: (2 * r.normal(170, 30, 2000)).round() / 2,
        lambda r: r.normal(170, 30, 2000).round() + 0.5 * (r.random(2000) < 0.1),
    ),
    "top code": (
        lambda r: r.normal(60, 12, 2000).round(),
        lambda r: r.normal(60, 12, 2000).round().clip(max=80),
    ),
    "weekdays": (lambda r: days(r, "D"), lambda r: days(r, "B")),
    "months": (lambda r: days(r, "D"), lambda r: days(r, "MS")),
    "an end": (
        lambda r: r.exponential(size=2000) + r.normal(0, 0.1, 2000),
        lambda r: r.exponential(size=2000),
    ),
    "a tail": (
        lambda r: r.standard_t(2, 2000),
        lambda r: r.standard_t(2, 2000).clip(-6, 6) + r.normal(0, 0.1, 2000),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_column_is_the_worst(rng, fault):
    fitted, rows = (
        pd.DataFrame({"y": make(rng), "x": rng.normal(size=2000)}) for make in FAULTS[fault]
    )
    assert worst(asp.fit(fitted), rows)[0] == {"y"}


def right_table(rng, n):
    codes, z = rng.integers(30, size=n), rng.normal(size=n)
    return pd.DataFrame(
        {
            "g": named(codes),
            "x": (np.sin(codes) + z).round(1),
            "count": rng.poisson(3, n),
            "flag": rng.random(n) < 0.03,
            "income": np.where(rng.random(n) < 0.3, 0, rng.lognormal(size=n)),
        }
    )


@pytest.mark.parametrize("source", ["draws", "population"])
@pytest.mark.parametrize("given", [(), ["g"]])
def test_a_right_model_is_flagged_no_more_than_its_pvalues_allow(source, given):
    pvalues = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        model, rows = asp.fit(right_table(rng, 1500), given=given), right_table(rng, 1500)
        if source == "draws":
            rows = model.impute(
                rows.assign(**dict.fromkeys(rows.columns.difference(given), np.nan)), seed=seed + 1
            )
        pvalues += model.check(rows).pvalue.tolist()
    assert np.mean(np.array(pvalues) < 0.05) <= 0.05
    assert min(pvalues) > 0.05 / len(pvalues)


def test_the_report_shows_the_check_and_what_was_left_out(rng, tmp_path):
    table = ordered_shift(rng).assign(**{"<id>": np.arange(300)})
    path, model = tmp_path / "report.html", asp.fit(table, terms=1)
    model.report(path)
    page = path.read_text("utf-8")
    assert "g × x" in page
    assert "&lt;id&gt; was left out" in page
    copy = pickle.loads(pickle.dumps(model))
    copy.report(path)
    assert "no longer has its rows" in path.read_text("utf-8")
    copy.report(path, model.sample(300, seed=1))
    assert "agrees with the rows" in path.read_text("utf-8")


def test_counts_and_weights(rng):
    table = pd.DataFrame({"x": rng.normal(size=4000), "y": rng.normal(size=4000)})
    table["w"] = np.exp(0.7 * table.x.clip(upper=2))
    model = asp.fit(table, weights="w")
    assert model.check(table).pvalue.min() > 0.01
    assert model.check(table[["x", "y"]], weights=table.w).equals(model.check(table))
    assert worst(model, table[["x", "y"]])[0] == {"x"}
    counted = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv"), "n": [400, 100, 100, 400]})
    assert worst(asp.fit(counted, terms=1, counts="n"), counted)[0] == {"a", "b"}
