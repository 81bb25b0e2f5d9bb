import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats
from truth import markov_chain, mass_by_importance, mass_on_grid

import anovaspline as asp

DRAWS = {
    "normal": lambda rng, z: z + rng.normal(size=len(z)),
    "heavy": lambda rng, z: z + rng.standard_cauchy(len(z)),
    "decades": lambda rng, z: np.exp(3 * z + rng.normal(size=len(z))),
    "zeros": lambda rng, z: np.maximum(z + rng.normal(size=len(z)), 0),
    "rounded": lambda rng, z: np.round(z + rng.normal(size=len(z)), 1),
    "counts": lambda rng, z: rng.poisson(np.exp(z)),
    "big counts": lambda rng, z: rng.poisson(np.exp(3 * z)),
    "few values": lambda rng, z: rng.choice([0.1, 0.25, 7.0], len(z)),
    "labels": lambda rng, z: np.array(list("abc"))[np.digitize(z, [-1, 0.5])],
    "constant": lambda rng, z: np.full(len(z), 7),
    "clusters": lambda rng, z: 1e3 * (z > 0) + rng.normal(size=len(z)),
    "function": lambda rng, z: z**3,
    "huge": lambda rng, z: 1e100 * z,
}


@settings(max_examples=80)
@example(["clusters"], 3, "auto", 0)
@given(
    st.lists(st.sampled_from(sorted(DRAWS)), min_size=1, max_size=3),
    st.sampled_from([2, 3, 6, 20, 300]),
    st.sampled_from(["auto", 2]),
    st.integers(0, 1000),
)
def test_any_table_gives_a_normalised_model_or_our_error(kinds, n, terms, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    table = pd.DataFrame({f"c{j}": DRAWS[kind](rng, z) for j, kind in enumerate(kinds)})
    try:
        model = asp.fit(table, terms)
    except asp.DataError as error:
        assert "linear function" in str(error)
        return
    assert np.isfinite(model.logpdf(table)).all()
    assert model.loglik == pytest.approx(model.logpdf(table).sum(), rel=1e-6, abs=1e-6)
    assert model.contributions(table).sum("term").values == pytest.approx(model.logpdf(table))
    assert np.isfinite(model.logpdf(model.sample(50, seed=0))).all()
    assert total_mass(model.marginal("c0")) == pytest.approx(1, abs=5e-3)


def total_mass(density):
    """One column's pdf, summed over its levels or integrated between its quantiles."""
    (kind,) = density.kinds.values()
    if isinstance(kind, asp.Categorical):
        return density.pdf([*kind.levels, "any other label"]).sum()
    edges = np.unique(density.ppf(np.linspace(1e-4, 1 - 1e-4, 2000)))
    fine = np.interp(np.arange(0, len(edges) - 0.99, 0.125), np.arange(len(edges)), edges)
    if isinstance(kind, asp.Discrete):
        fine = np.unique(np.r_[fine[0] - 1, fine.round()])
        return density.pdf(np.ceil((fine[1:] + fine[:-1]) / 2)) @ np.diff(fine)
    middles = (fine[1:] + fine[:-1]) / 2
    smooth = density.pdf(middles) * np.diff(fine)
    return smooth[~np.isin(middles, kind.atoms)].sum() + density.pdf(list(kind.atoms)).sum()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"smoothing": 1e-3},
        {"smoothing": {"a*b": 1.0, ("a",): 1e-6}},
        {"partition": asp.Quantile(4)},
        {"partition": asp.Regular(2), "smoothing": 0},
        {"partition": asp.Breaks([0.5, 2]), "basis": asp.Legendre(1)},
        {"partition": "regular", "basis": asp.BSpline(2)},
        {"partition": asp.Irregular(12), "basis": asp.Legendre(1)},
        {"columns": {"a": asp.Continuous(lower=0, transform="log")}},
        {"columns": {"a": asp.Continuous(0, partition=asp.Regular(4), transform="asinh")}},
    ],
    ids=str,
)
def test_mass_is_one_on_an_independent_grid(rng, options):
    a = rng.gamma(3, size=800) / 2
    table = pd.DataFrame({"a": a, "b": np.sin(2 * a) + 0.7 * rng.normal(size=800)})
    model = asp.fit(table, 2, **options)
    assert mass_on_grid(model, table, 2500) == pytest.approx(1, abs=3e-3)


