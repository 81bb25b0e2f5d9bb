"""Seconds for every public operation, on a small, a tall, an incomplete and a wide, dense table.

Each runs on a model that was just loaded, so that nothing is cached.
"""

import tempfile
from pathlib import Path

import common
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

import anovaspline as asp
from anovaspline.sklearn import LogSplineDensity


def library(table, folder):
    """Functions of a model, by name. Those that take rows take 1,000."""
    rows, (a, b, *_) = table.sample(1000, replace=True, random_state=0), table.columns
    holes = rows.mask(np.arange(table.shape[1]) == np.arange(len(rows))[:, None] % 4)
    return {
        "`logpdf`": lambda m: m.logpdf(rows),
        "`logpdf`, a cell missing": lambda m: m.logpdf(holes),
        "`tail_probability`": lambda m: m.tail_probability(rows),
        "`predict`": lambda m: m.predict(a, rows),
        "`explain`": lambda m: m.explain(rows),
        "`contributions`": lambda m: m.contributions(rows),
        "`impute`": lambda m: m.impute(holes, 0),
        "`quantile`": lambda m: m.quantile(a, [0.05, 0.95], rows),
        "`cdf`, 100 rows": lambda m: m.cdf(rows[:100]),
        "`sample`, 10,000 rows": lambda m: m.sample(10_000, 0),
        "One column's `logpdf`": lambda m: m.marginal(a).logpdf(rows),
        "One column's `cdf`": lambda m: m.marginal(a).cdf(rows),
        "Two columns' `logpdf`": lambda m: m.marginal(a, b).logpdf(rows),
        "`condition`, then `mean`": lambda m: m.condition({a: table[a].median()}).mean(),
        "`cov`": lambda m: m.cov(),
        "`entropy`": lambda m: m.entropy(),
        "`mutual_information`": lambda m: m.mutual_information(a, b),
        "`summary`": lambda m: m.summary(),
        "`components`": lambda m: m.components(),
        "`component`, with errors": lambda m: m.component(a),
        "`project`": lambda m: m.project(1),
        "`report`": lambda m: m.report(folder / "report.html"),
        "`save`": lambda m: m.save(folder / "copy.nc"),
        "`load`": lambda _: asp.load(folder / "model.nc"),
        "`independence_test`": lambda _: asp.independence_test(table, a, b),
        "`fit`, one column given the rest": lambda _: asp.fit(table, given=table.columns[1:]),
    }


def times(table, folder):
    """Each operation's name and time."""
    model, seconds = common.timed(asp.fit, table)
    yield "`fit`", seconds
    yield "The analysis, at its first use", common.timed(model.record.analysis)[1]
    model.save(path := folder / "model.nc")
    for name, operation in library(table, folder).items():
        yield name, common.timed(operation, asp.load(path))[1]
    estimator, seconds = common.timed(LogSplineDensity().fit, table)
    yield "scikit-learn `fit`", seconds
    yield "scikit-learn `score_samples`, all rows", common.timed(estimator.score_samples, table)[1]
    table.to_csv(data := folder / "data.csv", index=False)
    commands = {
        "fit": [data, "-o", path],
        "score": [path, data, "-o", folder / "out.csv"],
        "sample": [path, "-n", len(table), "-o", folder / "out.csv"],
    }
    for name, arguments in commands.items():
        seconds = common.process("-m", "anovaspline", name, *arguments)
        yield f"`anovaspline {name}`, all rows", seconds


def main():
    holed = common.skewed_table(5000, 8)
    holed[np.random.default_rng(0).random(holed.shape) < 0.15] = np.nan
    arrays = {
        "1,000 × 4": common.skewed_table(1000, 4),
        "200,000 × 10": common.skewed_table(200_000, 10),
        "5,000 × 8, 15% empty": holed,
        "569 × 30": load_breast_cancer().data,
    }
    tables = {name: pd.DataFrame(rows).add_prefix("x") for name, rows in arrays.items()}
    with tempfile.TemporaryDirectory() as folder:
        dict(times(tables["1,000 × 4"], Path(folder)))  # So that imports are not timed.
        columns = {name: dict(times(table, Path(folder))) for name, table in tables.items()}
    common.show("Seconds", pd.DataFrame(columns).reset_index(names="operation"))


if __name__ == "__main__":
    main()
