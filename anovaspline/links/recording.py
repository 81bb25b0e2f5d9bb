"""Rounding the draws of a linked model as the data are rounded, without breaking a link."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anovaspline.arrays import Bools, Floats, nearest
from anovaspline.data.encoding import Codec
from anovaspline.data.precision import Precision
from anovaspline.links.link import Lookup, Trend
from anovaspline.links.system import Links


def _grid_only(codec: Codec) -> Codec:
    """Return a codec that rounds to the column's finest grid, with no heaps, calendar or ends."""
    if not (precision := codec.precision):
        return codec
    finest = Precision(-np.inf, np.inf, np.empty(0), precision.units[:1], precision.origin)
    return replace(codec, precision=replace(finest, known=precision.known))


def recorded(
    links: Links, inner: Sequence[Codec], y: Floats, known: Floats, rng: np.random.Generator
) -> tuple[Floats, Bools]:
    """Round the cells of y that are not `known`, and tell where a linked one passes its ends.

    `inner` has the codecs of the residuals. Core columns are rounded first, and each linked cell
    then follows from its rounded parents. The parents of a known cell move as little as they can.
    """
    z, y, drawn = links.inner(y), y.copy(), np.isnan(known)
    pinned, outside = ~drawn, np.zeros(y.shape[1], dtype=bool)
    for link in reversed(links.links):
        pinned[link.parents] |= pinned[link.column]
    for j, codec in enumerate(links.codecs):
        if j not in links.of and codec.precision:
            free, tied = ~pinned[j], pinned[j] & drawn[j]
            y[j, free] = codec.rounded(y[j, free], rng)
            y[j, tied] = _grid_only(codec).rounded(y[j, tied], rng)
    for j, link in links.of.items():
        codec, free = links.codecs[j], ~pinned[j]
        if isinstance(link, Lookup):  # A key does not move, and its values are the data's own.
            unlisted = drawn[j] & np.isnan(link.value(y, z[j]))
            y[j, unlisted] = codec.rounded(y[j, unlisted], rng)
            continue
        if not (precision := codec.precision):
            if link.is_exact:  # Every value of the column is an atom.
                y[j, free] = _at_atoms(
                    links.axes[j].atoms,
                    link.drawn(y[:, free], z[j, free], rng),
                    link.value(y[:, free], z[j, free]),
                )
            continue
        r = z[j, free]
        if isinstance(link, Trend) and link.is_difference:
            r = inner[j].rounded(r, rng)
        y[j, free] = link.value(y[:, free], r)
        own = codec if isinstance(link, Trend) and not link.is_difference else _grid_only(codec)
        clock, slack = codec.on_the_clock(y[j]), precision.units[0] / 2 + 1e-9 * np.abs(y[j])
        outside |= free & ~((clock >= precision.lower - slack) & (clock <= precision.upper + slack))
        y[j, drawn[j]] = own.rounded(y[j, drawn[j]], rng)
    return y, outside


def _at_atoms(atoms: Floats, drawn: Floats, implied: Floats) -> Floats:
    """Return each implied value as the atom that it is but for rounding error, or else as drawn."""
    atom = atoms[nearest(atoms, drawn)]
    close = np.abs(atom - implied) <= np.abs(drawn - implied) + 1e-6 * np.ptp(atoms)
    return np.where(close, atom, drawn)
