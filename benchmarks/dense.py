"""Dense fits: all pairs, wide binary tables, and Monte Carlo against exact integration.

Usage: python dense.py [FOLDER]. Each file binary/NAME.npz in the folder has arrays train and test.
"""

import common
import numpy as np
import tables
from scipy import stats
from sklearn.linear_model import LogisticRegression

import anovaspline as asp
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import Field


def against_exact(name, rows):
    """Force Monte Carlo where the junction tree can check it."""
    train, test = tables.split(rows)
    exact, misses, errors, gaps = asp.fit(train, 2, integration="exact"), [], [], []
    for seed in range(20):
        model = asp.fit(train, 2, integration="monte-carlo", seed=seed)
        estimate = model.record.estimate
        field = Field(estimate.space, estimate.sizes).finer(1.5)
        truth = Exact(field, np.inf).log_normalizers(estimate.θ)[0]
        misses.append(abs(model.record.log_normalizer - truth))
        errors.append(model.diagnostics.normalizer_error)
        gaps.append(np.mean(model.logpdf(test) - exact.logpdf(test)))
    return {
        "table": name,
        "within 3 errors, of 20": int(np.sum(np.less_equal(misses, 3 * np.array(errors)))),
        "median error": np.median(errors),
        "mean held-out gap": np.mean(gaps),
        "worst": min(gaps),
    }


def all_pairs(name, table):
    train, test = tables.split(table)
    model, seconds = common.timed(asp.fit, train, 2)
    row = {"table": name, "all pairs": f"{model.logpdf(test).mean():.2f}"}
    row |= {"normaliser error": model.diagnostics.normalizer_error, "fit (s)": seconds}
    if name in ("sachs", "diabetes"):
        code = f"cat(system.time(ssden1(~({'+'.join(train)})^2, data=d))[[3]])"
        theirs = common.run_r("gss", code, d=train)
        row["ssden1's time / ours"] = np.nan if theirs is None else theirs[0] / seconds
    return row


def logistic_chain(train, test):
    """The log-likelihood per test row of each column's logistic regression on those before it."""
    total = 0.0
    for j in range(train.shape[1]):
        if j and train[:, j].std():
            fit = LogisticRegression(max_iter=300).fit(train[:, :j], train[:, j])
            p = fit.predict_proba(test[:, :j])[:, 1]
        else:
            p = (train[:, j].sum() + 0.5) / (len(train) + 1)
        total += stats.bernoulli.logpmf(test[:, j], p).mean()
    return total


def binary(name, train, test):
    chain, peer_seconds = common.timed(logistic_chain, train.astype(float), test.astype(float))
    row = {"table": name, "size": f"{len(train):,} × {train.shape[1]}", "chain": f"{chain:.2f}"}
    for title, terms in (("default", "auto"), ("all pairs", 2)):
        model, seconds = common.timed(asp.fit, train, terms)
        row[title] = f"{model.logpdf(test).mean():.2f}"
        row[f"{title}: method"] = model.diagnostics.method
        row[f"{title}: chain's time / ours"] = peer_seconds / seconds
    return row


def binary_tables(rng):
    if tables.FOLDER and (paths := sorted(tables.FOLDER.glob("binary/*.npz"))):
        return {path.stem: (np.load(path)["train"], np.load(path)["test"]) for path in paths}
    factors = rng.normal(size=(16_000, 4)) @ rng.normal(size=(4, 50))
    return {"four factors": tables.split(factors + 2 * rng.logistic(size=factors.shape) > 2)}


def main():
    rng, loaded = np.random.default_rng(0), tables.load()
    asp.fit(common.skewed_table(500, 3), 2, integration="monte-carlo")
    wide = [all_pairs(name, table) for name, table in loaded.items() if table.shape[1] >= 7]
    common.show("All pairs, nats per held-out row", wide)
    flags = [binary(name, *parts) for name, parts in binary_tables(rng).items()]
    common.show("Binary tables, nats per held-out row", flags)
    root = rng.normal(size=(20, 40))
    truth = stats.multivariate_normal(cov=root @ root.T / 40)
    rows = truth.rvs(60_000, random_state=rng)
    model, seconds = common.timed(asp.fit, rows[:20_000])
    divergence = np.mean(truth.logpdf(rows[20_000:]) - model.logpdf(rows[20_000:]))
    print(f"\nDense Gaussian, 20,000 × 20: KL {divergence:.3f} in {seconds:.0f} s", flush=True)
    centres = np.array([[0, 0, 0, 0], [7, 7, 0, 7], [0, 7, 7, 3]])
    a, e = rng.normal(size=4000), rng.normal(size=(4, 4000))
    small = {
        "clusters": centres[rng.choice(3, 4000, p=[0.6, 0.3, 0.1])] + e.T,
        "ridges": np.c_[a, a + 0.05 * e[0], (a**2 + e[1]) / 2],
    }
    small |= {name: loaded[name] for name in ("banknote", "powerplant") if name in loaded}
    checks = [against_exact(name, table) for name, table in small.items()]
    common.show("Monte Carlo against the exact fit", checks)


if __name__ == "__main__":
    main()
