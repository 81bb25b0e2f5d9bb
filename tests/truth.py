"""Independent computations that several tests compare with."""

import numpy as np
import pandas as pd
from scipy import stats


def line(values, points=400):
    """Nodes and weights for the whole real line, dense where the values are."""
    low, centre, high = np.quantile(values, [0.1, 0.5, 0.9])
    t = np.sinh(np.linspace(-3, 3, points + 1))
    edges = centre + (high - low) * np.sinh(t)
    return (edges[1:] + edges[:-1]) / 2, np.diff(edges)


def mass_on_grid(density, table, points=400):
    """The total mass of a density of continuous columns, by the midpoint rule."""
    nodes, weights = zip(*(line(table[name], points) for name in density.columns), strict=True)
    grid = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1)
    values = density.pdf(grid.reshape(-1, len(nodes))).reshape(grid.shape[:-1])
    for w in weights:
        values = np.tensordot(w, values, 1)
    return float(values)


def mass_by_importance(density, table, draws=200_000):
    """The total mass and its standard error, by importance sampling from a wide t distribution."""
    table = pd.DataFrame(table)
    proposal = stats.multivariate_t(table.mean(), table.cov(), df=8, seed=0)
    rows = proposal.rvs(draws)
    ratios = np.exp(density.logpdf(rows) - proposal.logpdf(rows))
    return ratios.mean(), ratios.std() / np.sqrt(draws)


def markov_chain(rng, n, columns, correlation=0.6):
    """Rows of a Gaussian chain, and its distribution."""
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    truth = stats.multivariate_normal(cov=correlation**lags)
    return truth.rvs(n, random_state=rng), truth
