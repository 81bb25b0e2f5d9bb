"""The search finds the dependence that is there, whatever the columns hold."""

from functools import cache
from itertools import chain, combinations, combinations_with_replacement, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from truth import KINDS, column_of, declared, markov_chain, read_titanic

import anovaspline as asp

seeds = st.integers(0, 2**32 - 1)
# A rare flag splits its rows too unevenly to take part in a triple that leaves no trace in pairs.
SPLITTABLE = [kind for kind in KINDS if kind != "rare flag"]


def planted(kinds, n, seed, others=0):
    """Columns a, b (and c) of these kinds with a strong dependence, beside independent `others`.

    Two columns have latent correlation 0.9. Of three, each pair is independent, and the product
    of the latent signs is positive in 97% of rows.
    """
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(len(kinds) + others, n))
    if len(kinds) == 2:
        z[1] = 0.9 * z[0] + np.sqrt(0.19) * z[1]
    else:
        z[2] = np.abs(z[2]) * np.sign(z[0] * z[1]) * np.where(rng.random(n) < 0.97, 1, -1)
    names = [*"abc"[: len(kinds)], *(f"other{k}" for k in range(others))]
    kinds = dict(zip(names, [*kinds, *rng.choice(list(KINDS), others)], strict=True))
    table = pd.DataFrame({name: column_of(kinds[name], z[j]) for j, name in enumerate(names)})
    return table, declared(kinds)


@pytest.mark.parametrize("kinds", list(combinations_with_replacement(KINDS, 2)), ids="-".join)
def test_a_pair_of_any_kinds_is_found(kinds):
    for n, others in product((200, 5000), (0, 4)):
        table, columns = planted(kinds, n, seed=n + others, others=others)
        assert ("a", "b") in asp.fit(table, columns=columns).terms, (n, others)


@settings(max_examples=40)
@given(
    st.tuples(*[st.sampled_from(SPLITTABLE)] * 3),
    st.sampled_from([200, 5000]),
    st.sampled_from([0, 4]),
    seeds,
)
def test_a_triple_of_any_kinds_is_found(kinds, n, others, seed):
    table, columns = planted(kinds, n, seed, others)
    assert ("a", "b", "c") in asp.fit(table, columns=columns).terms


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from(SPLITTABLE), min_size=2, max_size=3), st.sampled_from([0, 3]), seeds
)
def test_many_rows_do_not_hide_a_dependence(kinds, others, seed):
    table, columns = planted(kinds, 200_000, seed, others)
    assert tuple("abc"[: len(kinds)]) in asp.fit(table, columns=columns).terms


def rewritten(table, rng):
    """The same rows with other level names, in another column order and in other units."""
    table = table[rng.permutation(table.columns)].copy()
    for name, column in table.items():
        if column.dtype.kind == "f":
            table[name] = column * 10.0 ** rng.choice([-6, -3, 3])
        elif pd.api.types.is_string_dtype(column):
            levels = column.unique()
            table[name] = column.map(
                dict(zip(levels, map(str, rng.random(len(levels))), strict=True))
            )
    return table


@given(st.tuples(*[st.sampled_from([kind for kind in KINDS if kind != "hour"])] * 2), seeds)
def test_how_a_table_is_written_changes_neither_its_terms_nor_its_unusual_rows(kinds, seed):
    rng = np.random.default_rng([seed, 1])
    table, _ = planted(kinds, 4000, seed)
    table["c"] = column_of("zeros", rng.normal(size=4000))
    fresh = table[3500:].assign(b=np.r_[table["b"][3500:3950], table["b"][:50]])
    both = pd.concat([table[:3500], fresh.astype(table.dtypes)], ignore_index=True)
    expected = asp.fit(both[:1000]).tail_probability(both[3500:])
    changed = rewritten(both, rng)
    for rows, scored, slack in [
        (changed[:1000], changed[3500:], 0.02),
        (pd.concat([both[:1000]] * 7), both[3500:], 0.02),
        (both[:3500], both[3500:], 0.1),  # Other rows bring their own sampling error.
    ]:
        model = asp.fit(rows)
        assert ("a", "b") in model.terms
        found = model.tail_probability(scored)
        assert found[expected < 0.01].max(initial=0) < 0.01 + slack
        assert expected[found < 0.01].max(initial=0) < 0.01 + slack


@cache
def hierarchies(columns):
    """Every hierarchy on some columns that has all the main effects, as its largest terms."""
    terms = [s for k in range(2, columns + 1) for s in combinations(range(columns), k)]
    chosen = chain.from_iterable(combinations(terms, k) for k in range(len(terms) + 1))
    mains = [(j,) for j in range(columns)]
    return [
        [*mains, *some] for some in chosen if not any(set(s) < set(t) for s in some for t in some)
    ]


def proportional_fit(counts, terms):
    """The maximum likelihood table of probabilities, by iterative proportional fitting."""
    fitted = np.full(counts.shape, 1 / counts.size)
    for term in terms * 25:
        others = tuple(j for j in range(counts.ndim) if j not in term)
        fitted *= (
            counts.sum(others, keepdims=True) / counts.sum() / fitted.sum(others, keepdims=True)
        )
    return fitted


