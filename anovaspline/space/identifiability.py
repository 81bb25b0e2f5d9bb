"""Stone's identifiability: no non-zero function of the space vanishes on the whole sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from anovaspline.arrays import Floats, blocks, mode_products
from anovaspline.data.encoding import Codec
from anovaspline.data.sample import Sample
from anovaspline.errors import NotIdentifiableError
from anovaspline.space.design import Subset
from anovaspline.space.space import Space
from anovaspline.terms import label, subsets

MAX_DIMENSION = 2000  # The largest space to test whole. The test takes O(dimension³) time.
_NULL = 1e-12  # Of a Gram matrix with a unit diagonal, a smaller eigenvalue counts as 0.
_ROWS_PER_FUNCTION, _LEAST_ROWS = 3, 1000  # In a block: so many that the first often decides.
_SHOWN_FUNCTIONS = 20  # An error message locates at most this many of the null functions.
_VANISHING = 1e-8  # The share of their peak at which the region in that message ends.


def null_functions(space: Space, sample: Sample) -> Floats:
    """Return a basis of the functions that vanish on the sample: (1 + dimension, functions).

    Each column holds a constant and then θ. More rows can only shrink this null space, so the first
    block of rows gives the candidates, and later blocks only test those.
    """
    null: Floats | None = None
    for rows in blocks(len(sample.weights), max(_ROWS_PER_FUNCTION * space.dimension, _LEAST_ROWS)):
        features = space.features(sample.y[:, rows])
        ones = np.ones((rows.stop - rows.start, 1))
        B = np.hstack([ones, *(space.at_rows(s, features) for s in space.ranks)])
        if null is None:
            unit = 1 / np.maximum(np.linalg.norm(B, axis=0), 1e-8)
            gram = (B.T @ B) * unit * unit[:, None]
            if not lapack.dpotrf(gram - _NULL * np.eye(len(gram)))[1]:
                return np.empty((len(gram), 0))
            null = np.diag(unit)
        else:
            gram = (B @ null).T @ (B @ null)
        values, vectors = np.linalg.eigh(gram)
        null = null @ vectors[:, values < _NULL]
        if not null.size:
            break
    assert null is not None
    return null


def is_identifiable(space: Space, sample: Sample) -> bool | None:
    """Return whether the sample identifies the space, or `None` if it is too large to test."""
    if space.grouped or space.dimension >= len(sample.weights):
        return False
    return not null_functions(space, sample).size if space.dimension <= MAX_DIMENSION else None


def require_identifiable(space: Space, sample: Sample, codecs: Sequence[Codec]) -> bool | None:
    """Raise an error that names a term and a region, unless the sample identifies the space.

    A space too large to test whole is tested term by term, and gives `None` in place of `True`.
    """
    if (verdict := is_identifiable(space, sample)) is True:
        return True
    remedy = "Use fewer pieces or terms, or smoothing='auto'."
    for s in space.ranks:
        name = label(tuple(codecs[j].name for j in s))
        part = space.with_ranks({r: space.ranks[r] for r in subsets(s) if r in space.ranks})
        if part.dimension > MAX_DIMENSION and part.dimension >= len(sample.weights):
            raise NotIdentifiableError(
                f"{name} has more coefficients than there are distinct rows. {remedy}"
            )
        if (null := null_functions(part, sample)).size:
            raise NotIdentifiableError(
                f"The sample does not identify {name}: it has too few rows where "
                f"{_region(part, s, null, codecs)}. {remedy}"
            )
    if verdict is None:
        return None
    raise NotIdentifiableError(
        f"The sample identifies each term but not their sum, which has {space.dimension:,} "
        f"coefficients for {len(sample.weights):,} distinct rows. {remedy}"
    )


def _region(space: Space, term: Subset, null: Floats, codecs: Sequence[Codec]) -> str:
    """Describe the box round the highest point of the functions that vanish on the sample."""
    rules = {j: space.axes[j].rule(space.axes[j].starting_size(space.axes[j].size)) for j in term}
    features = {j: rule.features for j, rule in rules.items()}
    height = np.zeros([len(rule) for rule in rules.values()])
    for θ in null.T[:_SHOWN_FUNCTIONS]:
        g = np.full(height.shape, θ[0])
        for s in space.ranks:
            on_grid = mode_products(space.block(θ[1:], s), space.factors(s, features))
            g += on_grid.reshape([len(rules[j]) if j in s else 1 for j in term])
        height += g**2 / (g**2).max()
    peak: Any = np.unravel_index(height.argmax(), height.shape)
    parts = []
    for k, j in enumerate(term):
        line = height[(*peak[:k], slice(None), *peak[k + 1 :])]
        if codecs[j].labels:
            parts.append(f"{codecs[j].name} = {codecs[j].labels[peak[k]]!r}")
        else:
            high = line > _VANISHING * line.max()
            stretch = np.cumsum(~high)  # Constant along each unbroken stretch of high nodes.
            values = rules[j].values[high & (stretch == stretch[peak[k]])]
            parts.append(f"{values.min():.4g} ≤ {codecs[j].name} ≤ {values.max():.4g}")
    return " and ".join(parts)
