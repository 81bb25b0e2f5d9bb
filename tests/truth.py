"""Independent computations that several tests compare with."""

import numpy as np
import pandas as pd
from scipy import stats

import anovaspline as asp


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


def _labels(z, shares):
    return np.array(list("qwertyuiop"))[np.digitize(z, stats.norm.ppf(np.cumsum(shares)[:-1]))]


# Each kind of column, as an increasing function of a standard normal, or a grouping of one.
KINDS = {
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(1.2 * z),
    "rounded": lambda z: np.round(2 * z) / 2 + 0.25,
    "zeros": lambda z: np.where(z < -0.5, 0.0, np.exp(z)),
    "count": lambda z: stats.poisson.ppf(stats.norm.cdf(z), 3).astype(int),
    "rating": lambda z: np.digitize(z, [-1.2, -0.5, 0, 0.9]) + 1,
    "0/1": lambda z: (z > 0).astype(int),
    "flag": lambda z: z > 0,
    "rare flag": lambda z: z > 1.3,
    "label": lambda z: _labels(z, [0.3, 0.2, 0.35, 0.12, 0.03]),
    "hour": lambda z: 24 * stats.norm.cdf(z),
    "date": lambda z: pd.Timestamp("2024-06-01") + pd.to_timedelta(np.round(90 * z), unit="D"),
}


def column_of(kind, z):
    return KINDS[kind](z)


def declared(kinds):
    """What a user must declare of columns with these kinds, by name."""
    return {name: asp.Periodic(24) for name, kind in kinds.items() if kind == "hour"}


def read_titanic(oracles):
    """R's `Titanic`, as cells with their `Freq` and as one row for each person."""
    cells = pd.read_csv(oracles / "titanic_loglin.csv").drop(columns=["pairs", "triples"])
    return cells, cells.loc[cells.index.repeat(cells["Freq"])].drop(columns="Freq")


def chain_with_strays(seed):
    """A Gaussian chain in whose first 30 rows one cell is 5 to 8 standard deviations out."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(3000, 5))
    for j in range(1, 5):
        rows[:, j] = 0.8 * rows[:, j - 1] + 0.6 * rows[:, j]
    wrong = rng.integers(0, 5, 30)
    rows[np.arange(30), wrong] = rng.choice([-1, 1], 30) * rng.uniform(5, 8, 30)
    return rows, wrong
