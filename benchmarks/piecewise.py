"""The Hellinger risk of `fit_piecewise`, beside that of the best fixed regular model."""

import contextlib

import common
import numpy as np
from densities import DENSITIES, NODES, squared_hellinger

import anovaspline as asp

SIZES, REPEATS = (100, 1000, 10_000, 100_000), 8
PIECES = (*range(1, 13), 14, 16, 20, 24, 30, 40, 50, 60, 80, 100, 140, 200, 300)
FAMILIES = {
    "regular, one degree": {"partition": "regular", "same_degree": True},
    "regular, any degrees": {"partition": "regular"},
    "irregular": {},
}


def risk(samples, truth, **options):
    return np.mean(
        [
            squared_hellinger(truth, asp.fit_piecewise(x, bounds=(0, 1), **options).pdf(NODES))
            for x in samples
        ]
    )


def best_fixed(samples, truth, degrees):
    """The least risk of a regular model. Its variance alone is about dimension / 8n."""
    best = np.inf
    for dimension, pieces, degree in sorted((k * (r + 1), k, r) for k in PIECES for r in degrees):
        if (dimension - 1) / (8 * len(samples[0])) < 1.2 * best:
            with contextlib.suppress(asp.NotIdentifiableError):
                best = min(
                    best, risk(samples, truth, partition=asp.Regular(pieces), degrees=[degree])
                )
    return best


def against_best_fixed():
    rng, results = np.random.default_rng(0), []
    for n in SIZES:
        ratios = {family: [] for family in FAMILIES}
        for density in DENSITIES.values():
            samples, truth = [density.sample(n, rng) for _ in range(REPEATS)], density.pdf(NODES)
            best = best_fixed(samples, truth, range(4))
            risks = {
                family: risk(samples, truth, **options) for family, options in FAMILIES.items()
            }
            for family, value in risks.items():
                ratios[family].append(value / best)
        row = {"n": f"{n:,}"} | {family: np.median(values) for family, values in ratios.items()}
        results.append(row)
    common.show("Mean h² over that of the best fixed model, median over 8 densities", results)


def against_histograms():
    rng, results = np.random.default_rng(0), []
    for n, repeats in ((10_000, 40), (100_000, 6)):
        results.append({"n": f"{n:,}"})
        for name, density in DENSITIES.items():
            if density.kind == "smooth":
                samples, truth = (
                    [density.sample(n, rng) for _ in range(repeats)],
                    density.pdf(NODES),
                )
                results[-1][name] = risk(samples, truth) / best_fixed(
                    samples[: repeats // 2], truth, [0]
                )
    common.show("The default's mean h² over that of the best regular histogram", results)


def rates():
    rng = np.random.default_rng(1)
    results, density, sizes = [], DENSITIES["two modes"], (3000, 10_000, 30_000, 100_000, 300_000)
    for top in (0, 1, 2):
        options = {"degrees": range(top + 1), **FAMILIES["regular, one degree"]}
        risks = [
            risk([density.sample(n, rng) for _ in range(REPEATS)], density.pdf(NODES), **options)
            for n in sizes
        ]
        slope = np.polyfit(np.log(sizes), np.log(risks), 1)[0]
        results.append(
            {"highest degree": top, "slope": slope, "theory": -(2 * top + 2) / (2 * top + 3)}
        )
    common.show("Proposition 2.1: slope of log mean h² against log n", results)


if __name__ == "__main__":
    against_best_fixed()
    against_histograms()
    rates()
