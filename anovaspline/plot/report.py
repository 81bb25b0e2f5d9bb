"""The report: one HTML page with its figures inside it."""

import base64
import io
import os
import warnings
from collections.abc import Mapping, Sequence

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from anovaspline import __version__
from anovaspline.files import replacing
from anovaspline.plot.plots import Plots


def _embedded(figure: Figure) -> dict[str, object]:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # The table shows such names.
        figure.savefig(image, format="png", dpi=130)
    width = round(96 * figure.get_figwidth())  # CSS has 96 pixels to the inch.
    return {"data": base64.b64encode(image.getvalue()).decode(), "width": width}


def write_report(
    path: str | os.PathLike[str],
    title: str,
    plots: Plots,
    facts: Mapping[str, str],
    summary: pd.DataFrame,
    notes: Sequence[str],
    disagreements: pd.DataFrame | None,
    links: pd.DataFrame,
) -> None:
    """Write the page. Every name and label is escaped."""
    terms = plots.leading_terms()
    groups = {
        name: [s for s in terms if min(len(s), 3) == order]
        for order, name in enumerate(("mains", "pairs", "triples"), 1)
    }
    figures = {name: plots.components(group) for name, group in groups.items() if group}
    figures |= {"marginals": plots.marginals(), "selection": plots.selection()}
    if groups["pairs"] or len(links):
        figures["graph"] = plots.graph()
    loader = jinja2.PackageLoader("anovaspline", "plot")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    images = {name: _embedded(figure) for name, figure in figures.items()}
    page = template.render(
        title=title,
        facts=facts,
        summary=summary,
        notes=notes,
        links=links,
        disagreements=disagreements,
        version=__version__,
        figures=images,
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
