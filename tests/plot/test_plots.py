import io
from html.parser import HTMLParser

import numpy as np
import pytest

import anovaspline as asp


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_names_stay_text(mixed, tmp_path):
    _, model = mixed
    model.report(tmp_path / "report.html")
    report = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    sources = [attributes["src"] for _, attributes in report.tags if "src" in attributes]
    assert len(sources) >= 5
    assert all(source.startswith("data:image/png") for source in sources)
    for page in (report, Page(model._repr_html_()), Page(model.summary()._repr_html_())):
        assert "script" not in [tag for tag, _ in page.tags]
        assert "<script>" in page.text


def test_main_effects_show_the_component_and_pairs_share_a_scale(gaussian):
    _, model = gaussian
    axes = {ax.get_title(): ax for ax in model.plot.components().axes}
    assert axes["x"].lines[0].get_ydata() == pytest.approx(model.component("x").values)
    first, second = (axes[title].collections[0] for title in ("x × y", "y × z"))
    assert first.get_clim() == second.get_clim()
    assert first.get_clim()[0] == -first.get_clim()[1]
    assert np.array_equal(first.get_array().mask.T, ~model.component("x", "y").phi_support)


def test_the_explanation_leads_with_the_odd_combination(gaussian):
    ax = gaussian[1].plot.explain({"x": 1.5, "y": -1.5, "z": -1.0}).axes[0]
    assert ax.get_yticklabels()[0].get_text() == "phi(x,y)"


@pytest.mark.filterwarnings("ignore:Glyph")
def test_every_figure_draws_for_every_sort_of_model(mixed, rng):
    table, _ = mixed
    table = table[:300].rename(columns={"count": "$\\oops$"})
    models = [
        asp.fit(table, [("<script>", "组, $g$", "$\\oops$")]),
        asp.fit(table[["km/h", 7]], 2, given=[7]),
        asp.fit_piecewise(table["<script>"]),
    ]
    for model in models:
        plot = model.plot
        for figure in (
            plot.components(),
            plot.graph(),
            plot.marginals(),
            plot.selection(),
            plot.explain(table[:1]),
        ):
            figure.savefig(image := io.BytesIO(), format="raw", dpi=30)
            assert len(set(image.getvalue())) > 20


def test_a_marginal_that_ends_in_a_cliff_is_drawn_over_its_histogram(rng):
    angle = 90 * rng.random(20_000) ** 3
    model = asp.fit({"angle": angle, "x": rng.normal(size=len(angle))})
    x, density = model.plot.marginals().axes[0].lines[0].get_data()
    middle = (x > 10) & (x < 80)
    assert density[middle] == pytest.approx((x[middle] / 90) ** (-2 / 3) / 270, rel=0.15)
