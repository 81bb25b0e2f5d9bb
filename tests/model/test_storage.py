import errno
import json
import os
import pickle
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import anovaspline as asp
from anovaspline import registry
from anovaspline.storage import schema

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def saved(mixed, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "mixed.nc"
    mixed[1].save(path)
    return path


def python(code, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, **options
    )


def test_a_new_process_gets_the_same_model(mixed, saved):
    table, model = mixed
    code = """
import pickle, sys, anovaspline as asp
model, table = asp.load(sys.argv[1]), pickle.load(sys.stdin.buffer)
results = model.logpdf(table), model.components(5), model.sample(50, seed=1), model.kinds
pickle.dump(results, sys.stdout.buffer)
"""
    logpdf, components, drawn, kinds = pickle.loads(
        python(code, saved, input=pickle.dumps(table), check=True).stdout
    )
    assert np.array_equal(logpdf, model.logpdf(table))
    xr.testing.assert_identical(components, model.components(5))
    pd.testing.assert_frame_equal(drawn, model.sample(50, seed=1), check_exact=True)
    assert kinds == model.kinds


def test_everything_else_survives(mixed, saved):
    model, loaded = mixed[1], asp.load(saved)
    assert (loaded.terms, loaded.diagnostics, repr(loaded)) == (
        model.terms,
        model.diagnostics,
        repr(model),
    )
    pd.testing.assert_frame_equal(loaded.selection, model.selection)
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    xr.testing.assert_identical(loaded.component("<script>", 7), model.component("<script>", 7))


def test_plain_xarray_shows_the_components(mixed, saved):
    with xr.open_dataset(saved) as dataset:
        by_name = {variable.attrs["long_name"]: variable for variable in dataset.data_vars.values()}
        assert by_name.keys() == mixed[1].components(2).keys()
        expected = mixed[1].component("hour", grid={"hour": dataset["hour"].values})
        assert dataset["phi(hour)"].values == pytest.approx(expected.values)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.nc")), ids=lambda path: path.name)
def test_files_of_every_format_still_open(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    model = asp.load(path)
    assert model.logpdf(expected["rows"]) == pytest.approx(expected["logpdf"], abs=1e-9)
    assert str(model.terms) == expected["terms"]
    assert model.summary()["dimension"].tolist() == pytest.approx(expected["dimensions"])
    density = model.condition({name: expected["rows"][name][0] for name in model.given})
    assert np.isfinite(density.logpdf(density.sample(10, seed=0))).all()


@pytest.mark.parametrize("path", sorted(SAVED.glob("format-*-*.nc")), ids=lambda path: path.name)
def test_saved_files_keep_their_components(path):
    """Each JSON file holds what the release that saved the model computed from it."""
    expected, model = json.loads(path.with_suffix(".json").read_text()), asp.load(path)
    assert (model.loglik, model.diagnostics.method) == (expected["loglik"], expected["method"])
    contributions = model.contributions(expected["rows"])
    for term, values in expected["contributions"].items():
        assert contributions.sel(term=term).values == pytest.approx(values, abs=1e-9)
    for measure, components in expected["components"].items():
        found = model.components(3, measure)
        assert found.keys() == components.keys()
        for term, values in components.items():
            assert found[term].values.ravel() == pytest.approx(values, abs=1e-8)
    # A standard error is an average over draws, and an importance is a refit. Where a few rare
    # draws decide the average, the draws that the release made are kept beside its file.
    if path.with_suffix(".npz").exists():
        vars(model.record)["draws"] = np.load(path.with_suffix(".npz"))["draws"]
    for term, values in expected["standard errors"].items():
        errors = model.component(*term.split("*"), grid=3).phi_stderr
        assert errors.values.ravel() == pytest.approx(values, rel=0.1, abs=1e-6)
    importances = model.summary()["importance"].dropna().to_dict()
    if "importances" in expected:
        assert importances == pytest.approx(expected["importances"], abs=2e-3)
    else:  # That release stopped these refits early, and was 0.01 below its own projections.
        for term in (term for term in model.terms if len(term) > 1):
            _, divergence = model.project(model.terms.remove(term))
            assert importances[f"phi({','.join(term)})"] == pytest.approx(divergence, abs=2e-3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_save_leaves_the_earlier_file_whole(saved, tmp_path):
    target = tmp_path / "model.nc"
    target.write_bytes(saved.read_bytes())
    code = """
import os, pathlib, signal, sys, anovaspline as asp
write = pathlib.Path.write_bytes
def write_half(path, content):
    write(path, content[: len(content) // 2])
    os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.write_bytes = write_half
asp.load(sys.argv[1]).save(sys.argv[1])
"""
    assert python(code, target).returncode == -signal.SIGKILL
    assert target.read_bytes() == saved.read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_save_past_the_file_size_limit_is_one_clear_error(saved, tmp_path):
    target = tmp_path / "model.nc"
    target.write_bytes(b"earlier")
    code = """
import resource, sys, anovaspline as asp
model = asp.load(sys.argv[1])
model.components(2)  # The compiled kernels are cached in files too.
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
model.save(sys.argv[2])
"""
    result = python(code, saved, target, text=True)
    assert (result.returncode, result.stderr.count("Traceback")) == (1, 1)
    assert f"could not be saved to '{target}': File too large" in result.stderr
    assert (list(tmp_path.iterdir()), target.read_bytes()) == ([target], b"earlier")


@pytest.mark.parametrize(
    ("step", "code", "kind"),
    [("write_bytes", errno.ENOSPC, OSError), ("touch", errno.EACCES, PermissionError)],
)
def test_a_refused_write_names_the_file_and_the_cause(
    gaussian, tmp_path, monkeypatch, step, code, kind
):
    def refuse(path, *_):
        raise OSError(code, os.strerror(code), str(path))

    target = tmp_path / "model.nc"
    target.write_bytes(b"earlier")
    monkeypatch.setattr(Path, step, refuse)
    with pytest.raises(kind, match=rf"model\.nc': {os.strerror(code)}") as caught:
        gaussian[1].save(target)
    assert caught.value.errno == code
    assert (list(tmp_path.iterdir()), target.read_bytes()) == ([target], b"earlier")


@pytest.mark.skipif(sys.platform == "win32", reason="a backslash is a separator")
@pytest.mark.parametrize("name", ["a\\b.nc", "a\\b/模型 #1.nc"])
def test_any_path_that_the_system_accepts_will_do(gaussian, tmp_path, name):
    table, model = gaussian
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    model.save(path)
    assert np.array_equal(asp.load(path).logpdf(table[:5]), model.logpdf(table[:5]))


def test_saving_and_loading_while_another_thread_reads_through_xarray(tmp_path):
    code = """
import sys, threading, numpy as np, xarray as xr, anovaspline as asp
from concurrent.futures import ThreadPoolExecutor
values, done = np.random.default_rng(0).normal(size=50_000), threading.Event()
xr.Dataset({"v": ("i", values)}).to_netcdf(sys.argv[1], encoding={"v": {"zlib": True}})
model = asp.fit(values[:200])

def read():
    while not done.is_set():
        assert np.array_equal(xr.load_dataset(sys.argv[1])["v"].values, values)

with ThreadPoolExecutor(1) as pool:
    reader = pool.submit(read)
    try:
        for _ in range(25):
            model.save(sys.argv[2])
            assert asp.load(sys.argv[2]).loglik == model.loglik
    finally:
        done.set()
    reader.result()
"""
    result = python(code, tmp_path / "other.nc", tmp_path / "model.nc", text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def test_a_newer_format_and_a_foreign_file_are_clear_errors(saved, tmp_path):
    path = tmp_path / "model.nc"
    path.write_bytes(saved.read_bytes())
    with netCDF4.Dataset(path, "a") as root:
        root.anovaspline_format = 99
    with pytest.raises(asp.DataError, match=r"format 99.*Upgrade"):
        asp.load(path)
    xr.Dataset({"a": 1}).to_netcdf(path)
    with pytest.raises(asp.DataError, match="not an anovaspline model"):
        asp.load(path)


def test_a_missing_plugin_is_named(rng, tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Mine(asp.BSpline):
        pass

    class Plugin:
        @asp.hookimpl
        def anovaspline_bases(self):
            return {"mine": Mine}

    model = asp.fit(rng.random(100), basis=Mine(), partition=asp.Regular(2))
    with pytest.raises(asp.PluginError, match="Mine is not registered"):
        model.save(tmp_path / "model.nc")
    with monkeypatch.context() as patch:
        patch.setattr(registry, "_registry", registry.Registry())
        asp.register(Plugin())
        model.save(tmp_path / "model.nc")
    with pytest.raises(asp.PluginError, match="No basis is named 'mine'"):
        asp.load(tmp_path / "model.nc")


@settings(max_examples=100)
@given(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=8), st.booleans())
def test_a_damaged_file_is_our_error_or_the_same_model(mixed, saved, place, junk, truncate):
    content = saved.read_bytes()
    start = int(place**3 * len(content))
    damaged = saved.with_name("damaged.nc")
    damaged.write_bytes(
        content[:start] + (b"" if truncate else junk + content[start + len(junk) :])
    )
    table, model = mixed
    try:
        assert np.array_equal(asp.load(damaged).logpdf(table[:5]), model.logpdf(table[:5]))
    except asp.DataError as error:
        assert "damaged.nc" in str(error)


def test_the_manual_names_every_key_of_the_format(mixed):
    def keys(tree):
        if isinstance(tree, list):
            return set().union(*map(keys, tree))
        if not isinstance(tree, dict):
            return set()
        if tree.get("type") in ("continuous", "categorical", "periodic", "diagnostics", "basis"):
            return {tree["type"]}  # Their other keys are public arguments and members.
        return {tree.get("type", "type"), *tree} | keys(list(tree.values()))

    manual = (Path(__file__).parents[2] / "docs" / "file-format.md").read_text("utf-8")
    for model in (mixed[1], asp.load(SAVED / "format-2_links.nc")):
        tree = schema.to_tree(model.record) | {"selection": None}
        assert {key for key in keys(tree) if f"`{key}`" not in manual} == set()


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.nc")), ids=lambda path: path.name)
def test_an_old_file_can_be_saved_again(path, tmp_path):
    model, rows = asp.load(path), json.loads(path.with_suffix(".json").read_text())["rows"]
    model.save(tmp_path / "again.nc")
    again = asp.load(tmp_path / "again.nc")
    assert np.array_equal(again.logpdf(rows), model.logpdf(rows))
    assert (again.kinds, again.diagnostics, repr(again)) == (
        model.kinds,
        model.diagnostics,
        repr(model),
    )
    xr.testing.assert_identical(again.components(3), model.components(3))


def test_a_subclass_of_a_kind_is_saved_as_that_kind(rng, tmp_path):
    class Share(asp.Continuous):
        pass

    asp.fit(rng.random(50), columns=Share(0, 1)).save(tmp_path / "model.nc")
    assert asp.load(tmp_path / "model.nc").kinds["x0"].upper == 1


@pytest.mark.parametrize(
    "bounds",
    [
        (pd.Timedelta(days=2), pd.Timedelta(days=10)),
        ("2 days", "10 days"),
        (np.timedelta64(2, "D"), np.timedelta64(2, "W")),
    ],
)
def test_bounds_that_are_durations_survive(rng, tmp_path, bounds):
    table = {"stay": pd.to_timedelta(rng.uniform(3, 8, 100), unit="D")}
    model = asp.fit(table, columns=asp.Continuous(*bounds))
    model.save(tmp_path / "model.nc")
    again = asp.fit(table, columns=asp.load(tmp_path / "model.nc").kinds)
    assert again.logpdf(table) == pytest.approx(model.logpdf(table))
    with pytest.raises(asp.DataError, match="must be below"):
        asp.fit(table, columns=asp.Continuous(*bounds[::-1]))
