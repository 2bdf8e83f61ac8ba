import math
from html.parser import HTMLParser

import numpy as np

from gazed.analysis.reports.page import (
    format_number,
    render_figure,
    render_key_metrics,
    render_page,
    render_section,
    render_table,
    write_page,
)
from gazed.analysis.reports.plot import MAX_POINT_COUNT, ColourScale, Plot, render_legend

MARKUP_TEXT = '</title><img src=x onerror="alert(1)"> & Zoë'


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.text_nodes = []
        self.feed(html)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, text):
        self.text_nodes.append(text)

    def find_by_class(self, class_name):
        """Return the attributes of each element that has the CSS class `class_name`."""
        return [attributes for _, attributes in self.elements if class_name in attributes.get("class", "").split()]


def test_page_escapes_text_in_every_component(tmp_path):
    plot = Plot((0, 1), (0, 1), MARKUP_TEXT, MARKUP_TEXT)
    plot.draw_text((0, 0), MARKUP_TEXT)
    plot.draw_rectangle((0, 1), (0, 1), tooltip=MARKUP_TEXT)
    components = [
        render_key_metrics([(MARKUP_TEXT, MARKUP_TEXT)]),
        render_table([MARKUP_TEXT], [[MARKUP_TEXT]]),
        render_figure(MARKUP_TEXT, plot.render_svg(), render_legend([("red", MARKUP_TEXT)])),
    ]
    path = tmp_path / "page.html"
    write_page(path, render_page(MARKUP_TEXT, "surrogate-\udcff", render_section(MARKUP_TEXT, components)))
    parsed_html = ParsedHtml(path.read_text("utf-8"))
    assert not [name for name, attributes in parsed_html.elements if name == "img" or "onerror" in attributes]
    assert parsed_html.text_nodes.count(MARKUP_TEXT) == 12


def test_plot_scales_coordinates_skips_nan_and_subsamples_points():
    plot = Plot((0, 10), (100, 0), "x", "y", width_px=172, height_px=200)
    plot.draw_line([(0, 0), (5, 50), (math.nan, 0), (10, 100)], "red")
    plot.draw_points(np.ones((10 * MAX_POINT_COUNT, 2)), "blue")
    plot.draw_cells(np.array([0, 5, 10]), np.array([0, 100]), np.array([[math.nan, 3]]), ColourScale((1, 2)))
    parsed_html = ParsedHtml(plot.render_svg())
    assert parsed_html.find_by_class("red")[0]["d"].replace("-0.0", "0.0") == "M0.0 0.0 50.0 100.0M100.0 200.0"
    assert MAX_POINT_COUNT / 2 <= parsed_html.find_by_class("blue")[0]["d"].count("M") <= MAX_POINT_COUNT
    assert [cell_attributes["class"] for cell_attributes in parsed_html.find_by_class("cells")] == ["cells shade6"]


def test_format_number_removes_negative_zero_and_returns_dash_for_missing_values():
    assert [format_number(value, "°") for value in (1.234, -0.001, None, math.nan)] == ["1.23°", "0.00°", "—", "—"]
