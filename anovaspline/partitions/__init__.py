"""Ways of cutting an axis into pieces: the interface and the built-in partitions."""

from anovaspline.partitions.builtin import Breaks, Irregular, Quantile, Regular
from anovaspline.partitions.partition import Observed, Partition

__all__ = ["Breaks", "Irregular", "Observed", "Partition", "Quantile", "Regular"]
