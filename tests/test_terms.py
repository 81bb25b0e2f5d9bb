import pickle
from itertools import combinations

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anovaspline as asp
from anovaspline import Terms

hierarchies = st.lists(
    st.sets(st.sampled_from("abcde"), min_size=1, max_size=3).map(sorted), min_size=1
)


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("a*b + a*c", "a*b + a*c"),
        ("a:b", "a*b"),
        ("(a + b + c)**2", "a*b + a*c + b*c"),
        ("(a + b + c)^3 - b:c", "a*b + a*c"),
        ("a*(b + c)", "a*b + a*c"),
        ([("c", "a"), "b"], "b + a*c"),
        (2, "a*b + a*c + b*c"),
        (9, "a*b*c"),
    ],
)
def test_spellings(spelling, expected):
    assert str(Terms(spelling, columns=["a", "b", "c"])) == expected


def test_is_a_value():
    terms = Terms("b*a + c")
    assert ("a", "b") in terms
    assert {terms: 1}[Terms("c + a:b")] == 1
    assert pickle.loads(pickle.dumps(terms)) == terms
    assert terms.remove("a") == Terms("b + c")
    assert terms.order == 2
    assert set(terms.addable()) == {("b", "c"), ("a", "c")}
    assert terms.removable() == (("b", "a"),)


@given(hierarchies)
def test_is_closed_under_subsets(listed):
    terms = Terms(listed)
    assert all(r in terms for s in terms for r in combinations(s, len(s) - 1) if r)
    assert all(len(terms.add(s)) == len(terms) + 1 for s in terms.addable())
    assert all(len(terms.remove(s)) == len(terms) - 1 for s in terms.removable())


@given(hierarchies, st.sets(st.sampled_from("cde")))
def test_separation_matches_graph_search(listed, blocked):
    terms = Terms([*listed, *"abcde"])
    graph = nx.Graph([s for s in terms if len(s) == 2])
    graph.add_nodes_from("ab")
    graph.remove_nodes_from(blocked)
    assert terms.separated("a", "b", given=blocked) != nx.has_path(graph, "a", "b")


@given(st.lists(st.lists(st.text(max_size=5), min_size=1, max_size=3), min_size=1, max_size=4))
def test_any_names_survive_their_own_formula(listed):
    assert Terms(str(Terms(listed))) == Terms(listed)


@settings(max_examples=400)
@given(st.text("ab2 +-*:^()`é", max_size=14))
def test_any_formula_parses_or_is_our_error(formula):
    try:
        terms = Terms(formula)
    except asp.DataError as error:
        assert repr(formula) in str(error)
    else:
        assert not terms or Terms(str(terms)) == terms


def test_mistakes_are_named():
    with pytest.raises(asp.DataError, match="Did you mean 'depth'"):
        Terms("dept*mag", ["depth", "mag"])
    with pytest.raises(asp.DataError):
        Terms("(" * 5000 + "a")
    with pytest.raises(asp.TooLargeError, match="1,333,500 terms"):
        Terms(3, range(200))
