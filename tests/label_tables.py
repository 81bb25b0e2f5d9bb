"""Tables of labels whose truth is known."""

import numpy as np
import pandas as pd


def named(codes, prefix="l"):
    return np.array([f"{prefix}{k:04d}" for k in range(np.max(codes) + 1)], dtype=object)[codes]


def level_means(rng, levels, n):
    means, codes = rng.normal(size=levels), rng.permutation(np.arange(n) % levels)
    return means, pd.DataFrame({"g": named(codes), "x": means[codes] + 0.3 * rng.normal(size=n)})


def rare_shifts(rng):
    codes = np.repeat(np.arange(40), [121] * 37 + [123, 110, 110])
    shifts = np.r_[np.zeros(38), 1, -1]
    return pd.DataFrame({"g": named(codes), "x": shifts[codes] + rng.normal(size=len(codes))})


def towns(rng):
    codes = rng.integers(200, size=5000)
    region = rng.permutation(np.arange(200) % 20)
    return pd.DataFrame({"town": named(codes, "t"), "region": named(region[codes], "r")})


def one_correlated_level(rng, levels):
    odd, (x, y) = np.arange(20_000) < 400, rng.normal(size=(2, 20_000))
    label = odd if levels == 2 else named(np.where(odd, 0, rng.integers(1, levels, size=len(x))))
    return pd.DataFrame({"g": label, "x": x, "y": np.where(odd, -0.8 * x + 0.6 * y, y)})


def long_tail(rng, n, exponent=1.6):
    return pd.DataFrame({"g": [f"w{k}" for k in rng.zipf(exponent, n)], "x": rng.normal(size=n)})
