"""Models in files: the schema, its container, and a reader of format 1."""
