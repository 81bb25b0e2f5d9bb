"""A fit as tables and text."""

import html

import numpy as np
import pandas as pd

from anovaspline.model.components import shown_terms
from anovaspline.model.record import Record
from anovaspline.terms import label


def describe_column(record: Record, j: int) -> str:
    """A column's kind, and what was inferred about it."""
    codec = record.codecs[j]
    kind = (
        codec.storage
        if codec.storage in ("datetime", "timedelta") and not codec.labels
        else type(codec.kind).__name__.lower()
    )
    note = "whole days" if codec.whole_days else record.margins[j].note
    return ", ".join(filter(None, [kind, note, "given" * (j in record.law.given)]))


def summary(record: Record, importance: bool) -> pd.DataFrame:
    """One row for each term."""
    rows = {}
    for s in record.terms:
        if s not in record.spreads and len(s) > 1:
            continue
        test = record.tests.get(s)
        valid = test is not None and s not in record.chosen
        rows[label(record.names(s))] = {
            "kind": describe_column(record, s[0]) if len(s) == 1 else "",
            "dimension": record.dimensions[s],
            "std": record.spreads.get(s, np.nan),
            "importance": record.importance.get(s, 0.0) if importance and len(s) > 1 else np.nan,
            "statistic": test.statistic if test else np.nan,
            "df": test.df if test else np.nan,
            "pvalue": test.pvalue if test and valid else np.nan,
        }
    table = _Summary(pd.DataFrame.from_dict(rows, orient="index").rename_axis("term"))
    table.attrs["notes"] = list(record.diagnostics.notes)
    return table


class _Summary(pd.DataFrame):
    """A DataFrame that prints the fit's notes below itself. What is derived from it is plain."""

    def __repr__(self) -> str:
        return "\n".join([formatted(self).to_string(), *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", ()))
        return str(formatted(self).to_html()) + notes


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """A summary as text, without the columns that have nothing to show."""
    patterns = {
        "dimension": "{:.1f}",
        "std": "{:.3f}",
        "importance": "{:.4f}",
        "statistic": "{:.1f}",
        "df": "{:.1f}",
        "pvalue": "{:.2g}",
    }
    shown = pd.DataFrame(table).dropna(axis=1, how="all")
    return shown.apply(
        lambda c: c.map(patterns.get(c.name, "{}").format, na_action="ignore")
    ).fillna("")


def graph(record: Record) -> pd.DataFrame:
    """One row for each pair, the most important first."""
    pairs = [
        (*record.names(s), record.importance.get(s, 0.0))
        for s in shown_terms(record)
        if len(s) == 2
    ]
    table = pd.DataFrame(pairs, columns=["source", "target", "importance"])
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def facts(record: Record) -> dict[str, str]:
    """The headline numbers."""
    diagnostics, orders = record.diagnostics, [len(s) for s in shown_terms(record)]
    dropped = (
        f" ({diagnostics.dropped_rows:,} incomplete left out)" if diagnostics.dropped_rows else ""
    )
    loglik = record.loglik * record.copies
    return {
        "rows": f"{record.n_rows:,}{dropped}",
        "interactions": str(sum(order > 1 for order in orders)),
        "dimension": f"{sum(record.dimensions.values()):.1f}",
        "log-likelihood": f"{loglik:.2f} ({record.loglik / record.n:.4f} per row)",
        "normaliser": f"{diagnostics.method}, error {diagnostics.normalizer_error:.1g} nats",
    }


def solver_facts(record: Record) -> dict[str, str]:
    """The rest of the diagnostics."""
    diagnostics = record.diagnostics
    verdicts = {True: "by the rows alone", False: "with the smoothing", None: "too large to test"}
    return {
        "converged": f"in {diagnostics.iterations} steps",
        "identified": verdicts[diagnostics.identifiable],
    }