@given(st.lists(st.integers(2, 4), min_size=3, max_size=4), st.sampled_from([2000, 50_000]), seeds)
def test_the_search_comes_close_to_the_best_hierarchy_by_exhaustion(levels, n, seed):
    rng = np.random.default_rng(seed)
    truth = np.ones(levels)
    for order, chance in ((1, 1), (2, 0.5), (3, 0.3)):
        for term in combinations(range(len(levels)), order):
            shape = [k if j in term else 1 for j, k in enumerate(levels)]
            truth = truth * np.exp(0.7 * rng.normal(size=shape) * (rng.random() < chance))
    truth /= truth.sum()
    counts = rng.multinomial(n, truth.ravel()).reshape(levels)
    # A little is added to each cell, or a hierarchy with an empty margin would score −inf.
    best = max(
        np.sum(truth * np.log(proportional_fit(counts + 0.05, terms)))
        for terms in hierarchies(len(levels))
    )
    cells = pd.DataFrame(np.ndindex(*levels)).astype(str)
    model = asp.fit(cells, counts=counts.ravel())
    assert truth.ravel() @ model.logpdf(cells) > best - 0.02


@pytest.mark.parametrize("agreement", [0.9, 1.0])
@pytest.mark.parametrize("dtype", [bool, int])
def test_two_flags_that_agree(rng, agreement, dtype):
    a = rng.random(5000) < 0.5
    table = pd.DataFrame({"a": a, "b": a ^ (rng.random(5000) > agreement)}).astype(dtype)
    drawn = asp.fit(table).sample(50_000, seed=0)
    assert (drawn["a"] == drawn["b"]).mean() == pytest.approx(agreement, abs=0.015)


@pytest.mark.parametrize(("n", "share"), [(200, 0.06), (5000, 0.01), (200_000, 0.0002)])
def test_a_rare_flag_and_its_exact_copy(rng, n, share):
    flag = np.arange(n) < share * n
    model = asp.fit({"a": flag, "b": flag, "z": rng.normal(size=n)})
    assert model.marginal("a", "b").condition({"a": True}).pdf([True]) > 0.85


def test_a_column_with_an_exact_copy_still_shows_its_other_dependences(rng):
    a, b = rng.random((2, 3000)) < 0.5
    z = rng.normal(size=3000) + 2 * b + 0.6 * (a - 0.5)
    drawn = asp.fit({"a": a, "copy": a, "b": b, "z": z, "w": z + 3 * a + rng.normal(size=3000)})
    means = drawn.sample(50_000, seed=0).groupby(["b", "a"])["z"].mean()
    assert means.diff().iloc[[1, 3]].tolist() == pytest.approx([0.6, 0.6], abs=0.12)


@pytest.mark.parametrize("as_rows", [False, True])
def test_titanic(oracles, as_rows):
    cells, rows = read_titanic(oracles)
    model = asp.fit(rows) if as_rows else asp.fit(cells, counts="Freq")
    for sex, survived in (("Female", 0.73), ("Male", 0.21)):
        density = model.condition({"Sex": sex}).marginal("Survived")
        assert density.pdf(["Yes"]) == pytest.approx(survived, abs=0.02)


def test_berkeley_admissions(oracles):
    table = pd.read_json(oracles / "loglin.json", typ="series")["UCBAdmissions"]
    cells = pd.DataFrame(table["cells"], columns=table["variables"])
    assert asp.Terms("Admit*Dept + Gender*Dept") <= asp.fit(cells, counts=table["counts"]).terms


@pytest.mark.parametrize("n", [5000, 200_000])
def test_two_ratings(rng, n):
    latent, _ = markov_chain(rng, n, 2, correlation=0.7)
    ratings = np.digitize(latent, stats.norm.ppf([0.1, 0.3, 0.6, 0.85])) + 1
    drawn = asp.fit(ratings).sample(50_000, seed=0)
    assert drawn.corr().iloc[0, 1] == pytest.approx(np.corrcoef(ratings.T)[0, 1], abs=0.03)


def test_a_chain_of_many_more_columns_than_rows(rng):
    rows, _ = markov_chain(rng, 50, 200, correlation=0.7)
    pairs = {s for s in asp.fit(rows).terms if len(s) == 2}
    chain = {(f"x{j}", f"x{j + 1}") for j in range(199)}
    assert len(pairs & chain) >= 140
    assert len(pairs - chain) <= 20


def test_independent_columns_of_every_kind_stay_independent():
    orders = []
    for seed, n in enumerate([200, 5000] * 10):
        z = np.random.default_rng(seed).normal(size=(len(KINDS), n))
        table = {kind: column_of(kind, latent) for kind, latent in zip(KINDS, z, strict=True)}
        orders.append(
            asp.fit(table, columns=declared(dict(zip(KINDS, KINDS, strict=True)))).terms.order
        )
    assert orders.count(1) >= 18
