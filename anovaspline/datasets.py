"""The table that ships with the package."""

from importlib.resources import files

import pandas as pd


def penguins() -> pd.DataFrame:
    """344 penguins of three species, with rounded values and a few empty cells.

    Collected by Gorman, Williams and Fraser (2014) at Palmer Station LTER, and published under
    CC0 by Horst, Hill and Gorman (2020) as the R package ``palmerpenguins``.
    """
    with (files("anovaspline") / "data" / "penguins.csv").open("rb") as file:
        return pd.read_csv(file)