def test_a_ring_is_normalised_and_accurate(rng):
    ring = np.roll(np.eye(6), 1, axis=0)
    truth = stats.multivariate_normal(cov=np.linalg.inv(np.eye(6) - 0.4 * (ring + ring.T)))
    rows = truth.rvs(4000, random_state=rng)
    model = asp.fit(rows, [(f"x{j}", f"x{(j + 1) % 6}") for j in range(6)])
    mass, error = mass_by_importance(model, rows)
    assert model.diagnostics.method == "exact"
    assert mass == pytest.approx(1, abs=4 * error)
    fresh = truth.rvs(20_000, random_state=rng)
    assert np.mean(truth.logpdf(fresh) - model.logpdf(fresh)) < 0.03


def test_a_chain_of_100_columns_is_exact(rng):
    rows, truth = markov_chain(rng, 4000, 100)
    model = asp.fit(rows[:2000], [(f"x{j}", f"x{j + 1}") for j in range(99)])
    assert model.diagnostics.method == "exact"
    assert 0 < np.mean(truth.logpdf(rows[2000:]) - model.logpdf(rows[2000:])) < 100 * 0.004


def test_heavy_smoothing_gives_the_gaussian_estimate(rng):
    rows = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 500)
    model = asp.fit(rows, 2, columns=asp.Continuous(-8, 8), partition=asp.Regular(4), smoothing=1e5)
    expected = stats.multivariate_normal(rows.mean(axis=0), np.cov(rows.T, bias=True))
    assert model.logpdf(rows) == pytest.approx(expected.logpdf(rows), abs=1e-3)
    assert model.dimension == pytest.approx(5, abs=0.01)


def test_an_empty_corner_names_its_term_and_region(rng):
    rows = rng.random((3000, 2))
    rows = rows[rows.min(axis=1) < 0.5]
    options = {
        "columns": asp.Continuous(0, 1),
        "basis": asp.BSpline(1),
        "partition": asp.Regular(2),
    }
    with pytest.raises(
        asp.NotIdentifiableError, match=r"phi\(x0,x1\).*0\.5\d* ≤ x0 .* and 0\.5\d* ≤ x1"
    ):
        asp.fit(rows, 2, smoothing=0, **options)
    assert asp.fit(rows, 2, **options).diagnostics.identifiable is False
    with pytest.raises(asp.NotIdentifiableError, match="a = 'u' and b = 'y'"):
        asp.fit({"a": list("uuvvvv"), "b": list("xxxyxy")}, 2, smoothing=0)


def test_the_penalty_chooses_each_columns_pieces(rng):
    a = rng.choice(5, 6000, p=[0.1, 0.4, 0.1, 0.3, 0.1]) + rng.random(6000)
    b = rng.choice(2, 6000, p=[0.7, 0.3]) + rng.random(6000)
    options = {"basis": asp.Legendre(0), "partition": asp.Regular(), "smoothing": 0}
    model = asp.fit(
        {"a": a / 5, "b": b / 2}, 1, columns=asp.Continuous(0, 1), penalty="bic", **options
    )
    assert [len(model.breaks(name)) - 1 for name in "ab"] == [5, 2]
    chosen = model.selection.query("chosen").iloc[0]
    assert (chosen["loglik"], chosen["dimension"]) == pytest.approx((model.loglik, 5))


def test_categorical_options():
    labels = ["a"] * 50 + ["b"] * 30 + ["rare", "rarer"] + [None] * 18
    model = asp.fit({"g": labels}, columns=asp.Categorical(other=True, missing_level=True))
    assert model.pdf(["a", "b", "never seen", None]) == pytest.approx(
        [0.5, 0.3, 0.02, 0.18], abs=0.01
    )
    assert model.sample(5000, seed=0)["g"].isna().mean() == pytest.approx(0.18, abs=0.02)
    with pytest.raises(asp.DataError, match="'rare', which is not among its levels"):
        asp.fit({"g": labels}, columns=asp.Categorical(["a", "b"]))


