"""The estimators that we are compared with. Each takes rows and gives a log-density function."""

import numpy as np
import pyvinecopulib as pv
from scipy import stats
from sklearn.mixture import GaussianMixture


def kde(rows):
    """A Gaussian kernel estimate with Scott's rule."""
    estimate = stats.gaussian_kde(rows.T)
    return lambda new: estimate.logpdf(new.T)


def mixture(rows):
    """Gaussian mixtures on standardised columns, with the number of components chosen by BIC."""
    centre, scale = rows.mean(axis=0), rows.std(axis=0)
    z = (rows - centre) / scale
    sizes = range(1, 21) if len(rows) < 2000 else (1, 2, 3, 4, 6, 8, 11, 15, 20)
    fits = (GaussianMixture(k, n_init=2, random_state=0).fit(z) for k in sizes)
    best = min(fits, key=lambda fit: fit.bic(z))
    return lambda new: best.score_samples((new - centre) / scale) - np.log(scale).sum()


class Vine:
    """A vine of nonparametric (TLL) or independence copulas, on kernel estimates of the margins."""

    def __init__(self, rows):
        self.margins = [pv.core.Kde1d() for _ in rows.T]
        for margin, column in zip(self.margins, rows.T, strict=True):
            margin.fit(column.copy())
        families = [pv.BicopFamily.tll, pv.BicopFamily.indep]
        controls = pv.FitControlsVinecop(family_set=families, num_threads=1)
        self.copula = (
            pv.Vinecop.from_data(self._each("cdf", rows), controls=controls)
            if rows.shape[1] > 1
            else None
        )

    def _each(self, method, rows):
        pairs = zip(self.margins, rows.T, strict=True)
        return np.asfortranarray(np.column_stack([getattr(m, method)(y.copy()) for m, y in pairs]))

    def __call__(self, new):
        with np.errstate(divide="ignore"):
            dependence = np.log(self.copula.pdf(self._each("cdf", new))) if self.copula else 0
            return np.log(self._each("pdf", new)).sum(axis=1) + dependence

    def sample(self, n):
        return self._each("icdf", self.copula.sample(n))
