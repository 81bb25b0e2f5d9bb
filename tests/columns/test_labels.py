"""Columns of labels: many levels, rare ones, ordered ones and unseen ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_tables import level_means, long_tail, named, one_correlated_level, rare_shifts, towns
from scipy import integrate, stats

import anovaspline as asp


@pytest.mark.parametrize("given", [(), ["g"]])
@pytest.mark.parametrize(("levels", "n", "bound"), [(200, 50_000, 0.04), (1000, 20_000, 0.1)])
def test_every_level_has_its_own_mean(rng, levels, n, bound, given):
    means, table = level_means(rng, levels, n)
    model = asp.fit(table, given=given)
    medians = model.quantile("x", 0.5, {"g": named(np.arange(levels))})[:, 0]
    assert np.sqrt(np.mean((medians - means) ** 2)) < bound


@pytest.mark.parametrize("terms", ["auto", "g*x"])
def test_two_rare_levels_stand_out(rng, terms):
    model = asp.fit(rare_shifts(rng), terms)
    means = [model.condition({"g": f"l{k:04d}"}).mean()["x"] for k in range(40)]
    assert means[38:] == pytest.approx([1, -1], abs=0.3)
    assert np.std(means[:38]) < 0.06  # Unshrunk, the others would spread by 0.09.


def test_towns_stay_in_their_regions(rng):
    table = towns(rng)
    drawn = asp.fit(table).sample(50_000, seed=0)
    assert (
        np.mean(drawn.region != drawn.town.map(dict(zip(table.town, table.region, strict=True))))
        < 0.01
    )


@pytest.mark.parametrize("levels", [2, 40])
def test_a_dependence_within_one_level(rng, levels):
    table = one_correlated_level(rng, levels)
    model = asp.fit(table)
    inside, outside = (
        model.condition({"g": table.g[row]}).sample(20_000, seed=0).corr().x.y
        for row in (0, 19_999)
    )
    assert inside == pytest.approx(-0.8, abs=0.12)
    assert outside == pytest.approx(0, abs=0.08)


def test_many_levels_that_do_not_matter_get_no_term():
    found = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        table = {
            "a": named(rng.zipf(1.5, 1500).clip(max=300)),
            "b": named(rng.integers(60, size=1500)),
            "flag": rng.random(1500) < 0.02,
            "x": rng.lognormal(size=1500),
        }
        found += any(len(term) > 1 for term in asp.fit(table).terms)
    assert found <= 2


def test_independence_given_many_levels():
    pvalues = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        codes, (u, v), (e, f) = (
            rng.integers(60, size=2000),
            *(rng.normal(size=(2, n)) for n in (60, 2000)),
        )
        table = {"g": named(codes), "a": u[codes] + e, "b": (u + v)[codes] + f}
        pvalues.append(asp.independence_test(table, "a", "b", given=["g"]).pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_the_independence_test_sees_every_level(rng):
    assert asp.independence_test(rare_shifts(rng), "g", "x").pvalue < 1e-10
    assert asp.independence_test(towns(rng), "town", "region").pvalue < 1e-10
    table = pd.DataFrame({key: named(rng.integers(30, size=1000)) for key in "ab"})
    table["x"] = rng.normal(size=1000)
    assert min(asp.independence_test(table, "a", other).pvalue for other in "bx") > 0.01


@pytest.mark.parametrize(("n", "exponent"), [(3000, 1.6), (30_000, 1.3)])
def test_unseen_labels_share_the_good_turing_mass(rng, n, exponent):
    table, fresh = long_tail(rng, n, exponent), long_tail(rng, n, exponent)
    model, counts = asp.fit(table), table.g.value_counts()
    assert (len(counts) > 1000) == (n > 3000)  # The larger table has its rarest labels pooled.
    assert np.isfinite(model.logpdf(fresh)).all()
    margin = model.marginal("g")
    seen, unseen = margin.pdf(counts.index.to_numpy()), margin.pdf(["never seen"])[0]
    assert unseen == pytest.approx(np.sum(counts == 1) / n)
    assert seen.sum() + unseen == pytest.approx(1, abs=1e-6)
    assert seen == pytest.approx((1 - unseen) * counts.to_numpy() / n, rel=0.5)
    drawn = model.sample(n, seed=0).g
    assert drawn.isin(counts.index).all()
    assert drawn.isin(counts.index[counts == 1]).mean() == pytest.approx(unseen, rel=0.5)
    assert np.allclose(model.contributions(fresh[:200]).sum("term"), model.logpdf(fresh[:200]))


def test_an_unseen_label_says_nothing_of_the_other_columns(rng):
    _, table = level_means(rng, 100, 600)
    rows = pd.DataFrame({"g": "new", "x": np.linspace(-8, 8, 801)})
    joint, conditional = asp.fit(table[:500]), asp.fit(table[:500], given=["g"])
    expected = joint.marginal("g").logpdf(["new"]) + joint.marginal("x").logpdf(rows.x)
    assert joint.logpdf(rows) == pytest.approx(expected, abs=5e-3)
    assert joint.condition({"g": "new"}).mean().x == pytest.approx(joint.mean().x)
    assert integrate.trapezoid(conditional.pdf(rows), rows.x) == pytest.approx(1, abs=2e-3)
    low, high = conditional.quantile("x", [0.1, 0.9], rows[:1])[0]
    assert [low, high] == pytest.approx(table.x.quantile([0.1, 0.9]), abs=0.35)
    assert conditional.condition({"g": "new"}).sample(5000, seed=0).x.std() == pytest.approx(
        1, abs=0.2
    )
    assert conditional.impute(rows[:3].assign(x=np.nan), seed=0).x.notna().all()
    assert 0.2 < conditional.tail_probability(rows[400:401])[0] <= 1


def test_types_and_stated_levels_stay_closed(rng):
    table = long_tail(rng, 500)[["g"]]
    stated = asp.Categorical(table.g.unique())
    for model in asp.fit(table.astype("category")), asp.fit(table, columns={"g": stated}):
        assert model.logpdf(["never seen"])[0] == -np.inf
        assert model.pdf(table.g.unique()).sum() == pytest.approx(1)
    assert asp.fit({"flag": np.arange(500) == 0}).pdf([True, False]).sum() == pytest.approx(1)
    assert asp.fit({"g": rng.choice(["a", "b"], 500)}).logpdf(["c"])[0] == -np.inf


def test_a_category_without_rows_is_possible_but_never_drawn():
    column = pd.Categorical(["a", "b"] * 50, ["a", "b", "c", "d"])
    model = asp.fit({"g": column})
    p = model.pdf(["a", "b", "c", "d", "e"])
    assert p.sum() == pytest.approx(1)
    assert p[2] == p[3] > 0 == p[4]
    assert set(model.sample(5000, seed=0).g) == {"a", "b"}


@pytest.mark.parametrize("declared", [False, True])
def test_ordered_levels_use_their_order(rng, declared):
    codes = rng.integers(12, size=5300)
    x, names = 0.25 * codes + rng.normal(size=5300), list("mzaqwbrtcyde")
    labels = np.array(names)[codes] if declared else pd.Categorical.from_codes(codes, names, True)
    kinds = {"g": asp.Categorical(names, ordered=True)} if declared else None

    def score(column, kinds=None):
        table = pd.DataFrame({"g": column, "x": x})
        return asp.fit(table[:300], columns=kinds).logpdf(table[300:]).mean()

    assert score(labels, kinds) > score(codes + 1) - 0.03
    assert score(labels, kinds) > score(labels, {"g": asp.Categorical(names, ordered=False)})


def test_text_cannot_be_ordered_without_its_levels():
    with pytest.raises(asp.DataError, match=r"'g' is text.*List them in order"):
        asp.fit({"g": ["low", "high"] * 9}, columns=asp.Categorical(ordered=True))


@given(
    st.integers(0, 100), st.sampled_from(["a*x", "a*b", "a*x + b*x + a*b", "a*b*x", "a*c*x + b"])
)
def test_the_mass_is_one_by_brute_force(seed, terms):
    rng = np.random.default_rng(seed)
    a, c = rng.integers(14, size=600), rng.random(600) < 0.3
    b = np.where(rng.random(600) < 0.5, a % 11, rng.integers(11, size=600))
    x = rng.beta(2 + a % 3 + c, 2 + b % 2)
    table = pd.DataFrame({"a": pd.Categorical(a), "b": pd.Categorical(b), "c": c, "x": x})
    model = asp.fit(table, terms + " + x", columns={"x": asp.Continuous(0, 1)})
    values = {"a": range(14), "b": range(11), "c": [False, True], "x": (np.arange(200) + 0.5) / 200}
    grid = pd.MultiIndex.from_product([values[k] for k in model.columns], names=model.columns)
    assert model.pdf(grid.to_frame()).sum() / 200 == pytest.approx(1, abs=3e-3)
    assert np.allclose(model.contributions(table).sum("term"), model.logpdf(table))


def test_components_of_many_levels_are_centred_and_their_bands_cover(rng):
    means, table = level_means(rng, 40, 4000)
    table["x"] = means[table.g.str[1:].astype(int)] * 0.3 + rng.normal(size=4000)
    model = asp.fit(table)
    parts = model.contributions(table).to_pandas()
    assert parts["phi(g,x)"].groupby(table.g).mean().abs().max() < 1e-5
    assert parts["phi(g,x)"].corr(table.x) == pytest.approx(0, abs=1e-3)
    # Each level's slope in x is its mean less the common one.
    φ = model.component("g", "x", grid={"x": [-1.0, 1.0]})
    slopes, errors = φ.diff("x").values[:, 0] / 2, φ.phi_stderr.mean("x").values
    misses = np.abs(slopes - 0.3 * (means - means.mean())) / errors
    assert np.mean(misses < 1.96) >= 0.85
    assert errors.mean() == pytest.approx(0.1, abs=0.03)  # 1 / √100, a little shrunk.
    assert model.component("g").phi_stderr.mean() == pytest.approx(0.1, abs=0.02)


def test_a_model_of_many_levels_does_everything(rng, tmp_path):
    table = towns(rng)[:1500].assign(word=long_tail(rng, 1500).g)
    table["x"] = table.region.str[1:].astype(int) / 10 + rng.normal(size=1500)
    model = asp.fit(table, links=False)
    model.save(tmp_path / "model.nc")
    loaded = asp.load(tmp_path / "model.nc")
    assert np.array_equal(loaded.logpdf(table), model.logpdf(table))
    assert loaded.sample(50, seed=0).equals(model.sample(50, seed=0))
    assert loaded.component("town", "region").identical(model.component("town", "region"))
    for term in loaded.terms:
        assert (loaded.component(*term, grid=5).phi_stderr > 0).all()
    loaded.report(tmp_path / "report.html", table)
    smaller, divergence = loaded.project("region*x")
    assert divergence == pytest.approx(model.mutual_information("town", "region"), abs=0.05)
    assert smaller.mutual_information("town", "region") == pytest.approx(0, abs=1e-6)
    assert loaded.graph().importance.max() == pytest.approx(divergence, abs=0.05)


def test_many_classes_given_a_number(rng):
    centres, codes = rng.normal(size=30) * 2, rng.integers(30, size=6000)
    table = pd.DataFrame({"g": named(codes), "x": centres[codes] + rng.normal(size=6000)})
    model = asp.fit(table[:3000], given=["x"])
    heights = stats.norm.pdf(table.x.to_numpy()[3000:, None], centres)
    truth = np.log(heights[np.arange(3000), codes[3000:]] / heights.sum(axis=1))
    assert truth.mean() - model.logpdf(table[3000:]).mean() < 0.03


def test_monte_carlo_says_that_it_pools_levels(rng):
    model = asp.fit(level_means(rng, 400, 1200)[1], "g*x", integration="monte-carlo")
    assert any("tell apart only" in note for note in model.diagnostics.notes)


def test_two_independent_labels_that_both_shift_a_number(rng):
    (a, b), (u, v) = (
        (rng.integers(k, size=12_000) for k in (120, 80)),
        (rng.normal(size=k) for k in (120, 80)),
    )
    table = pd.DataFrame(
        {"a": named(a), "b": named(b), "y": u[a] + v[b] + 0.5 * rng.normal(size=12_000)}
    )
    medians = asp.fit(table).quantile("y", 0.5, table[:2000])[:, 0]
    assert np.sqrt(np.mean((medians - (u[a] + v[b])[:2000]) ** 2)) < 0.2  # Means give 0.14.


def test_an_unseen_given_label_is_the_average_of_the_levels(rng):
    table = rare_shifts(rng)
    model, rows = asp.fit(table, given=["g"], columns={"g": asp.Categorical(open=True)}), {"x": 2.5}
    shares = table.g.value_counts(normalize=True)
    each = model.pdf(rows | {"g": shares.index})
    new, empty = model.pdf(rows | {"g": ["new", None]})
    assert new == empty == pytest.approx(each @ shares, rel=0.1)


def test_an_unseen_label_ranks_beside_the_rarest(rng):
    table = long_tail(rng, 3000)[["g"]]
    model, counts = asp.fit(table), table.g.value_counts()
    new, once, often = model.tail_probability(["new", counts.index[-1], counts.index[5]])
    assert new <= once < often
    assert np.isfinite(asp.fit(long_tail(rng, 3000)[["g"]], columns=model.kinds).logpdf(["new"]))


@pytest.mark.parametrize("levels", [12, 25])
def test_level_and_power_of_the_independence_test_on_two_labels(levels):
    rejected = {0: 0, 0.15: 0}
    for seed in range(30):
        rng = np.random.default_rng(seed)
        a, b = rng.integers(levels, size=(2, 600))
        for share in rejected:
            table = {"a": named(a), "b": named(np.where(rng.random(600) < share, a, b))}
            rejected[share] += asp.independence_test(table, "a", "b").pvalue < 0.05
    assert rejected[0] <= 3
    assert rejected[0.15] >= 27
