"""Stone's Corollary 1: with J ∝ n^(1/(2p+d)), components converge at the rate n^(−p/(2p+d)).

Linear splines have p = 2. The truth is a Markov chain on [0, 1]^N, whose components are computed
on a grid. The script also shows that cost grows linearly along a chain and a ring.
"""

import tracemalloc

import common
import numpy as np
from matplotlib.figure import Figure

import anovaspline as asp

GRID = (np.arange(400) + 0.5) / 400
MAIN = 0.7 * np.sin(5 * GRID)
SIZES = (3000, 10_000, 30_000, 100_000, 300_000, 1_000_000)


class Chain:
    def __init__(self, columns, d):
        self.pair = (d - 1) * np.outer(np.cos(4 * GRID), np.cos(4 * GRID))
        step, ahead = np.exp(self.pair + MAIN), [np.ones(len(GRID))]
        for _ in range(columns - 1):
            ahead.insert(0, step @ ahead[0] / len(GRID))
        self.first = np.exp(MAIN) * ahead[0] / (np.exp(MAIN) @ ahead[0])
        self.steps = [step * a / (step @ a)[:, None] for a in ahead[1:]]

    def sample(self, n, rng):
        cells, rows = [rng.choice(len(GRID), n, p=self.first)], np.arange(len(GRID))[:, None]
        for step in self.steps:
            cells.append(
                np.searchsorted((step.cumsum(axis=1) + rows).ravel(), cells[-1] + rng.random(n))
                % len(GRID)
            )
        return (np.array(cells).T + rng.random((n, len(cells)))) / len(GRID)

    def leading_component(self, d):
        """φ for the first column or the first pair, and the measure under which it is centred."""
        if d == 1:
            return MAIN - self.first @ MAIN, self.first
        p, φ = self.first[:, None] * self.steps[0], self.pair.copy()
        for axis in (0, 1) * 100:
            φ -= (p * φ).sum(axis, keepdims=True) / p.sum(axis, keepdims=True)
        return φ, p


def error(chain, columns, d, n, rng):
    terms = 1 if d == 1 else [(f"x{j}", f"x{j + 1}") for j in range(columns - 1)]
    options = {"basis": asp.BSpline(1), "partition": asp.Regular(round(0.8 * n ** (1 / (4 + d))))}
    model = asp.fit(
        chain.sample(n, rng), terms, columns=asp.Continuous(0, 1), smoothing=0, **options
    )
    names = model.columns[:d]
    truth, p = chain.leading_component(d)
    return (
        p * (model.component(*names, grid=dict.fromkeys(names, GRID)).values - truth) ** 2
    ).sum()


def rates():
    figure, rng, results = Figure((7.5, 3.1), layout="constrained"), np.random.default_rng(0), []
    for d, ax in zip((1, 2), figure.subplots(1, 2), strict=True):
        for columns in (3, 10):
            chain = Chain(columns, d)
            errors = [
                np.sqrt(
                    np.mean([error(chain, columns, d, n, rng) for _ in range(12 if n < 2e5 else 3)])
                )
                for n in SIZES
            ]
            slope = np.polyfit(np.log(SIZES), np.log(errors), 1)[0]
            results.append({"d": d, "columns": columns, "slope": slope, "theory": -2 / (4 + d)})
            ax.loglog(SIZES, errors, "o-", label=f"{columns} columns: slope {slope:.2f}")
        theory = 1.3 * errors[0] * (np.array(SIZES) / SIZES[0]) ** (-2 / (4 + d))
        ax.loglog(SIZES, theory, "--", color="grey", label=f"theory: slope {-2 / (4 + d):.2f}")
        ax.set(
            title=("A main effect (d = 1)", "A pair (d = 2)")[d - 1],
            xlabel="rows",
            ylabel="L2 error",
        )
        ax.legend(frameon=False, fontsize=8)
    figure.savefig(common.IMAGES / "stone-rates.png", dpi=110)
    common.show("Slope of log error against log n", results)


def growth():
    results = []
    for shape, sizes in (("chain", (25, 50, 100)), ("ring", (15, 30, 60))):
        for columns in sizes:
            ring = np.eye(columns, k=1) + (shape == "ring") * np.eye(columns, k=1 - columns)
            covariance = np.linalg.inv(np.eye(columns) - 0.4 * (ring + ring.T))
            rows = np.random.default_rng(0).multivariate_normal(np.zeros(columns), covariance, 5000)
            terms = [(f"x{a}", f"x{b}") for a, b in np.argwhere(ring)]
            model, seconds = common.timed(asp.fit, rows, terms, repeats=2)
            tracemalloc.start()
            asp.fit(rows, terms)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            per_column = {
                "ms per column": 1e3 * seconds / columns,
                "MB per column": peak / 1e6 / columns,
            }
            results.append(
                {"graph": shape, "columns": columns, "method": model.diagnostics.method}
                | per_column
            )
    common.show("Cost along a chain and a ring, 5,000 rows", results)


if __name__ == "__main__":
    rates()
    growth()
