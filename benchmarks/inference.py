"""Coverage of the 95% bands, and the level of the tests, by simulation."""

import runpy
from itertools import combinations_with_replacement, product
from pathlib import Path

import common
import numpy as np
from scipy import stats

import anovaspline as asp

GRID = np.linspace(-5, 5, 201)
A, B = np.meshgrid(GRID, GRID, indexing="ij")
TRUTHS = {
    "Gaussian, correlation 0.7": stats.multivariate_normal(cov=[[1, 0.7], [0.7, 1]]).logpdf(
        np.dstack([A, B])
    ),
    "wavy": -(A**2 + B**2) / 2 + 0.5 * np.cos(2 * A) + 0.8 * np.sin(1.5 * A) * np.tanh(B),
}

KINDS = runpy.run_path(str(Path(__file__).parent.parent / "tests" / "truth.py"))["KINDS"] | {
    "1% flag": lambda z: z > stats.norm.isf(0.01),
    "10 labels": lambda z: (10 * stats.norm.cdf(z)).astype(int).astype(str),
}


def components(log_density):
    """The probabilities on the grid, and the population's main effect and pair by backfitting."""
    p = np.exp(log_density) / np.exp(log_density).sum()
    pair, mains = log_density.copy(), [0, 0]
    for axis in (1, 0) * 200:
        mean = (p * pair).sum(axis, keepdims=True) / p.sum(axis, keepdims=True)
        pair, mains[axis] = pair - mean, mains[axis] + mean.ravel()
    return p, mains[1] - p.sum(axis=1) @ mains[1], pair


def coverage():
    rng = np.random.default_rng(0)
    for name, log_density in TRUTHS.items():
        p, *truths = components(log_density)
        for n, empty in product((500, 5000), (0, 0.3)):
            shares = []
            for _ in range(60):
                cells = rng.choice(p.size, n, p=p.ravel())
                rows = np.c_[A.flat[cells], B.flat[cells]] + rng.uniform(-0.025, 0.025, (n, 2))
                model = asp.fit(np.where(rng.random((n, 2)) < empty, np.nan, rows), 2)
                parts = [
                    model.component(*s, grid=dict.fromkeys(s, GRID[::4]))
                    for s in (["x0"], ["x0", "x1"])
                ]
                errors = [
                    φ - t[(slice(None, None, 4),) * t.ndim]
                    for φ, t in zip(parts, truths, strict=True)
                ]
                shares.append(
                    [
                        float((abs(e) < 1.96 * e.phi_stderr).where(e.phi_support).mean())
                        for e in errors
                    ]
                )
            yield {"truth": name, "n": n, "empty": empty} | dict(
                zip(("main effect", "pair"), np.mean(shares, axis=0), strict=True)
            )


def levels():
    for n in (300, 3000):
        pvalues = []
        for seed in range(300):
            z, e, f = np.random.default_rng(seed).normal(size=(3, n))
            table = {"z": z, "a": np.exp((z + e) / 2), "b": np.sin(2 * z) + f}
            dropping = asp.fit(table, 2).summary().loc["phi(a,b)", "pvalue"]
            pvalues.append([dropping, asp.independence_test(table, "a", "b", ["z"]).pvalue])
        yield {"n": n} | dict(
            zip(
                ("drop-term test", "independence test"),
                (np.array(pvalues) < 0.05).mean(axis=0),
                strict=True,
            )
        )


def rejections(kinds, n, correlation, runs, seed):
    """The share of runs in which columns of two kinds, with a latent correlation, are dependent."""
    pvalues = []
    for z, e in np.random.default_rng(seed).normal(size=(runs, 2, n)):
        latents = z, correlation * z + np.sqrt(1 - correlation**2) * e
        a, b = (KINDS[kind](latent) for kind, latent in zip(kinds, latents, strict=True))
        pvalues.append(asp.independence_test({"a": a, "b": b}, "a", "b").pvalue)
    return np.mean(np.array(pvalues) < 0.05)


def levels_by_kind():
    for seed, kinds in enumerate(combinations_with_replacement(KINDS, 2)):
        n = 5000 if "1% flag" in kinds else 300
        level, power = rejections(kinds, n, 0, 300, seed), rejections(kinds, n, 0.4, 30, seed)
        yield {"kinds": ", ".join(kinds), "n": n, "level": level, "power": power}


if __name__ == "__main__":
    common.show("Share of the supported region that the 95% band covers", list(coverage()))
    common.show("Rejections of a true hypothesis at the 5% level, in 300 runs", list(levels()))
    common.show("independence_test by kind, and at correlation 0.4", list(levels_by_kind()))
