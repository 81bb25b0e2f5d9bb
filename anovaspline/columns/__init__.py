"""From a table to axes: column kinds, encoding, the bounded sample and base measures."""
