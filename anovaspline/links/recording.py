"""Rounding the draws of a linked model as the data are rounded, without breaking a link."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anovaspline.arrays import Bools, Floats, nearest
from anovaspline.data.encoding import Codec
from anovaspline.data.precision import Precision
from anovaspline.links.link import Lookup, Relation
from anovaspline.links.system import Links
from anovaspline.links.trend import Trend

_ARITHMETIC = 1e-9  # The relative error of a linked value that lies on its column's end.


def _grid_only(codec: Codec) -> Codec:
    """Return a codec that rounds to the column's finest grid, with no heaps, calendar or ends."""
    if not (precision := codec.precision):
        return codec
    finest = Precision(-np.inf, np.inf, np.empty(0), precision.units[:1], precision.origin)
    return replace(codec, precision=replace(finest, known=precision.known))


def passes_an_end(links: Links, y: Floats, among: Bools | None = None) -> Bools:
    """Tell in which rows a linked number, perhaps `among` some cells, is beyond its ends."""
    outside = np.zeros(y.shape, dtype=bool)
    for j, link in links.of.items():
        codec, atoms = links.codecs[j], links.axes[j].atoms
        if precision := codec.precision:
            lower, upper, unit = precision.lower, precision.upper, precision.units[0]
        elif isinstance(link, Relation) and len(atoms):  # Every value of the column is an atom.
            lower, upper, unit = atoms[0], atoms[-1], link.unit + 2 * link.slack
        else:
            continue
        clock = codec.on_the_clock(y[j])
        outside[j] = np.abs(clock - clock.clip(lower, upper)) > unit / 2 + _ARITHMETIC * np.abs(
            y[j]
        )
    return np.asarray((outside if among is None else outside & among).any(axis=0))


def recorded(
    links: Links,
    inner: Sequence[Codec],
    y: Floats,
    known: Floats,
    rng: np.random.Generator,
    ranked: bool,
) -> tuple[Floats, Bools]:
    """Round the cells of y that are not `known`, and tell where a linked one passes its ends.

    `inner` has the codecs of the residuals. Core columns are rounded first, and each linked cell
    then follows from its rounded parents. The parents of a known cell move as little as they can.

    A residual already holds the data's rounding. So in draws that are to be `ranked` beside real
    rows, a trend's cell is not rounded again, which could knock it off a spike.
    """
    z, y, drawn = links.inner(y), y.copy(), np.isnan(known)
    pinned = ~drawn
    for link in reversed(links.links):
        pinned[link.parents] |= pinned[link.column]
    for j, codec in enumerate(links.codecs):
        if j not in links.of and codec.precision:
            free, tied = ~pinned[j], pinned[j] & drawn[j]
            y[j, free] = codec.rounded(y[j, free], rng)
            y[j, tied] = _grid_only(codec).rounded(y[j, tied], rng)
    unrounded = y.copy()
    for j, link in links.of.items():
        codec, free = links.codecs[j], ~pinned[j]
        if isinstance(link, Lookup):  # A key does not move, and its values are the data's own.
            unlisted = drawn[j] & np.isnan(link.value(y, z[j]))
            y[j, unlisted] = codec.rounded(y[j, unlisted], rng)
            continue
        r, rescaled = z[j, free], isinstance(link, Trend) and not link.is_difference
        if not (link.is_exact or rescaled):
            r = inner[j].rounded(r, rng)
        y[j, free] = unrounded[j, free] = link.value(y[:, free], r)
        if not codec.precision and link.is_exact:  # Every value of the column is an atom.
            y[j, free] = _at_atoms(links.axes[j].atoms, link.drawn(y[:, free], r, rng), y[j, free])
        elif not (rescaled and ranked):
            own = codec if rescaled else _grid_only(codec)
            y[j, drawn[j]] = own.rounded(y[j, drawn[j]], rng)
            y[j] = np.where(free & link.is_broken(y), unrounded[j], y[j])  # The rule comes first.
            if link.is_exact and codec.precision and codec.precision.repeats:
                # The data's own digits differ from ours where they passed through single precision.
                written = y.copy()
                written[j] = codec.precision.repeats.nearest(y[j])
                y[j] = np.where(free & ~link.is_broken(written), written[j], y[j])
    return y, passes_an_end(links, unrounded, among=~pinned)


def _at_atoms(atoms: Floats, drawn: Floats, implied: Floats) -> Floats:
    """Return each implied value as the atom that it is but for rounding error, or else as drawn."""
    atom = atoms[nearest(atoms, drawn)]
    close = np.abs(atom - implied) <= np.abs(drawn - implied) + 1e-6 * np.ptp(atoms)
    return np.where(close, atom, drawn)
