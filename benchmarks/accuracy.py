"""Held-out log-likelihood and fit time beside KDE, a Gaussian mixture and a vine.

Usage: python accuracy.py [FOLDER]. A file peers/NAME.csv in the folder may hold other programs'
log densities of the test rows, in columns such as ssden and flow.
"""

import common
import numpy as np
import pandas as pd
import peers
import tables
from scipy.special import logsumexp

import anovaspline as asp


def log_mass(model, rows):
    """log ∫ f and its error, by bridge sampling against a mixture: no quadrature rule."""
    ours = model.sample(40_000, seed=0, rounded=False).to_numpy(float)
    centre, scale = np.median(rows, axis=0), rows.std(axis=0)
    proposal = peers.GaussianMixture(12, random_state=0, reg_covar=1e-5).fit(
        (ours[:10_000] - centre) / scale
    )
    ratios = [
        model.logpdf(y) - proposal.score_samples((y - centre) / scale) + np.log(scale).sum()
        for y in (ours[10_000:], centre + scale * proposal.sample(30_000)[0])
    ]
    estimate = 0.0
    for _ in range(100):
        terms = -np.logaddexp(ratios[0], estimate), ratios[1] - np.logaddexp(ratios[1], estimate)
        estimate = logsumexp(terms[1]) - logsumexp(terms[0])
    return estimate, np.sqrt(sum(np.exp(t).var() / np.exp(t).mean() ** 2 for t in terms) / 30_000)


def main():
    asp.fit(common.skewed_table(500, 3))
    results = []
    for name, table in tables.load().items():
        train, test = (part.to_numpy() for part in tables.split(table))
        model, seconds = common.timed(asp.fit, train, columns=asp.Continuous(), repeats=3)
        ours, scores, times = model.logpdf(test), {}, {}
        assert np.isfinite(ours).all()
        for peer, fit in (("KDE", peers.kde), ("mixture", peers.mixture), ("vine", peers.Vine)):
            logpdf, times[peer] = common.timed(fit, train, repeats=3)
            scores[peer] = logpdf(test)
        if tables.FOLDER and (stored := tables.FOLDER / "peers" / f"{name}.csv").exists():
            scores |= pd.read_csv(stored).filter(["ssden", "flow"]).to_dict("series")
        row = {
            "table": name,
            "size": f"{len(train):,} × {train.shape[1]}",
            "ours": f"{ours.mean():.2f}",
        }
        row |= {
            peer: "{:+.2f} ± {:.2f}".format(*tables.paired(ours, s)) for peer, s in scores.items()
        }
        row |= {"log mass": "{:+.3f} ± {:.3f}".format(*log_mass(model, train)), "fit (s)": seconds}
        results.append(
            row | {f"{peer} time": times[peer] / seconds for peer in ("mixture", "vine")}
        )
    common.show("Our lead in nats per held-out row, and each peer's fit time over ours", results)
    print(
        "\nMixture time, geometric mean:",
        np.exp(np.mean([np.log(r["mixture time"]) for r in results])).round(2),
    )


if __name__ == "__main__":
    main()
