"""Each peer's time over ours, in one run on one thread. Usage: python speed.py [PART ...]."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import common
import numpy as np
import pandas as pd
import peers
from common import process, run_r, skewed_table, timed
from sklearn.datasets import load_breast_cancer

import anovaspline as asp
from anovaspline.estimators import automatic
from anovaspline.estimators.request import make_request
from anovaspline.sklearn import LogSplineDensity
from anovaspline.space.statistics import Statistics


def row(work, peer, theirs, ours):
    return {
        "work": work,
        "peer": peer,
        "peer (s)": theirs,
        "ours (s)": ours,
        "ratio": theirs / ours,
    }


def against_r():
    rng = np.random.default_rng(0)
    for columns in (2, 3, 4):
        rows = rng.multivariate_normal(np.zeros(columns), 0.5 + 0.5 * np.eye(columns), 12_000)
        table = pd.DataFrame(rows[(np.abs(rows) < 3).all(axis=1)][:10_000]).add_prefix("x")
        formula = "~" + ("x0*x1" if columns == 2 else f"({'+'.join(table)})^2")
        box = "as.data.frame(lapply(d, function(x) c(-3, 3)))"
        call = f"ssden({formula}, data=d, domain={box}, skip.iter=TRUE)"
        if (theirs := run_r("gss", f"cat(system.time({call})[[3]])", d=table)) is not None:
            ours = timed(asp.fit, table, 2, columns=asp.Continuous(-3, 3), repeats=3)[1]
            yield row(f"All pairs, 10,000 × {columns}", "ssden", theirs[0], ours)
    for n in (10_000, 1_000_000):
        x, repeats = skewed_table(n, 2)[:, 0], 5 if n < 1e5 else 1
        code = f"cat(min(replicate({repeats}, system.time(logspline(d$x))[[3]])))"
        if (theirs := run_r("logspline", code, d={"x": x})) is not None:
            yield row(
                f"One column, {n:,} rows", "logspline", theirs[0], timed(asp.fit, x, repeats=5)[1]
            )
            if n > 1e5:
                ours = timed(asp.fit_piecewise, x, partition=asp.Irregular(200), repeats=2)[1]
                yield row(f"`fit_piecewise`, grid of 200, {n:,} rows", "logspline", theirs[0], ours)


def against_vine():
    for n, columns in ((5000, 50), (200_000, 4), (200_000, 10)):
        rows = skewed_table(n, columns)
        yield row(
            f"Fit, {n:,} × {columns}", "vine", timed(peers.Vine, rows)[1], timed(asp.fit, rows)[1]
        )


def scoring():
    for columns in (4, 10):
        rows = skewed_table(1_000_000, columns)
        vine, model = peers.Vine(rows[:5000]), asp.fit(rows)
        mixture = peers.GaussianMixture(20, random_state=0).fit(rows[:10_000])
        times = {
            "mixture": timed(mixture.score_samples, rows, repeats=2)[1],
            "vine": 10 * timed(vine, rows[:100_000])[1],
        }
        peer = min(times, key=times.get)
        yield row(
            f"`logpdf`, 1,000,000 × {columns}",
            peer,
            times[peer],
            timed(model.logpdf, rows, repeats=3)[1],
        )
        yield one_row(rows, mixture, model)
        draws = [timed(function, 100_000, repeats=2)[1] for function in (vine.sample, model.sample)]
        yield row(f"`sample`, 100,000 × {columns}", "vine", *draws)
    rows = load_breast_cancer().data
    yield one_row(rows, peers.GaussianMixture(20, random_state=0).fit(rows), asp.fit(rows))


def one_row(rows, mixture, model):
    times = [timed(f, rows[:1], repeats=300)[1] for f in (mixture.score_samples, model.logpdf)]
    return row(f"`logpdf`, 1 × {rows.shape[1]}", "mixture", *times)


def threads():
    """The pass that sums a fit's statistics, and the pass that scores."""
    for columns in (4, 10):
        rows = skewed_table(2_000_000, columns)
        statistics = automatic.estimate(make_request(rows)).statistics
        passes = {
            "Statistics": partial(sum_again, statistics),
            "`logpdf`": partial(asp.fit(rows).logpdf, rows),
        }
        for name, function in passes.items():
            times = []
            for count in "21" * 5:
                os.environ["OMP_NUM_THREADS"] = count
                times.append(timed(function)[1])
            work = f"{name}, 2,000,000 × {columns}, two threads"
            yield row(work, "one thread", min(times[1::2]), min(times[::2]))


def sum_again(statistics):
    Statistics(statistics.axes, statistics.table).require(list(statistics.sums))


def interfaces():
    theirs = process("-c", "import sklearn.mixture", repeats=3)
    yield row(
        "`import anovaspline`",
        "`import sklearn.mixture`",
        theirs,
        process("-c", "import anovaspline", repeats=3),
    )
    yield row(
        "`anovaspline --help`",
        "`import sklearn.mixture`",
        theirs,
        process("-m", "anovaspline", "--help", repeats=3),
    )
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder) / "data.csv", Path(folder) / "model.nc"
        for n in (1000, 100_000):
            rows = skewed_table(n, 5)
            pd.DataFrame(rows).add_prefix("x").to_csv(data, index=False)
            theirs = timed(peers.mixture, rows)[1]
            yield row(f"Library fit, {n:,} × 5", "mixture", theirs, timed(asp.fit, rows)[1])
            yield row(
                f"scikit-learn fit, {n:,} × 5",
                "mixture",
                theirs,
                timed(LogSplineDensity().fit, rows)[1],
            )
            script = (
                f"import pandas, peers; peers.mixture(pandas.read_csv({str(data)!r}).to_numpy())"
            )
            theirs = process("-c", script, PYTHONPATH=str(Path(__file__).parent))
            yield row(
                f"Command-line fit, {n:,} × 5",
                "mixture script",
                theirs,
                process("-m", "anovaspline", "fit", data, "-o", model),
            )
        code = "import anovaspline as asp; asp.fit(asp.penguins())"
        cold, warm = (process("-c", code, NUMBA_CACHE_DIR=folder) for _ in range(2))
        yield row("A process that fits the penguins", "itself, with nothing compiled", cold, warm)


PARTS = {part.__name__: part for part in (against_r, against_vine, scoring, threads, interfaces)}

if __name__ == "__main__":
    asp.fit(skewed_table(500, 3)).sample(10)
    asp.fit_piecewise(skewed_table(500, 2)[:, 0])
    for name in sys.argv[1:] or PARTS:
        common.show(name.replace("_", " ").capitalize(), list(PARTS[name]()))
