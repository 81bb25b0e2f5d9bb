"""The fit of a model that has no small junction tree."""
