"""What the benchmarks share. Import it first: it holds every library to one thread."""

import os

for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_variable] = "1"

import logging
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

IMAGES = Path(__file__).parent.parent / "docs" / "images"
logging.getLogger("anovaspline").setLevel(logging.ERROR)


def timed(function, *arguments, repeats=1, **options):
    """The result, and the least time in seconds over some repeats."""
    best = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments, **options)
        best = min(best, time.perf_counter() - start)
    return result, best


def process(*arguments, repeats=1, **environment):
    """The seconds that a new Python process takes with these arguments."""
    command = [sys.executable, *map(str, arguments)]
    options = {"check": True, "capture_output": True, "env": os.environ | environment}
    return timed(subprocess.run, command, repeats=repeats, **options)[1]


def run_r(package, code, **tables):
    """The numbers that R code prints, or `None`, with a note, if R or the package is absent."""
    probe = ["Rscript", "-e", f"library({package})"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        print(f"Skipped: R with the package {package} is not installed.")
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            pd.DataFrame(table).to_csv(Path(folder) / f"{name}.csv", index=False)
        reads = "".join(f'{name} <- read.csv("{name}.csv")\n' for name in tables)
        (Path(folder) / "run.R").write_text(f"library({package})\nset.seed(0)\n{reads}{code}")
        output = subprocess.run(
            ["Rscript", "run.R"], cwd=folder, capture_output=True, text=True, check=True
        )
    return np.array(output.stdout.split(), dtype=float)


def show(title, rows):
    """Print some dicts as a Markdown table."""
    table = pd.DataFrame(rows).map(
        lambda v: "" if pd.isna(v) else f"{v:.3g}" if isinstance(v, float) else str(v)
    )
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    print(f"\n{title}\n", *("| " + " | ".join(line) + " |" for line in lines), sep="\n", flush=True)


def skewed_table(n, columns, seed=0):
    """Two clusters of a correlated chain, with every other column skewed."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, columns))
    for j in range(1, columns):
        z[:, j] = 0.6 * z[:, j - 1] + 0.8 * z[:, j] + 0.3 * (j % 3 == 0) * np.abs(z[:, j - 2])
    z[:, :2] += 2.5 * (rng.random((n, 1)) < 0.3)
    z[:, 1::2] = np.exp(z[:, 1::2] / 2)
    return z
