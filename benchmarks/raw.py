"""Fit raw tables with no settings, and ask a classifier to tell draws from held-out rows.

Usage: python raw.py [development | other | PACKAGE/TABLE ...]

An AUC of 0.5 means that it cannot. The peer is sequential CART, the default of R's synthpop, which
deals out the fitted values anew within the leaves of a tree for each column.
"""

import sys
from functools import partial
from pathlib import Path

import common
import numpy as np
import pandas as pd
import tables
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KDTree
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import anovaspline as asp

MOST_ROWS = 5000
# The defaults were developed on these tables of Rdatasets, and not on the others.
DEVELOPMENT = Path(__file__).with_name("development.txt").read_text().split()
OTHERS = {
    "statsmodels": ["anes96", "co2", "fair", "grunfeld", "macrodata", "modechoice", "randhie"],
    "vega": ["airports", "barley", "cars", "seattle-temps", "seattle-weather", "stocks"],
    "sklearn": ["digits"],
}
GROUPS = {
    "development": DEVELOPMENT,
    "other": [f"{package}/{name}" for package, names in OTHERS.items() for name in names],
}


def as_numbers(column):
    """A column of numbers or times as floats, and `None` for any other."""
    if column.dtype.kind in "iuf":
        return column.astype(float)
    if column.dropna().astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
        times = pd.to_datetime(column, utc=True, format="ISO8601")
        return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return None


def is_judged(column):
    """Identifiers and free text are not."""
    values = column.dropna()
    if column.dtype.kind in "iuf":
        return not (values.is_unique and (values % 1 == 0).all())
    return as_numbers(column) is not None or values.nunique() <= min(len(values) / 2, 1000)


def encoded(table):
    """Numbers and times as floats, and labels as categories."""
    columns = []
    for _, column in table.items():
        numbers = as_numbers(column)
        labels = pd.Series(pd.factorize(column.astype(object))[0] + 1, dtype="category")
        columns.append(labels if numbers is None else numbers)
    return pd.DataFrame(dict(enumerate(columns))).add_prefix("c")


def auc(real, drawn):
    both = encoded(pd.concat([real, drawn[real.columns]], ignore_index=True))
    is_real = np.arange(len(both)) < len(real)
    judge, folds = (
        LGBMClassifier(verbose=-1, n_jobs=1),
        StratifiedKFold(3, shuffle=True, random_state=0),
    )
    chances = cross_val_predict(judge, both, is_real, cv=folds, method="predict_proba")
    return roc_auc_score(is_real, chances[:, 1])


def cart(train, n):
    """Each cell comes from a donor: a fitted row in the leaf that the earlier cells lead to."""
    rng, table = np.random.default_rng(0), encoded(train)
    X, donors = table.to_numpy(float), [rng.integers(len(train), size=n)]
    for j, (_, y) in list(enumerate(table.items()))[1:]:
        if y.dtype == "category":
            tree, target = DecisionTreeClassifier, X[:, j]
        else:
            scores = ((y - y.mean()) / (y.std(ddof=0) or 1)).fillna(0)
            tree, target = DecisionTreeRegressor, np.c_[scores, 3 * y.isna()]
        tree = tree(min_samples_leaf=5, random_state=0).fit(X[:, :j], target)
        members = train.groupby(tree.apply(X[:, :j])).indices
        leaves = tree.apply(X[np.transpose(donors), np.arange(j)])
        donors.append([rng.choice(members[leaf]) for leaf in leaves])
    cells = (column.iloc[rows] for (_, column), rows in zip(train.items(), donors, strict=True))
    return pd.concat([column.reset_index(drop=True) for column in cells], axis=1)


def nearness(train, test, drawn):
    """The draws' median distance to the nearest fitted row, over the held-out rows'.

    It is taken in the measurements of a table that has mostly such columns, and is NaN otherwise.
    """
    measured = [n for n, own in train.items() if own.dtype.kind == "f" and own.nunique() > 100]
    if 3 * len(measured) < 2 * train.shape[1]:
        return np.nan
    centre, spread = train[measured].mean(), train[measured].std()
    fitted, *others = (((t[measured] - centre) / spread).dropna() for t in (train, test, drawn))
    held_out, ours = (np.median(KDTree(fitted).query(t)[0]) for t in others)
    return ours / held_out


def measure(name):
    train, test = tables.split(tables.shipped(name, MOST_ROWS))
    model, seconds = common.timed(asp.fit, train)
    judged = [name for name, column in train.items() if column.notna().any() and is_judged(column)]
    drawn, judge = model.sample(len(test), seed=0, gaps=True), partial(auc, test[judged])
    return {
        "table": name,
        "size": "{:,} × {}".format(*train.shape),
        "fit (s)": seconds,
        "finite": np.isfinite(model.logpdf(test)).mean(),
        "AUC": judge(drawn),
        "CART": judge(cart(train[judged], len(test))),
        "nearness": nearness(train[judged], test[judged], drawn[judged]),
    }


def totals(group, results):
    return {
        "tables": f"{len(results)} {group}",
        "99.5% of held-out rows finite": sum(results["finite"] >= 0.995),
        "within 0.05 of CART": sum(results["AUC"] <= results["CART"] + 0.05),
        "median AUC": results["AUC"].median(),
        "CART's": results["CART"].median(),
        "median fit (s)": results["fit (s)"].median(),
        "slowest (s)": results["fit (s)"].max(),
    }


if __name__ == "__main__":
    asp.fit(asp.penguins()).sample(10)
    for group in sys.argv[1:] or GROUPS:
        results = pd.DataFrame(measure(name) for name in GROUPS.get(group, [group]))
        common.show(f"Raw tables: {group}", results)
        common.show("In all", [totals(group, results)])
