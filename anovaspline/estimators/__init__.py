"""The estimators, each of which reads from top to bottom."""
