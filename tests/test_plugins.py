from dataclasses import dataclass
from importlib.metadata import EntryPoint
from types import SimpleNamespace

import numpy as np
import pytest

import anovaspline as asp
from anovaspline import registry, testing


@dataclass(frozen=True)
class Powers(asp.Basis):
    fault: str = ""

    def size(self, breaks):
        return 3

    def evaluate(self, breaks, x):
        powers = {"no constant": [1, 2, 3], "redundant": [0, 1, 1]}.get(self.fault, [0, 1, 2])
        first = np.zeros(len(x), dtype=float if self.fault == "floats" else int)
        return first + (self.fault == "overrun") * (x == 1), x[:, None] ** powers


def plugin(hook="anovaspline_bases", **classes):
    return SimpleNamespace(**{hook: asp.hookimpl(lambda: classes)})


GOOD, MISSPELT, CLASH = (
    plugin(powers=Powers),
    plugin("anovaspline_basis", x=Powers),
    plugin(y=Powers, bspline=Powers),
)


@pytest.fixture(autouse=True)
def fresh_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registry", None)


def test_built_ins_conform():
    built_in = asp.plugins()[0]
    for name in built_in.bases:
        testing.check_basis(name)
    for basis in (asp.BSpline(0), asp.BSpline(1), asp.BSpline(4, 1), asp.Legendre(0)):
        testing.check_basis(basis)
    for name in built_in.partitions:
        testing.check_partition(name)
    for name in built_in.penalties:
        testing.check_penalty(name)
    assert {"aic", "bic", "castellan", "br", "penA", "penB", "slope"} == set(built_in.penalties)


def test_a_registered_basis_fits_by_name(rng):
    asp.register(GOOD)
    testing.check_basis("powers")
    rows = rng.beta(2, 2, (500, 2))
    ours, theirs = (
        asp.fit(rows, 2, basis=b, partition=asp.Regular(1), smoothing=0)
        for b in (asp.BSpline(2), "powers")
    )
    assert theirs.logpdf(rows) == pytest.approx(ours.logpdf(rows), abs=1e-6)


def test_faulty_plugins_are_named_and_stop_no_other(monkeypatch):
    found = {
        "a-broken": ImportError("no module named gone"),
        "b-clash": CLASH,
        "c-misspelt": MISSPELT,
        "d-good": GOOD,
    }

    def load(entry):
        if isinstance(found[entry.name], Exception):
            raise found[entry.name]
        return found[entry.name]

    monkeypatch.setattr(EntryPoint, "load", load)
    monkeypatch.setattr(
        registry, "entry_points", lambda group: [EntryPoint(name, name, group) for name in found]
    )
    with pytest.warns(UserWarning, match="was not loaded"):
        errors = {info.name: info.error for info in asp.plugins()}
    assert "no module named gone" in errors["a-broken"]
    assert "'bspline' is taken" in errors["b-clash"]
    assert "'anovaspline_basis' is not a hook" in errors["c-misspelt"]
    assert errors["d-good"] is None
    assert registry.find(asp.Basis, "powers") is Powers
    assert registry.find(asp.Basis, "bspline") is asp.BSpline
    with pytest.raises(asp.PluginError, match=r"No basis is named 'y'.*'b-clash' failed"):
        registry.find(asp.Basis, "y")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no constant", "include the constant"),
        ("redundant", "span only 2"),
        ("floats", "integers"),
        ("overrun", "x = 1"),
    ],
)
def test_check_basis_says_what_is_wrong(fault, message):
    with pytest.raises(asp.PluginError, match=message):
        testing.check_basis(Powers(fault))


def test_a_run_past_the_end_never_reaches_the_kernels(rng):
    with pytest.raises(asp.PluginError, match="0 <= first <= size - width"):
        asp.fit(rng.random(50), basis=Powers("overrun"), partition=asp.Regular(1))


def test_the_other_checks_say_what_is_wrong():
    @dataclass(frozen=True)
    class Unit(asp.Partition):
        def candidates(self, column):
            return [np.array([0.0, 1.0])]

    @dataclass(frozen=True)
    class Scalar(asp.Penalty):
        def __call__(self, candidates):
            return 1.0

    class Loose(Powers):
        pass

    with pytest.raises(asp.PluginError, match=r"must run from column\.lower"):
        testing.check_partition(Unit)
    with pytest.raises(asp.PluginError, match="one number for each candidate"):
        testing.check_penalty(Scalar)
    with pytest.raises(asp.PluginError, match="frozen=True"):
        testing.check_basis(Loose)


def test_hooks_may_have_other_names_and_may_be_optional():
    class Plugin:
        @asp.hookimpl(specname="anovaspline_bases")
        def first(self):
            return {"powers": Powers}

        @asp.hookimpl(specname="anovaspline_bases")
        def second(self):
            return {"monomials": Powers}

        @asp.hookimpl(optionalhook=True)
        def anovaspline_of_a_later_release(self, argument):
            raise AssertionError("An unknown hook must not be called.")

    asp.register(Plugin(), "mine")
    assert asp.plugins()[-1] == registry.PluginInfo("mine", bases=("powers", "monomials"))
    assert registry.find(asp.Basis, "monomials") is Powers


def test_two_functions_of_one_plugin_may_not_claim_one_name():
    mark = asp.hookimpl(specname="anovaspline_bases")
    twice = SimpleNamespace(a=mark(lambda: {"x": Powers}), b=mark(lambda: {"x": Powers}))
    with pytest.raises(asp.PluginError, match="'x' is taken"):
        asp.register(twice)
    assert not registry._loaded().manager.is_registered(twice)
