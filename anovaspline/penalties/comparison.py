"""Rival models under a penalty: their prices, and the listing that `Model.selection` shows."""

import numpy as np
import pandas as pd

from anovaspline.arrays import Floats
from anovaspline.errors import PluginError
from anovaspline.penalties.penalty import Candidates, Penalty


def price(penalty: Penalty, candidates: Candidates) -> Floats:
    """Return the penalty of each candidate, after checking that there is a number for each."""
    prices = np.asarray(penalty(candidates), dtype=float)
    if prices.shape != candidates.dimension.shape or np.isnan(prices).any():
        raise PluginError(
            f"{penalty} must return one number for each candidate, and no NaN: "
            "see anovaspline.testing.check_penalty."
        )
    return prices


def selection_table(
    labels: dict[str, object], loglik: Floats, dimension: Floats, penalty: Floats, chosen: int
) -> pd.DataFrame:
    """Return the candidates in the form that `Model.selection` shows."""
    numbers = {"loglik": loglik, "dimension": dimension, "penalty": penalty}
    verdict = {"criterion": loglik - penalty, "chosen": np.arange(len(loglik)) == chosen}
    return pd.DataFrame(labels | numbers | verdict)
