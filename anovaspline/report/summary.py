"""A fit as tables and text."""

import html
import logging

import numpy as np
import pandas as pd

from anovaspline.anova.components import shown_terms
from anovaspline.anova.record import Record
from anovaspline.report import linked
from anovaspline.terms import label

_FORMATS = {"std": "{:.3f}", "importance": "{:.4f}", "pvalue": "{:.2g}"}
_FORMATS |= dict.fromkeys(["dimension", "statistic", "df"], "{:.1f}")
_FALSE_ALARMS, _DISAGREEMENTS = 0.05, 10  # The chance that a report shows any, and the most shown.


def describe_column(record: Record, j: int) -> str:
    """Return a column's kind, and what was inferred about it."""
    codec = record.codecs[j]
    kind = codec.storage if codec.is_time else type(codec.kind).__name__.lower()
    kind, note = (
        "time of day" if kind == "timedelta" and codec.form else kind,
        record.margins[j].note,
    )
    role = "given" if j in record.distribution.given else ""
    return ", ".join(filter(None, [kind, note, role]))


def summary(record: Record, importance: bool) -> pd.DataFrame:
    """Return one row for each term."""
    rows, shown = {}, shown_terms(record)
    for s in record.terms:
        if s not in shown and (len(s) > 1 or s[0] not in record.distribution.given):
            continue
        test = record.analysis().tests.get(s)
        rows[label(record.names(s))] = {
            "kind": describe_column(record, s[0]) if len(s) == 1 else "",
            "dimension": record.dimensions[s],
            "std": record.analysis().spreads.get(s, np.nan),
            "importance": record.importances.values.get(s, 0.0)
            if importance and len(s) > 1
            else np.nan,
            "statistic": test.statistic if test else np.nan,
            "df": test.df if test else np.nan,
            # A test of a term that the same rows chose has no valid p-value.
            "pvalue": test.pvalue if test and s not in record.chosen else np.nan,
        }
    for j, link in sorted(record.links.of.items()) if record.links else ():
        assert record.links is not None
        rows[linked.link_label(record.links.codecs[j].name)] = {
            "kind": link.written(record.links.codecs),
            "dimension": link.dimension,
            "importance": link.gain if importance else np.nan,
        }
    table = _Summary(pd.DataFrame.from_dict(rows, orient="index").rename_axis("term"))
    table.attrs["notes"] = [*record.diagnostics.notes, *(_doubts(record) if importance else ())]
    return table


def _doubts(record: Record) -> list[str]:
    """Name the importances whose refit failed, in a note that is also logged."""
    if not (names := [label(record.names(s)) for s in record.importances.unsettled]):
        return []
    note = (
        f"The importance of {', '.join(names)} is only a quadratic approximation, because the "
        "refit without it did not converge or was too costly."
    )
    logging.getLogger("anovaspline").warning(note)
    return [note]


class _Summary(pd.DataFrame):
    """A DataFrame that prints the fit's notes below itself. What is derived from it is plain."""

    def __repr__(self) -> str:
        return "\n".join([formatted(self).to_string(), *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", ()))
        return str(formatted(self).to_html()) + notes


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Return a summary as text, without the columns that have nothing to show."""
    shown = pd.DataFrame(table).dropna(axis=1, how="all")
    text = shown.apply(lambda c: c.map(_FORMATS.get(c.name, "{}").format, na_action="ignore"))
    return text.fillna("")


def disagreements(checked: pd.DataFrame) -> pd.DataFrame:
    """Return, as text, the worst lines of a check that are beyond chance among so many."""
    clear = checked[checked.pvalue < _FALSE_ALARMS / len(checked)][:_DISAGREEMENTS]
    names = [" × ".join(pair.dropna()) for _, pair in clear[["column", "other"]].iterrows()]
    text = {
        "columns": names,
        "nats": clear.nats.map("{:.3f}".format),
        "pvalue": clear.pvalue.map("{:.2g}".format),
    }
    return pd.DataFrame(text | {"where": clear["where"]})


def graph(record: Record) -> pd.DataFrame:
    """Return one row for each pair, the most important first."""
    pairs = [s for s in shown_terms(record) if len(s) == 2]
    names = [codec.name for codec in (record.links or record).codecs]
    rows = [(names[s[0]], names[s[1]], record.importances.values.get(s, 0.0)) for s in pairs]
    table = pd.DataFrame(rows, columns=["source", "target", "importance"])
    if record.links:
        edges = pd.DataFrame(linked.edges(record.links), columns=[*table.columns, "link"])
        table = pd.concat([edges, table.assign(link="")]) if rows else edges
    table.attrs["notes"] = _doubts(record)
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def facts(record: Record) -> dict[str, str]:
    """Return the numbers that head a printed model, as text by name."""
    diagnostics, dropped = record.diagnostics, record.diagnostics.dropped_rows
    left_out = f" ({dropped:,} incomplete left out)" if dropped else ""
    loglik = record.loglik * record.copies
    return {
        "rows": f"{record.n_rows:,}{left_out}",
        **({"left out": ", ".join(diagnostics.left_out)} if diagnostics.left_out else {}),
        **({"links": "; ".join(linked.table(record.links).formula)} if record.links else {}),
        "interactions": str(sum(len(s) > 1 for s in shown_terms(record))),
        "dimension": f"{record.dimension:.1f}",
        "log-likelihood": f"{loglik:.2f} ({record.loglik / record.n:.4f} per row)",
        "normaliser": f"{diagnostics.method}, error {diagnostics.normalizer_error:.1g} nats",
    }


def solver_facts(record: Record) -> dict[str, str]:
    """Return the diagnostics that only the report shows, as text by name."""
    diagnostics = record.diagnostics
    verdicts = {True: "by the rows alone", False: "with the smoothing", None: "too large to test"}
    return {
        "converged": f"in {diagnostics.iterations} steps",
        "identified": verdicts[diagnostics.identifiable],
    }
