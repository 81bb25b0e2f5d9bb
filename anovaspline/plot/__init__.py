"""Figures and the report, drawn from xarray objects and tables alone."""

from anovaspline.plot.plots import Plots

__all__ = ["Plots"]
