import os

# The tests run in parallel processes, whose BLAS threads would only fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, settings

import anovaspline as asp

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # Shrinking would refit hundreds of models.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def oracles():
    return Path(__file__).parent / "oracles"


@pytest.fixture(scope="session")
def mixed():
    """A table with every kind of column and awkward names, and its model."""
    rng, n = np.random.default_rng(1), 1500
    group = rng.choice(["=1+1", "b", "中"], n, p=[0.5, 0.3, 0.2])
    x = rng.normal(size=n) + 1.5 * (group == "b")
    table = pd.DataFrame(
        {
            "<script>": x,
            "km/h": np.where(rng.random(n) < 0.3 + 0.3 * (x > 0), 0, rng.gamma(2, size=n)),
            "组, $g$": pd.Categorical(group),
            "count": rng.poisson(np.exp(0.4 * x)),
            "hour": (rng.vonmises(0.5 * x, 2) * 12 / np.pi) % 24,
            7: pd.Timestamp("2024-01-01", tz="Europe/Paris")
            + pd.to_timedelta(x + rng.normal(size=n), unit="D"),
        }
    )
    return table, asp.fit(table, columns={"hour": asp.Periodic(24)})


@pytest.fixture(scope="session")
def gaussian():
    """A chain x – y – z with correlations 0.8 and 0.6, and its model."""
    e = np.random.default_rng(2).normal(size=(3, 5000))
    y = 0.8 * e[0] + 0.6 * e[1]
    table = pd.DataFrame({"x": e[0], "y": y, "z": 0.6 * y + 0.8 * e[2]})
    return table, asp.fit(table)
