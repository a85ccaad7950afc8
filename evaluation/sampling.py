"""Picks an unbiased subset of examples."""

import numpy as np
import pandas as pd


def spread(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return up to `count` rows, evenly spaced, so that none is picked for its looks."""
    count = min(count, len(table))
    return table.iloc[((np.arange(count) + 0.5) * len(table) / count).astype(int)]
