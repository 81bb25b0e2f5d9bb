"""Which links a search may make."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

MOST_STRANDED = 0.05  # The share of the rows in which a link may leave its cell unused in the fit.
MOST_STRANDED_IF_TIGHT = 0.25  # A tight link gives one lost parent back, so it may strand more.


@dataclass(frozen=True)
class Scope:
    """The columns that a search may link (`children`), and may use as `parents`.

    `stated` has the parents of the links that the user asked for. Two columns that are `apart` are
    never in one link. The `linked` ones have a link already.
    """

    children: Collection[int]
    parents: Collection[int]
    given: Collection[int] = ()
    stated: Mapping[int, Sequence[int]] = field(default_factory=dict)
    apart: Collection[tuple[int, ...]] = ()
    linked: Collection[int] = ()
