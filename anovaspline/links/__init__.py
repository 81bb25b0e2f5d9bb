"""Columns that others determine, as a change of variables to residuals."""