def test_resolved_kinds_give_the_same_model(mixed):
    table, model = mixed
    assert asp.fit(table, columns=model.kinds).logpdf(table) == pytest.approx(model.logpdf(table))


def test_the_table_is_not_modified_and_the_model_pickles(mixed):
    table, model = mixed
    copy = table.copy()
    asp.fit(table, 1)
    pd.testing.assert_frame_equal(table, copy)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).logpdf(table), model.logpdf(table))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": "a*z"}, "'z'"),
        ({"terms": 0}, "terms=0"),
        ({"columns": {"z": asp.Discrete()}}, "'z'"),
        ({"columns": {"a": "discrete"}}, "asp.Discrete"),
        ({"columns": asp.Discrete()}, "'a' is Discrete but holds"),
        ({"smoothing": -1}, "smoothing=-1"),
        ({"weights": [1, 2]}, "shape"),
        ({"weights": -np.ones(50)}, "-1.0"),
        ({"counts": np.full(50, 1.5)}, "weights="),
        ({"given": ["a", "b"]}, "no column to model"),
        ({"missing": "keep"}, "'keep'"),
        ({"basis": 3}, "basis=3"),
        (
            {"partition": asp.Breaks([-99, 0]), "columns": asp.Continuous(-9, 9)},
            "outside its bounds",
        ),
    ],
    ids=str,
)
def test_bad_arguments_are_named(rng, options, message):
    with pytest.raises(asp.DataError, match=message):
        asp.fit({"a": rng.normal(size=50), "b": rng.normal(size=50)}, **options)


@pytest.mark.parametrize(("columns", "terms"), [(200, 3), (201, 2), (1001, "auto")])
def test_too_large_a_model_is_refused(columns, terms):
    with pytest.raises(asp.TooLargeError, match="Use"):
        asp.fit(np.empty((0, columns)), terms)


def loglik(rows):
    return asp.fit(rows).loglik


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fits_agree_across_threads_and_forks(rng, monkeypatch):
    rows, _ = markov_chain(rng, 140_000, 2)
    expected = loglik(rows)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(loglik, [rows, rows[::-1]])) == pytest.approx(
            [expected] * 2, rel=1e-12
        )
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(loglik, [rows]).get(60) == pytest.approx(expected, rel=1e-12)


def test_progress_goes_to_standard_error(rng, capsys):
    asp.fit(rng.normal(size=100))
    assert capsys.readouterr() == ("", "")
    asp.fit(rng.normal(size=100), progress=True)
    assert "anovaspline: step" in capsys.readouterr().err


def test_weights_are_scale_free_to_the_ends_of_the_floats_and_follow_their_index(rng):
    table = pd.DataFrame({"x": rng.normal(size=200)})
    weights = np.exp(table["x"])
    logliks = [asp.fit(table, weights=scale * weights).loglik for scale in (1, 1e-170, 1e160)]
    assert logliks == pytest.approx([logliks[0]] * 3)
    with pytest.raises(asp.DataError, match="another index"):
        asp.fit(table.sort_values("x"), weights=weights)


def test_times_keep_their_zone_and_are_read_in_any(rng):
    zone = timezone(timedelta(hours=5, minutes=30))
    times = pd.Timestamp("2024-03-31", tz=zone) + pd.to_timedelta(rng.normal(size=200), unit="D")
    model = asp.fit({"t": times})
    assert model.sample(1, seed=0)["t"][0].utcoffset() == zone.utcoffset(None)
    first, second = model.logpdf(["2024-03-31T02:00+01:00", "2024-03-31T03:00+02:00"])
    assert first == second == model.logpdf("2024-03-31 06:30")


def test_a_huge_unsmoothed_term_is_refused_before_its_gram_matrix(rng):
    with pytest.raises(asp.TooLargeError, match="The limit is 8,000"):
        asp.fit(rng.random((60_000, 2)), 2, partition=asp.Regular(200), smoothing=0)
