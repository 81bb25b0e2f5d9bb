"""Hide cells of each table, and compare our imputations with scikit-learn's `IterativeImputer`.

    python benchmarks/gaps.py SHARE FILE.csv ...

The error is the RMSE of the hidden cells, in standard deviations of their columns.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import anovaspline as asp

MOST_ROWS = 4000


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def compare(table, share):
    empty = np.random.default_rng(0).random(table.shape) < share
    holed, spread = table.mask(empty), table.std()
    trees = ExtraTreesRegressor(n_estimators=30, random_state=0)
    methods = {
        "ours": lambda: asp.fit(holed).impute(holed, how="best"),
        "linear": lambda: IterativeImputer(random_state=0).fit_transform(holed),
        "trees": lambda: IterativeImputer(trees, random_state=0).fit_transform(holed),
    }
    row, seconds = {"rows": len(table), "columns": table.shape[1]}, {}
    for name, method in methods.items():
        filled, seconds[name] = timed(method)
        errors = ((np.asarray(filled, dtype=float) - table) / spread).to_numpy()[empty]
        row[name] = np.sqrt(np.mean(errors**2))
    row["trees' time / ours"] = seconds["trees"] / seconds["ours"]
    row["fit time / complete"] = timed(asp.fit, holed)[1] / timed(asp.fit, table)[1]
    return row


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    share, *paths = sys.argv[1:]
    compare(pd.read_csv(paths[0]).head(200), float(share))  # To compile the kernels.
    rows = {Path(p).stem: compare(pd.read_csv(p).head(MOST_ROWS), float(share)) for p in paths}
    print(pd.DataFrame(rows).T.round(3).to_string())
