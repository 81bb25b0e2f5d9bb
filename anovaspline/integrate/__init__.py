"""The normaliser and the moments of a model, exactly or by Monte Carlo."""
