"""Runs the manual's code, and checks what its text claims."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anovaspline as asp

DOCS = Path(__file__).parent.parent / "docs"
run = runpy.run_path(str(DOCS / "pages.py"))["run"]


def test_readme(tmp_path):
    page = run(DOCS.parent / "README.md", tmp_path)
    assert [s for s in page["model"].terms if "island" in s][1:] == [("species", "island")]
    assert (page["oddest"], page["why"]) == (293, "bill_length_mm")
    assert page["penguins"].loc[178, ["species", "body_mass_g"]].tolist() == ["Gentoo", 4100]
    assert page["sexes"].loc[178, "female"] > 0.99


def test_settings(tmp_path):
    assert run(DOCS / "settings.md", tmp_path)["stone"].dimension == 3 * 4 + 4**2


def test_interactions(tmp_path):
    page = run(DOCS / "jobs/interactions.md", tmp_path)
    assert page["model"].terms == asp.Terms("heat*demand + (heat + wind + ozone)**2 + noise")
    assert page["marginal"].pvalue < 1e-6
    assert page["given_heat"].pvalue > 0.05


def test_anomalies(tmp_path):
    page = run(DOCS / "jobs/anomalies.md", tmp_path)
    assert list(page["flagged"].index) == ["too heavy", "wrong bill", "long flippers"]
    assert page["false_alarms"] == pytest.approx(0.01, abs=0.004)
    assert page["culprit"][1:].tolist() == ["body_mass_g", "bill_depth_mm", "flipper_length_mm"]
    assert set(page["worst"]) == {10, 200}


def test_predictions(tmp_path):
    page = run(DOCS / "jobs/predictions.md", tmp_path)
    assert page["accuracy"] > 0.85
    assert np.all((page["low"] < page["mass"]) & (page["mass"] < page["high"]))


def test_synthetic(tmp_path):
    page = run(DOCS / "jobs/synthetic.md", tmp_path)
    gaps = (page["check"]["copy"] - page["check"]["held out"]).abs().to_numpy()
    # Three standard errors of the held-out figures.
    assert np.all(gaps < [0.025, 0.04, 0.08, 0.004, 0.06])
    assert page["gain"] > 0.2


def test_quantiles(tmp_path):
    page = run(DOCS / "jobs/quantiles.md", tmp_path)
    assert page["coverage"] == pytest.approx(0.9, abs=0.02)
    assert page["q"][0] == pytest.approx(page["q"][-1])


def test_the_plugin_page_installs_a_basis_in_under_40_lines(tmp_path):
    text = (DOCS / "plugins.md").read_text("utf-8")
    files = dict(re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```', text, re.S | re.M))
    assert sum(content.count("\n") for content in files.values()) < 40
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    target = tmp_path / "installed"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--target", target, tmp_path], check=True
    )
    code = (
        re.search(r"^```python\n(.*?)^```", text, re.S | re.M)[1]
        + "print(model.coefficients('x0*x1').shape)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(target)}, text=True
    )
    assert output == "(7, 7)\n"
