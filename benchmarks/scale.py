"""Time and peak memory on tables of millions of rows, in memory and streamed from files."""

import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import common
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


def in_memory():
    asp.fit(common.skewed_table(500, 3))
    for n, columns in ((1_000_000, 5), (3_000_000, 5), (10_000_000, 5), (20_000, 100)):
        rows = common.skewed_table(n, columns)
        model, fitting = common.timed(asp.fit, rows)
        scoring = common.timed(model.logpdf, rows)[1]
        tracemalloc.start()
        asp.fit(rows).logpdf(rows)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        yield {
            "table": f"{n:,} × {columns}",
            "fit (s)": fitting,
            "score (s)": scoring,
            "MB above the table": round(peak),
        }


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
