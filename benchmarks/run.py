"""Run every benchmark, which takes over an hour. Usage: python benchmarks/run.py [FOLDER]."""

import subprocess
import sys
from pathlib import Path

ON_TABLES = ("accuracy", "margins", "dense", "outliers", "gaps")
OTHERS = (
    "raw",
    "speed",
    "operations",
    "scale",
    "conditional",
    "predictions",
    "inference",
    "stone",
    "piecewise",
)

if __name__ == "__main__":
    for name in ON_TABLES + OTHERS:
        print(f"\n## {name}", flush=True)
        folder = sys.argv[1:2] if name in ON_TABLES else []
        subprocess.run(
            [sys.executable, Path(__file__).with_name(f"{name}.py"), *folder], check=True
        )
