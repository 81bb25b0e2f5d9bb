"""Stone's identifiability: no non-zero function of the space vanishes on the whole sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from anovaspline.arrays import Floats, mode_products
from anovaspline.columns.encoding import Codec
from anovaspline.columns.rows import Sample
from anovaspline.errors import NotIdentifiableError
from anovaspline.space.design import Subset, blocks
from anovaspline.space.space import Space
from anovaspline.terms import label, subsets

MAX_DIMENSION = 2000
_NULL = 1e-12  # An eigenvalue of the Gram matrix, scaled to a unit diagonal.


def null_functions(space: Space, sample: Sample) -> Floats:
    """The functions that vanish on the sample, as columns: a constant, and then θ.

    More rows can only help, so the first few give the candidates and the rest only test those.
    """
    null: Floats | None = None
    for rows in blocks(len(sample.weights), max(3 * space.dimension, 1000)):
        features = space.features(sample.y[:, rows])
        ones = np.ones((rows.stop - rows.start, 1))
        B = np.hstack([ones, *(space.at_rows(s, features) for s in space.ranks)])
        if null is None:
            scale = 1 / np.maximum(np.linalg.norm(B, axis=0), 1e-8)
            gram = (B.T @ B) * scale * scale[:, None]
            if not lapack.dpotrf(gram - _NULL * np.eye(len(gram)))[1]:
                return np.empty((len(gram), 0))
            null = np.diag(scale)
        else:
            gram = (B @ null).T @ (B @ null)
        values, vectors = np.linalg.eigh(gram)
        null = null @ vectors[:, values < _NULL]
        if not null.size:
            break
    assert null is not None
    return null


def _closure(space: Space, term: Subset) -> Space:
    return space.with_ranks({s: space.ranks[s] for s in subsets(term) if s in space.ranks})


def is_identifiable(space: Space, sample: Sample) -> bool | None:
    """Whether the sample identifies the space, or `None` if that is too large to test whole."""
    if space.dimension >= len(sample.weights):
        return False
    return not null_functions(space, sample).size if space.dimension <= MAX_DIMENSION else None


def require_identifiable(space: Space, sample: Sample, codecs: Sequence[Codec]) -> bool | None:
    """Like `is_identifiable`, but a failure is an error that names the term and the region.

    A space too large to test whole is tested term by term.
    """
    if (verdict := is_identifiable(space, sample)) is True:
        return True
    remedy = "Use fewer pieces or terms, or smoothing='auto'."
    for s in space.ranks:
        name, part = label(tuple(codecs[j].name for j in s)), _closure(space, s)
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
    """The box round the highest point of the functions that vanish on the sample."""
    rules = {j: space.axes[j].rule(space.axes[j].starting_size(space.axes[j].size)) for j in term}
    features = {j: rule.features for j, rule in rules.items()}
    height = np.zeros([len(rule) for rule in rules.values()])
    for θ in null.T[:20]:
        g = np.full(height.shape, θ[0])
        for s in space.ranks:
            table = mode_products(space.block(θ[1:], s), space.factors(s, features))
            g += table.reshape([len(rules[j]) if j in s else 1 for j in term])
        height += g**2 / (g**2).max()
    peak: Any = np.unravel_index(height.argmax(), height.shape)
    parts = []
    for k, j in enumerate(term):
        line = height[(*peak[:k], slice(None), *peak[k + 1 :])]
        if codecs[j].labels:
            parts.append(f"{codecs[j].name} = {codecs[j].labels[peak[k]]!r}")
        else:
            runs = np.cumsum(line <= 1e-8 * line.max())
            values = rules[j].values[(runs == runs[peak[k]]) & (line > 1e-8 * line.max())]
            parts.append(f"{values.min():.4g} ≤ {codecs[j].name} ≤ {values.max():.4g}")
    return " and ".join(parts)
