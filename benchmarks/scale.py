"""Time and peak memory on tables of millions of rows, in memory and streamed from files."""

import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import common
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import anovaspline as asp

# A child's peak memory starts from its parent's, so a small process stands between. Linux gives kB.
_WATCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_SHAPES = (  # Rows, columns and the share of the cells that is empty.
    (1_000_000, 5, 0),
    (10_000_000, 5, 0),
    (1_000_000, 5, 0.1),
    (3_000_000, 5, 0.1),
    (20_000, 100, 0),
)


def in_memory():
    asp.fit(common.skewed_table(500, 3))
    for n, columns, empty in _SHAPES:
        rows = common.skewed_table(n, columns)
        rows[np.random.default_rng(0).random(rows.shape) < empty] = np.nan
        model, fitting = common.timed(asp.fit, rows)
        scoring = common.timed(model.logpdf, rows)[1]
        tracemalloc.start()
        asp.fit(rows).logpdf(rows)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        yield {
            "table": f"{n:,} × {columns}",
            "empty": f"{empty:.0%}",
            "fit (s)": fitting,
            "score (s)": scoring,
            "MB above the table": round(peak),
        }


def many_levels():
    """Three columns of labels, each of which shifts one of five numbers, in 200,000 rows."""
    for linked in (False, True):
        row = {"two labels depend on each other": linked}
        for levels in (10, 1000):
            rng = np.random.default_rng(0)
            codes, z = rng.integers(levels, size=(3, 200_000)), rng.normal(size=(5, 200_000))
            if linked:
                partner = rng.integers(levels, size=levels)[codes[0]]
                codes[1] = np.where(rng.random(200_000) < 0.7, partner, codes[1])
            z[:3] += np.take_along_axis(rng.normal(size=(3, levels)), codes, axis=1)
            z[3:] += z[0], z[1] + z[2]
            table = dict(zip("abcvwxyz", [*codes.astype(str), *z], strict=True))
            kinds = dict.fromkeys("abc", asp.Categorical())
            row[f"{levels} levels (s)"] = common.timed(asp.fit, table, columns=kinds, repeats=2)[1]
        tracemalloc.start()
        asp.fit(table, columns=kinds)
        yield row | {"MB above the table": tracemalloc.get_traced_memory()[1] // 10**6}
        tracemalloc.stop()


def streamed():
    """A file of 25,000,000 rows, whose numbers alone take 1,000 MB."""
    names = list("abcde")
    schema = pa.schema([(name, pa.float64()) for name in names])
    for suffix, writer in (
        (".parquet", pyarrow.parquet.ParquetWriter),
        (".csv", pyarrow.csv.CSVWriter),
    ):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"data{suffix}"
            with writer(path, schema) as file:
                for seed in range(25):
                    file.write(
                        pa.table(list(common.skewed_table(1_000_000, 5, seed).round(6).T), names)
                    )
            command = [
                sys.executable,
                "-c",
                _WATCH,
                sys.executable,
                "-m",
                "anovaspline",
                "fit",
                path,
            ]
            peak, seconds = common.timed(subprocess.check_output, command)
            yield {
                "file": suffix,
                "size (MB)": path.stat().st_size // 10**6,
                "fit (s)": seconds,
                "peak (MB)": int(peak) * 1024 // 10**6,
            }


if __name__ == "__main__":
    common.show("The command line, 25,000,000 × 5", list(streamed()))
    common.show("In memory", list(in_memory()))
    common.show("Three columns of labels beside five numbers", list(many_levels()))
