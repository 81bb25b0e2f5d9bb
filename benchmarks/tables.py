"""Benchmark tables: a folder of CSV files, or else synthetic ones and those that packages ship."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import skewed_table
from sklearn import datasets
from statsmodels import datasets as statsmodels_data

import anovaspline as asp

FOLDER = Path(sys.argv[1]) if len(sys.argv) > 1 else None


def unrounded(table):
    """Shuffled rows with noise of one rounding step, so that no estimator gains from ties."""
    rng, table = np.random.default_rng(0), pd.DataFrame(table).dropna().astype(float)
    steps = [np.quantile(np.diff(np.unique(table[name])), 0.25) for name in table]
    return (table + steps * rng.uniform(-0.5, 0.5, table.shape)).sample(frac=1, random_state=0)


def load():
    """The numeric tables by name."""
    if FOLDER:
        tables = {path.stem: pd.read_csv(path) for path in sorted(FOLDER.glob("*.csv"))}
        return dict(sorted(tables.items(), key=lambda item: item[1].shape[::-1]))
    rng = np.random.default_rng(0)
    tables = {
        "moons": datasets.make_moons(1500, noise=0.1, random_state=0)[0],
        "swiss roll": datasets.make_swiss_roll(3000, noise=0.8, random_state=0)[0],
        "student": rng.normal(size=(3000, 4)).cumsum(axis=1) / np.sqrt(rng.chisquare(4, (3000, 1))),
        "skewed chain": skewed_table(6000, 8),
        "engel": statsmodels_data.engel.load_pandas().data,
        "iris": datasets.load_iris().data,
        "penguins": asp.penguins().iloc[:, 2:6],
        "diabetes": datasets.load_diabetes(scaled=False).data[:, [0, 2, 3, 4, 5, 6, 8, 9]],
        "wine": datasets.load_wine().data,
    }
    return {name: unrounded(table).add_prefix("x") for name, table in tables.items()}


def split(table):
    """The first three quarters of the rows to fit, and the rest to score."""
    cut = 3 * len(table) // 4
    return table[:cut], table[cut:]


def paired(ours, theirs):
    """The mean difference and its standard error, where the peer's density is not zero."""
    differences = (ours - theirs)[np.isfinite(theirs)]
    return differences.mean(), differences.std(ddof=1) / np.sqrt(len(differences))
