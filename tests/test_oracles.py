import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import anovaspline as asp

STONE, LOGLIN, HISTOGRAM = (
    json.loads((Path(__file__).parent / "oracles" / f"{name}.json").read_text())
    for name in ("stone", "loglin", "histogram")
)


@pytest.mark.parametrize(
    "case", STONE["cases"], ids=lambda case: f"{case['terms']}-{case['degree']}"
)
def test_stone(case, oracles):
    model = asp.fit(
        pd.read_csv(oracles / STONE["sample"]),
        case["terms"],
        columns=asp.Continuous(0, 1),
        basis=asp.BSpline(case["degree"], case["continuity"]),
        partition=asp.Regular(case["pieces"]),
        smoothing=0,
    )
    points = np.array(STONE["points"])
    assert model.dimension == case["dimension"]
    assert model.diagnostics.identifiable
    assert model.diagnostics.normalizer_error <= 1e-6
    assert model.loglik == pytest.approx(case["loglik"], abs=1e-5)
    assert model.logpdf(points) == pytest.approx(case["logpdf"], abs=1e-5)
    parts = model.contributions(points)
    for name, expected in case["components"].items():
        label = "phi()" if name == "constant" else f"phi({name})"
        assert parts.sel(term=label).values == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("table", "case"),
    [
        (LOGLIN[name], case)
        for name in ("HairEyeColor", "UCBAdmissions")
        for case in LOGLIN[name]["models"]
    ],
    ids=lambda part: part.get("name", ""),
)
def test_loglin(table, case):
    cells = pd.DataFrame(table["cells"], columns=table["variables"])
    model = asp.fit(cells, case["margins"], counts=table["counts"], smoothing=0)
    assert table["n"] * model.pdf(cells) == pytest.approx(case["fitted"], abs=1e-8)
    assert model.loglik == pytest.approx(case["loglik"], abs=1e-8)
    assert model.dimension == case["n_free_parameters"]


@pytest.mark.parametrize(("order", "fitted"), [(2, "pairs"), (3, "triples")])
def test_loglin_with_a_zero_margin_is_the_limit_of_faint_smoothing(oracles, order, fitted):
    """The expected counts of R's `Titanic` are from R 4.2.2.

    loglin(Titanic, combn(4, order, simplify=FALSE), fit=TRUE, eps=1e-10, iter=10000)$fit
    """
    table = pd.read_csv(oracles / "titanic_loglin.csv")
    cells, counts = table[["Class", "Sex", "Age", "Survived"]], table["Freq"]
    with pytest.raises(asp.NotIdentifiableError, match="Class = 'Crew' and Age = 'Child'"):
        asp.fit(cells, order, counts=counts, smoothing=0)
    model = asp.fit(cells, order, counts=counts, smoothing=1e-8)
    assert counts.sum() * model.pdf(cells) == pytest.approx(table[fitted], abs=1e-5)


def test_importance_is_half_the_deviance_per_row():
    table = LOGLIN["HairEyeColor"]
    cells = pd.DataFrame(table["cells"], columns=table["variables"])
    deviance = {case["name"]: case["deviance"] for case in table["models"]}
    expected = (deviance["independence"] - deviance["joint_12_3"]) / (2 * table["n"])
    model = asp.fit(cells, "Hair*Eye + Sex", counts=table["counts"], smoothing=0)
    assert model.summary().loc["phi(Hair,Eye)", "importance"] == pytest.approx(expected, rel=1e-5)
    assert model.project(1)[1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "case",
    HISTOGRAM["cases"],
    ids=lambda case: f"{case['sample']}-{case['partition']}-{case['penalty']}",
)
def test_histogram(case, oracles):
    """Check the breaks that R's `histogram` chose, and its density and log-likelihood on them.

    Under `penR` the choice is not checked, and the fit is given R's breaks. That penalty depends
    on each model's bin counts, which `Candidates` does not carry, so no `Penalty` can express it.
    """
    x = pd.read_csv(oracles / case["sample"], converters={"x": float})["x"]
    breaks, grid = np.array(case["breaks"]), case["grid"]
    if case["penalty"] == "penR":
        choice = {"partition": asp.Breaks(breaks[1:-1])}
    elif case["partition"] == "regular":
        choice = {"partition": asp.Regular(range(1, grid + 1)), "penalty": case["penalty"]}
    else:
        choice = {"partition": asp.Irregular(grid), "penalty": case["penalty"]}
    model = asp.fit_piecewise(x, bounds=case["bounds"], degrees=[0], **choice)
    assert model.breaks("x") == pytest.approx(breaks)
    assert model.pdf((breaks[1:] + breaks[:-1]) / 2) == pytest.approx(case["density"], rel=1e-8)
    assert model.loglik == pytest.approx(case["loglik"], abs=1e-8)


def test_a_saturated_table_of_many_levels_is_its_own_fit(rng):
    counts = 1 + rng.poisson(20 * rng.gamma(2, size=400))
    cells = pd.DataFrame(np.ndindex(20, 20)).astype(str)
    model = asp.fit(cells, 2, counts=counts, smoothing=0)
    assert counts.sum() * model.pdf(cells) == pytest.approx(counts, rel=1e-6)
