"""Model-selection penalties: the interface and the built-in criteria."""

from anovaspline.penalties.penalty import Candidates, Family, Penalty

__all__ = ["Candidates", "Family", "Penalty"]
