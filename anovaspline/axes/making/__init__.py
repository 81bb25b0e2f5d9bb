"""The making of an axis, from a column's kind and its sample."""
