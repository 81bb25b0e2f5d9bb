"""Finding links in a sample."""
