"""A small SVG canvas. A report has dozens of figures, and a plotting library needs 0.2 s for each."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from olcl_gym.conventions import Array

INK, MUTED, GRID, PAPER = "#1c2430", "#5f6b7a", "#e4e7ec", "#ffffff"
LETTER = 6.8  # px, the most that an average letter takes at the usual size
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Scale:
    """Maps values from low..high to pixels from start..end."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Array, start: float, end: float) -> "Scale":
        """The scale that shows all the values, with a margin."""
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        margin = 0.05 * (high - low) if high - low > 1e-9 else 0.5
        return cls(low - margin, high + margin, start, end)

    def __call__(self, values: Array | float) -> Any:
        """Pixels. What lies outside the scale is put at its edge."""
        return np.interp(values, [self.low, self.high], [self.start, self.end])

    def ticks(self) -> Array:
        """Three to eight round values."""
        steps = 10 ** np.floor(np.log10((self.high - self.low) / 7)) * np.array([1, 2, 5, 10])
        step = steps[np.argmax(steps >= (self.high - self.low) / 7)]
        return np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) * step


class Canvas:
    """One figure. Text is escaped, whatever it holds."""

    def __init__(self, title: str, width: float, height: float) -> None:
        self.title, self.width, self.height = title, width, height
        self._root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self._root.attrib |= {"font-family": "system-ui, sans-serif", "font-size": "12", "fill": INK}
        self._root.set("aria-label", _NOT_XML.sub(" ", title))
        self.add("rect", width="100%", height="100%", fill=PAPER)
        self.text(4, 16, shorten(title, int(width / 7.4)), font_weight=600, font_size=13)

    def add(self, tag: str, tip: str = "", **attributes: Any) -> ElementTree.Element:
        """Add an element, with a tooltip. Underscores in attribute names stand for hyphens."""
        element = ElementTree.SubElement(self._root, tag)
        for name, value in attributes.items():
            element.set(name.replace("_", "-"), f"{value:.5g}" if isinstance(value, float) else str(value))
        if tip:
            ElementTree.SubElement(element, "title").text = _NOT_XML.sub(" ", tip)
        return element

    def text(self, x: float, y: float, text: str, anchor: str = "start", tip: str = "", **style: Any) -> None:
        """Write text whose baseline is at y."""
        element = self.add("text", tip, x=float(x), y=float(y), text_anchor=anchor, **style)
        element.text = _NOT_XML.sub(" ", text)

    def line(self, x: Iterable[float], y: Iterable[float], colour: str, **style: Any) -> None:
        """Draw a line through the points."""
        self.add(
            "polyline", points=_points(x, y), fill="none", stroke=colour, stroke_linejoin="round", **style
        )

    def shape(
        self, x: Iterable[float], y: Iterable[float], colour: str, opacity: float, **style: Any
    ) -> None:
        """Fill a polygon."""
        self.add("polygon", points=_points(x, y), fill=colour, fill_opacity=opacity, **style)

    def band(self, x: Array, low: Array, high: Array, colour: str) -> None:
        """Shade between two curves."""
        self.shape(np.r_[x, x[::-1]], np.r_[low, high[::-1]], colour, 0.15)

    def dot(self, x: float, y: float, colour: str, radius: float = 4, tip: str = "", **style: Any) -> None:
        """Mark a point."""
        self.add("circle", tip, cx=round(float(x), 1), cy=round(float(y), 1), r=radius, fill=colour, **style)

    def axes(self, x: Array, y: Array, x_label: str, y_label: str) -> tuple[Scale, Scale]:
        """Draw a labelled grid that holds the values, and return its two scales."""
        left, right, top, bottom = 54, self.width - 10, 30, self.height - 40
        across, up = Scale.around(x, left, right), Scale.around(y, bottom, top)
        for tick in across.ticks():
            self.line(across(np.full(2, tick)), [top, bottom], GRID)
            self.text(float(across(tick)), bottom + 15, f"{tick:z.4g}", "middle", fill=MUTED, font_size=11)
        for tick in up.ticks():
            self.line([left, right], up(np.full(2, tick)), GRID)
            self.text(left - 6, float(up(tick)) + 4, f"{tick:z.4g}", "end", fill=MUTED, font_size=11)
        self.text((left + right) / 2, bottom + 33, x_label, "middle", fill=MUTED)
        self.text(-(top + bottom) / 2, 14, y_label, "middle", fill=MUTED, transform="rotate(-90)")
        return across, up

    def legend(self, colours: Mapping[str, str]) -> None:
        """Name the colours under the figure, which grows to make room."""
        x = self.width
        for name, colour in colours.items():
            width = 28 + LETTER * len(shorten(name, 40))
            if x + width > self.width:
                x, self.height = 4, self.height + 18
            self.dot(x + 5, self.height - 6, colour)
            self.text(x + 13, self.height - 2, shorten(name, 40))
            x += width
        self.height += 6

    def markup(self) -> str:
        """The figure as SVG, for a file or a page."""
        self._root.attrib |= {"viewBox": f"0 0 {self.width:g} {self.height:g}", "width": f"{self.width:g}"}
        return ElementTree.tostring(self._root, encoding="unicode")


def shorten(text: str, most: int) -> str:
    """The text, without its middle if it is too long: names of checkpoints differ at the end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def _points(x: Iterable[float], y: Iterable[float]) -> str:
    return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
