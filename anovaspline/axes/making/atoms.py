"""A continuous column's atoms, and the record of what was chosen for it."""

from dataclasses import replace
from typing import Any

import numpy as np

from anovaspline.arrays import Floats
from anovaspline.axes.making.levels import PRIOR_ROWS
from anovaspline.axes.nominal import NominalAxis
from anovaspline.axes.scales import Scale
from anovaspline.data.encoding import Codec
from anovaspline.data.kinds import Continuous
from anovaspline.data.ties import Tally
from anovaspline.data.times import DAY


def split_atoms(
    kind: Continuous, tally: Tally, automatic: bool
) -> tuple[Floats, Floats, Tally | None]:
    """Return a column's atoms, their masses, and the tally of its other values if it has any.

    Under ``atoms="auto"`` they are looked for only if `automatic`, or if the column is constant.
    """
    if kind.atoms != "auto":
        atoms = np.array(kind.atoms, dtype=float)
    else:
        atoms = tally.find_atoms() if automatic or len(tally.values) == 1 else np.empty(0)
    index = NominalAxis(atoms=atoms).atom_index(tally.values)
    others = np.flatnonzero(index < 0)
    if len(others) == 1:  # One value has no spread to estimate, so it is an atom too.
        return split_atoms(replace(kind, atoms=[*atoms, tally.values[others[0]]]), tally, automatic)
    weights = np.bincount(index + 1, tally.weights, len(atoms) + 1)[1:]
    weights[weights == 0] = PRIOR_ROWS * tally.n / tally.counts.sum()
    masses = weights / (weights.sum() + tally.weights[others].sum())
    return atoms, masses, tally.take(others) if len(others) else None


def resolved(codec: Codec, atoms: Floats, transform: str = "identity", **choices: Any) -> Codec:
    """Return a continuous column's codec, with what was chosen written into its kind."""
    assert isinstance(codec.kind, Continuous)
    kind = replace(codec.kind, atoms=atoms.tolist(), transform=transform, **choices)
    return replace(codec, kind=kind)


def describe(codec: Codec, atoms: Floats, scale: Scale | None, rounding: float) -> str:
    """Say in a few words what was inferred about a continuous column."""
    notes = ["asinh scale"] if scale and scale.bent else []
    if rounding and codec.is_time:
        notes.append("whole days" if rounding == DAY else f"rounded to {rounding:.6g} s")
    elif rounding:
        notes.append(f"rounded to {rounding:.3g}")
    notes += [
        f"atom at {atom}" if codec.is_time else f"atom at {atom:.6g}"
        for atom in codec.decode(atoms)
    ]
    return ", ".join(notes)
