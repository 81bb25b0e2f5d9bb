import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager, pyplot
from matplotlib.figure import Figure

import anovaspline as asp
from anovaspline.plot.figures import draw_graph
from anovaspline.plot.labels import shortened
from anovaspline.report.findings import dependence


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


def test_a_strong_pair_does_not_wash_out_a_weak_one(rng):
    x, y, z = rng.normal(size=(3, 4000))
    model = asp.fit({"x": x, "y": x + 0.3 * y, "z": z + 0.1 * x}, "x*y + x*z", links=False)
    strong, weak = model.plot.components([("x", "y"), ("x", "z")]).axes[:2]
    assert strong.collections[0].get_clim()[1] > 3 * weak.collections[0].get_clim()[1]


def test_labels_are_a_table_of_counts_or_a_curve_for_each_level():
    penguins = asp.penguins()[["species", "island", "bill_length_mm"]]
    terms = [("species", "island"), ("species", "bill_length_mm")]
    table, curves = asp.fit(penguins, terms).plot.components(terms).axes[:2]
    counts = pd.crosstab(penguins.species, penguins.island).to_numpy().ravel()
    assert [text.get_text() for text in table.texts] == [str(count or "×") for count in counts]
    names = [text.get_text() for text in curves.get_legend().texts]
    assert (names, len(curves.collections)) == (["Adelie", "Chinstrap", "Gentoo"], 3)


def test_a_pair_shows_the_gaussian_regression_in_the_users_own_axes(gaussian):
    axes = (figure := Figure()).subplots(2, 2)
    assert gaussian[1].plot.pair("x", "y", ax=axes) is figure
    x, median = axes[1, 0].lines[0].get_data()
    assert median == pytest.approx(0.8 * x, abs=0.1)
    with pytest.raises(asp.DataError, match="4 panels"):
        gaussian[1].plot.pair("x", "y", ax=axes[0, 0])


def test_a_skewed_column_has_the_scale_of_the_fit(rng):
    model = asp.fit({"income": rng.lognormal(10, 1.2, 2000), "age": rng.normal(size=2000)})
    assert [ax.get_xscale() for ax in model.plot.marginals().axes] == ["function", "linear"]


def test_each_whole_number_has_a_bar_of_its_own(rng):
    flag = (rng.random(500) < 0.25) * 1
    model = asp.fit({"flag": flag, "y": rng.normal(size=500)}, given=["flag"])
    heights = model.plot.marginals(["flag"]).axes[0].patches[0].get_data().values
    assert heights == pytest.approx(np.bincount(flag) / 500)


def test_long_labels_stay_distinct():
    labels = [
        f"Department of {word} and of very many other things" for word in ("Art", "Arts", "Law")
    ]
    assert len({*(short := shortened(labels, 18))}) == 3
    assert max(map(len, short)) <= 18


def test_the_graph_has_the_lines_above_its_threshold(gaussian):
    # The pairs' mutual informations are 0.51 and 0.22 nats.
    drawn = [gaussian[1].plot.graph(threshold).axes[0].collections for threshold in (0, 0.35, 1)]
    assert [sum(len(lines.get_paths()) for lines in own) for own in drawn] == [2, 1, 0]


def test_the_report_opens_with_what_was_found(rng, tmp_path):
    x, e, other = rng.normal(size=(3, 2000))
    table = {"heat": x, "sales": -2 * x + e, "other": other, "key": np.arange(2000)}
    asp.fit(table).report(tmp_path / "report.html")
    text = Page((tmp_path / "report.html").read_text("utf-8")).text
    opening = text[text.index("What was found") : text.index("Which columns interact")]
    for sentence in ("sales falls with heat", "key was left out", "No term joins other"):
        assert sentence in opening
    assert "independent" not in text


def test_a_finding_claims_no_shift_or_trend_that_is_not_there(rng):
    def sentence(table, **options):
        model = asp.fit(table, 2, links=False, **options)
        return dependence(model.record, (0, 1), model.plot.draws)

    wide, (t, e) = rng.random(2000) < 0.5, rng.normal(size=(2, 2000))
    spread = sentence({"g": np.where(wide, "b", "a"), "y": e * np.where(wide, 5, 1)})
    assert spread == "y varies most where g is b, and least where it is a."
    cycle = sentence({"t": t, "hour": (2 * t + e) % 24}, columns={"hour": asp.Periodic(24)})
    assert cycle.startswith("hour is about")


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


def test_the_graph_puts_strongly_joined_columns_side_by_side():
    pairs = [("a", "b", 0.01), ("a", "d", 0.9), ("d", "f", 0.5), ("b", "f", 0.7), ("c", "g", 0.0)]
    edges = pd.DataFrame(pairs, columns=["source", "target", "importance"])
    names = [text.get_text() for text in draw_graph(list("abcdefg"), edges).axes[0].texts]
    assert names == list("adfbcge")


def test_show_hands_the_figure_to_pyplot_once(gaussian, monkeypatch):
    shown = []
    pyplot.switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    figure = gaussian[1].plot.selection()
    assert not pyplot.get_fignums()
    figure.show()
    figure.show()
    assert (shown, len(pyplot.get_fignums())) == ([figure, figure], 1)
    pyplot.close(figure)


def write_font(path, characters):
    """Write a font that draws each of the characters as a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)


@pytest.mark.filterwarnings("error:Glyph")
def test_names_and_levels_in_other_scripts_use_installed_fonts(rng, tmp_path, monkeypatch):
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", list(manager.ttflist))
    for family, characters in (("Han", "身高男女"), ("Hangul", "성별")):
        write_font(tmp_path / f"{family}.ttf", characters)
        manager.addfont(tmp_path / f"{family}.ttf")
    table = {"身高": rng.normal(size=200), "성별": rng.choice(["男", "女"], 200)}
    plot = asp.fit(table, 2).plot
    for figure in (plot.components(), plot.graph(), plot.marginals()):
        figure.savefig(io.BytesIO(), format="raw", dpi=30)
    assert figure.axes[0].xaxis.label.get_fontfamily()[0] == "sans-serif"


def test_the_bars_of_a_linked_count_are_one_unit_wide(rng):
    a, b = rng.poisson(4, (2, 1500))
    ax = asp.fit({"a": a, "b": b, "total": a + b}).plot.marginals("total").axes[0]
    heights, edges, _ = ax.patches[0].get_data()
    assert np.all(np.diff(edges) == 1)
    assert heights.max() == pytest.approx(np.bincount(a + b).max() / 1500, abs=0.02)
