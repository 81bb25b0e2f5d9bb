"""All pairs by Monte Carlo. Usage: python dense.py [FOLDER]."""

import common
import numpy as np
import tables
from scipy import stats

import anovaspline as asp
from anovaspline.integrate.exact.integrator import Exact
from anovaspline.integrate.field import Field


def against_exact(name, rows, **options):
    """Force Monte Carlo where the junction tree can check it."""
    train, test = tables.split(rows)
    exact, within, gaps = (
        asp.fit(train, 2, integration="exact", **options).logpdf(test).mean(),
        0,
        [],
    )
    for seed in range(20):
        model = asp.fit(train, 2, integration="monte-carlo", seed=seed, **options)
        estimate = model.record.estimate
        sizes = {j: estimate.space.axes[j].finer(size, 1.5) for j, size in estimate.sizes.items()}
        truth = Exact(Field(estimate.space, sizes), np.inf).log_normalizers(estimate.θ)[0]
        within += abs(model.record.log_normalizer - truth) <= 3 * model.diagnostics.normalizer_error
        gaps.append(model.logpdf(test).mean() - exact)
    return {
        "table": name,
        "within 3 errors, of 20": within,
        "mean held-out gap": np.mean(gaps),
        "worst": max(gaps, key=abs),
    }


def all_pairs(name, table):
    train, test = tables.split(table)
    model, seconds = common.timed(asp.fit, train, 2)
    row = {
        "table": name,
        "all pairs": f"{model.logpdf(test).mean():.2f}",
        "default": f"{asp.fit(train).logpdf(test).mean():.2f}",
    }
    row |= {"normaliser error": model.diagnostics.normalizer_error, "fit (s)": seconds}
    if name in ("sachs", "diabetes"):
        code = f"cat(system.time(ssden1(~({'+'.join(train)})^2, data=d))[[3]])"
        row["ssden1 (s)"] = (
            np.nan if (theirs := common.run_r("gss", code, d=train)) is None else theirs[0]
        )
    return row


def main():
    rng, loaded = np.random.default_rng(0), tables.load()
    common.show(
        "All pairs, nats per held-out row",
        [all_pairs(n, t) for n, t in loaded.items() if 8 <= t.shape[1] <= 20],
    )
    root = rng.normal(size=(20, 40))
    truth = stats.multivariate_normal(cov=root @ root.T / 40)
    rows = truth.rvs(60_000, random_state=rng)
    model, seconds = common.timed(asp.fit, rows[:20_000], 2)
    divergence = np.mean(truth.logpdf(rows[20_000:]) - model.logpdf(rows[20_000:]))
    print(f"\nDense Gaussian, 20,000 × 20: KL {divergence:.3f} in {seconds:.0f} s", flush=True)
    centres = np.array([[0, 0, 0, 0], [7, 7, 0, 7], [0, 7, 7, 3]])
    small = {
        "clusters": centres[rng.choice(3, 4000, p=[0.6, 0.3, 0.1])] + rng.normal(size=(4000, 4))
    }
    small |= {name: table for name, table in loaded.items() if name == "powerplant"}
    # By default the two methods also choose different ranks. A stated space compares them alone.
    for title, options in (("automatic", {}), ("stated", {"partition": asp.Regular(2)})):
        rows = [against_exact(name, table, **options) for name, table in small.items()]
        common.show(f"Monte Carlo against the exact fit, {title} spaces", rows)


if __name__ == "__main__":
    main()
