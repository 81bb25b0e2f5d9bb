"""The report: one HTML page with its figures inside it.

Each panel is an image of its own, so that the page can put as many in a row as there is room for.
"""

import base64
import io
import os
import warnings
from collections.abc import Mapping
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from anovaspline import __version__
from anovaspline.anova.components import shown_terms
from anovaspline.anova.record import Record
from anovaspline.files import replacing
from anovaspline.plot import style
from anovaspline.plot.components import Panel, draw_components
from anovaspline.plot.pairs import draw_given
from anovaspline.plot.plots import Plots
from anovaspline.report import findings, linked, summary
from anovaspline.space.design import Subset

_PAIRS, _TRIPLES, _COLUMNS, _TERMS = 10, 2, 16, 100  # The most of each that are shown.


def _embedded(figure: Figure) -> dict[str, object]:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # The table shows such names.
        figure.savefig(image, format="png", dpi=150)
    width = round(96 * figure.get_figwidth())  # CSS has 96 pixels to the inch.
    return {"data": base64.b64encode(image.getvalue()).decode(), "width": width}


def _components(record: Record, term: Subset) -> list[dict[str, object]]:
    images = []
    for panel in Panel.of(record, term, "empirical"):
        draw_components(axes := style.panels(1, None), [panel])
        images.append(_embedded(style.figure_of(axes)))
    return images


def _pair(record: Record, plots: Plots, pair: Subset) -> dict[str, Any]:
    j, k = findings.cause_first(record, pair)
    card = {"names": record.names(pair), "nats": record.importances.values.get(pair, 0.0)}
    if (draws := plots.inner_draws) is None:
        return card | {"images": _components(record, (j, k))}
    (ax,) = style.panels(1, None)
    draw_given(ax, plots.variable(j, inner=True), draws[j], plots.variable(k, inner=True), draws[k])
    images = [_embedded(style.figure_of([ax])), *_components(record, (j, k))]
    return card | {"sentence": findings.dependence(record, pair, draws), "images": images}


def write_report(
    path: str | os.PathLike[str],
    title: str,
    record: Record,
    plots: Plots,
    facts: Mapping[str, str],
    terms: pd.DataFrame,
    faults: pd.DataFrame | None,
) -> None:
    """Write the page, with a summary's `terms` and a check's `faults`. All names are escaped."""
    mains = [s for s in shown_terms(record) if len(s) == 1]
    columns = [codec.name for codec in (record.links or record).codecs]
    columns = columns[: len(columns) - (record.links.hidden if record.links else 0)]
    pairs, links = findings.worth_telling(record, 2, _PAIRS), linked.table(record.links)
    lesser = terms.importance[terms.kind == ""].sort_values(ascending=False).index[_TERMS:]
    loader = jinja2.PackageLoader("anovaspline", "plot")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    page = template.render(
        title=title,
        facts=facts,
        findings=findings.findings(record, plots.inner_draws, faults),
        notes=[note for note in terms.attrs["notes"] if " was left out" not in note],
        refused=bool(record.diagnostics.shortfall),
        links=links,
        graph=_embedded(plots.graph()) if pairs or len(links) else None,
        pairs=[_pair(record, plots, s) for s in pairs],
        triples=[
            {"names": record.names(s), "images": _components(record, s)}
            for s in findings.worth_telling(record, 3, _TRIPLES)
        ],
        marginals={name: _embedded(plots.marginals([name])) for name in columns[:_COLUMNS]},
        mains={record.names(s)[0]: _components(record, s)[0] for s in mains[:_COLUMNS]},
        more_columns=max(len(columns) - _COLUMNS, 0),
        faults=faults,
        terms=summary.formatted(terms.drop(lesser)),
        more_terms=len(lesser),
        selection=_embedded(plots.selection()),
        version=__version__,
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
