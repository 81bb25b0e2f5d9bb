"""Choices among models: partitions, terms and their ranks."""
