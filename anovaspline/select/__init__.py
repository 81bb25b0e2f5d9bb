"""Choices made from the data: margins, coordinates, partitions, terms and their resolution."""
