"""A check that each column's quadrature rule is fine enough for a density.

An optimiser will hide mass between the nodes of a coarse rule, so rules are checked as it goes.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np
from scipy import sparse

from anovaspline.arrays import Floats, first_columns
from anovaspline.axes.axis import Axis, Features
from anovaspline.data.sample import Sample
from anovaspline.integrate.conditional import FullConditional
from anovaspline.integrate.field import Field
from anovaspline.integrate.integrator import Moments

_PROBES = 200  # Rows of each sort at which to check. A mean gap needs little precision.
_FINER = 1.5  # The ratio of two rules' sizes: far enough from 1 that they do not share an error.
_OFFSET = 0.37  # An odd fraction keeps a probe off the edge between rows, where rounding decides.


class RuleCheck:
    """Each free column's full conditional distribution, at typical values of the other columns.

    Those come from the model's `moments`, since it may be sharp where there are no data, and from
    the `probes` of the data, which is where an optimiser gains by hiding mass.
    """

    def __init__(
        self,
        field: Field,
        θ: Floats,
        moments: Moments,
        probes: Mapping[int, Features],
        draws: int = _PROBES,
    ) -> None:
        self.space, self.draws = field.space, draws
        drawn = field.at_nodes(moments.draw(draws, np.random.default_rng(0)))
        G = {j: features[1] for j, features in drawn.items()}
        for j, (_, observed) in probes.items():
            stack = sparse.vstack if sparse.issparse(observed) else np.concatenate
            G[j] = stack([G[j], first_columns(observed, G[j].shape[1])])
        rows = draws + _PROBES * bool(probes)
        self._conditional = cache(lambda j: FullConditional.of(field.space, θ, j, G, rows))

    def _gaps(self, sizes: Mapping[int, int]) -> Iterator[tuple[int, Floats]]:
        """Yield each column whose rule is not exact, with a finer rule's change to each log sum."""
        for j, finer in self.space.finer(sizes, _FINER).items():
            if finer != sizes[j]:
                axis, conditional = self.space.axes[j], self._conditional(j)
                coarse, fine = (conditional.on(axis.rule(size))[1] for size in (sizes[j], finer))
                yield j, fine - coarse

    def errors(self, sizes: Mapping[int, int]) -> dict[int, float]:
        """Return the mean gap in nats between each rule that is not exact and a finer one."""
        return {j: float(np.abs(gaps).mean()) for j, gaps in self._gaps(sizes)}

    def missed(self, sizes: Mapping[int, int]) -> float:
        """Return about the most nats by which finer rules would change C.

        A finer rule for one column multiplies exp C by the mean, over draws of the model, of the
        ratio between the two normalisers of its conditional.
        """
        ratios = (np.exp(gaps[: self.draws]).mean() for _, gaps in self._gaps(sizes))
        return sum(abs(float(np.log(ratio))) for ratio in ratios)


def probes_of(axes: Sequence[Axis], sample: Sample) -> dict[int, Features]:
    """Return the features of a few rows, spread evenly through the sample whatever its units."""
    order = np.lexsort(sample.y[:3])
    marks = (np.arange(_PROBES) + _OFFSET) / _PROBES * sample.n
    rows = order[np.searchsorted(np.cumsum(sample.weights[order]), marks)]
    return {j: axis.features(sample.y[j, rows]) for j, axis in enumerate(axes)}
