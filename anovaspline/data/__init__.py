"""Reading a table: its source, the kinds and encodings of its columns, and its sample."""
