"""Fitted models: their distributions, components, summaries and files."""
