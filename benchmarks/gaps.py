"""Hide cells of each table, and compare our imputations with scikit-learn's `IterativeImputer`.

Usage: python gaps.py [FOLDER]. The error is the RMSE of the hidden cells, in standard deviations
of their columns.
"""

import warnings

import common
import numpy as np
import pandas as pd
import tables
from common import timed
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.impute import IterativeImputer

import anovaspline as asp

MOST_ROWS, MOST_COLUMNS = 4000, 12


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
    chosen = {n: t[:MOST_ROWS] for n, t in tables.load().items() if 1 < t.shape[1] <= MOST_COLUMNS}
    compare(pd.DataFrame(common.skewed_table(200, 3)), 0.1)  # To compile the kernels.
    for share in (0.1, 0.3):
        results = {name: compare(table, share) for name, table in chosen.items()}
        results["mean"] = pd.DataFrame(results).mean(axis=1).to_dict()
        common.show(f"{share:.0%} hidden", [{"table": n} | row for n, row in results.items()])
