"""Any table that pandas writes as CSV is read back equal, or refused."""

import csv
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anovaspline as asp
from anovaspline.cli.actions import open_table

NAMES = ["x", "Größe", "mass, kg", "a;b", "p|q", 'say "hi"', "two\nlines", "x 1", "%"]
LABELS = ["a", "b c", "é", "x,y", "x;y", "x|y", "x\ty", '5" nail', '"q"', "up\ndown", "=1+1", "#"]
COLUMNS = {
    "floats": lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-6, 7),
    "three decimals": lambda rng, n: rng.integers(1000, 9999, n) / 1000,
    "integers": lambda rng, n: pd.array(rng.integers(-50, 10 ** rng.integers(2, 9), n)),
    "labels": lambda rng, n: rng.choice(rng.choice(LABELS, 3), n),
    "codes": lambda rng, n: np.resize(["007", "07", "12345"], n),
    "booleans": lambda rng, n: rng.choice(["True", "False"], n),
    "dates": lambda rng, n: pd.Timestamp("2019") + pd.to_timedelta(rng.integers(0, 999, n), "D"),
}
# The first of each is what pandas does by default.
OPTIONS = {
    "sep": [",", ";", "\t", "|", " "],
    "decimal": [".", ","],
    "quoting": [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC],
    "na_rep": ["", "NA", "NaN", "NULL", "#N/A"],
    "index": [True, False],
    "index_label": [None, None, None, "row", False],
    "header": [True] * 7 + [False],
    "float_format": [None, "%.3f", "%.6e", "%g"],
    "date_format": [None, "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%S"],
    "lineterminator": ["\n", "\r\n", "\r"],
    "encoding": ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"],
}
SUFFIXES = ["", "", "", "", ".gz", ".bz2", ".zip"]


def written(seed):
    """Draw a table and the options to write it with, each with the chances of the lists above."""
    rng = np.random.default_rng(seed)
    rows, width = rng.choice([3, 12, 70]), rng.integers(1, 5)
    table = pd.DataFrame()
    for name in rng.choice(NAMES, width, replace=False):
        column = pd.Series(COLUMNS[rng.choice(list(COLUMNS))](rng, rows))
        table[str(name)] = column.mask(
            (rng.random(rows) < rng.choice([0, 0.2])) & (column.index > 0)
        )
    table = table.dropna(how="all").reset_index(drop=True)  # Wholly empty rows are skipped.
    options = {key: values[rng.integers(len(values))] for key, values in OPTIONS.items()}
    if not options["header"]:
        # A first row of labels that never recur is a header, for all that anyone can tell.
        table = table.loc[table.index.repeat(2)].reset_index(drop=True)
    return table, options, rng.choice(SUFFIXES)


def as_lists(table, float_format=None):
    def plain(value):
        if pd.isna(value):
            return None
        return float(float_format % value) if float_format and isinstance(value, float) else value

    return {name: [plain(value) for value in values] for name, values in table.items()}


@pytest.mark.filterwarnings("ignore:bz2 will not write")
def test_a_table_is_read_back_equal_or_refused(tmp_path):
    outcomes = Counter()

    @settings(max_examples=300)
    @given(seed=st.integers(0, 2**32), told=st.booleans())
    def check(seed, told):
        table, options, suffix = written(seed)
        table.to_csv(path := tmp_path / f"table.csv{suffix}", **options)
        if options["index"] and options["index_label"]:
            table = table.rename_axis("row").reset_index()
        try:
            file = open_table(
                path,
                separator=" " if options["sep"] == " " else None,
                encoding=options["encoding"] if told else "utf-8",
                decimal=options["decimal"] if told else None,
                thousands=None,
            )
            with file.stream(dict.fromkeys(file.head)) as rows:
                found = as_lists(rows.head())
        except asp.DataError:
            outcomes[told, "refused"] += 1
        else:
            assert found == as_lists(table, options["float_format"])
            outcomes[told, "read"] += 1

    check()
    assert outcomes[True, "read"] > outcomes[True, "refused"]
    assert outcomes[False, "read"] > 10
