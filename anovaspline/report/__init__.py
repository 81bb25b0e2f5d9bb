"""A fit as text, data frames and labelled arrays."""
