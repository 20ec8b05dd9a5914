"""A small SVG canvas. A report has dozens of figures, and a plotting library needs 0.2 s for each."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from xml.etree import ElementTree

import numpy as np

from olcl_gym.conventions import Array

INK, MUTED, GRID, PAPER = "#1c2430", "#5f6b7a", "#e4e7ec", "#ffffff"
PALETTE = "#2563c9 #e2711d #159a74 #c9407f #7a55c7 #b8930a #1ba3c6 #8c5638 #d33a35 #5d7d1f".split()
GREY, FAINT = "#7d8897", "#c5ccd6"  # for the reference, and for policies beyond the palette
_LAYERS = 12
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
        # A title of several lines grows upwards from y = 0, so that the figure keeps its coordinates.
        lines = textwrap.wrap(title, int(width / 8.2))
        self._top = 17 * min(1 - len(lines), 0)
        self.add("rect", y=self._top, width="100%", height="100%", fill=PAPER)
        for row, line in enumerate(lines):
            self.text(4, self._top + 17 * row + 16, line, font_weight=600, font_size=13)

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

    def dots(self, x: Array, y: Array, colour: str) -> None:
        """Mark many points. They go in several layers, which darken where they overlap."""
        for layer in range(min(len(x), _LAYERS)):
            marks = "".join(
                f"M{a:.1f} {b:.1f}h0" for a, b in zip(x[layer::_LAYERS], y[layer::_LAYERS], strict=True)
            )
            self.add("path", d=marks, stroke=colour, stroke_width=4.8, stroke_linecap="round", opacity=0.45)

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
        # A long label gets smaller letters.
        wide, high = (
            min(12.0, 12 * room / (width_of(label) or 1))
            for room, label in ((right - left, x_label), (self.height - 24, y_label))
        )
        self.text((left + right) / 2, bottom + 33, x_label, "middle", fill=MUTED, font_size=wide)
        self.text(
            -(top + bottom) / 2, 14, y_label, "middle", fill=MUTED, font_size=high, transform="rotate(-90)"
        )
        return across, up

    def legend(self, colours: Mapping[str, str]) -> None:
        """Name the colours under the figure, which grows to make room."""
        x = self.width
        for name, colour in colours.items():
            width = 26 + width_of(name)
            if x + width > self.width:
                x, self.height = 4, self.height + 18
            self.dot(x + 5, self.height - 6, colour)
            for row, line in enumerate(textwrap.wrap(name, int((self.width - 20) / 7.2))):
                self.height += 14 if row else 0
                self.text(x + 13, self.height - 2, line)
            x += width
        self.height += 6

    def note(self, sentences: str) -> None:
        """Say under the figure how to read it, since its file must do without the page."""
        for line in textwrap.wrap(sentences, int((self.width - 8) / 5.7)):
            self.height += 13
            self.text(4, self.height - 1, line, fill=MUTED, font_size=10.5)
        self.height += 4

    def markup(self) -> str:
        """The figure as SVG, for a file or a page."""
        width, height = f"{self.width:g}", f"{self.height - self._top:g}"
        self._root.attrib |= {"viewBox": f"0 {self._top} {width} {height}", "width": width, "height": height}
        return ElementTree.tostring(self._root, encoding="unicode")


def width_of(text: str) -> float:
    """The px that text takes at the usual size. It assumes a wide font, since the reader's is unknown."""
    return sum(
        4.6 if sign in "fijlrt .,:/-()" else 12 if sign in "mw%@" or sign.isupper() or sign > "ÿ" else 7.7
        for sign in text
    )


def distinct_labels(names: Iterable[str], most: int) -> dict[str, str]:
    """For each name, a label of at most `most` letters. Names that are alike keep the part that differs."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[_shorten(name, most)].append(name)
    labels: dict[str, str] = {}
    for label, group in alike.items():
        labels |= _differences(group, most) if len(group) > 1 else {group[0]: label}
    uses = Counter(labels.values())
    return {
        name: label if uses[label] == 1 else f"{row}: {_shorten(name, most - 4)}"
        for row, (name, label) in enumerate(labels.items(), 1)
    }


def _differences(names: list[str], most: int) -> dict[str, str]:
    """Labels without the words that all the names share at either end, but for those that fit in front."""
    words = [re.findall(r"[^\W_]+|.", name, re.DOTALL) for name in names]
    start = _shared(words)
    end = _shared([each[start:][::-1] for each in words])
    while start and all(len("".join(each[start - 1 : len(each) - end])) <= most - 2 for each in words):
        start -= 1
    middles = (_shorten("".join(each[start : len(each) - end]), most - 2) for each in words)
    return {
        name: "…" * bool(start) + middle + "…" * bool(end)
        for name, middle in zip(names, middles, strict=True)
    }


def _shared(lists: list[list[str]]) -> int:
    """How many items all the lists have in common at their start."""
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False)))


def _shorten(text: str, most: int) -> str:
    """The text, without its middle if it is too long: names of checkpoints differ at the end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def _points(x: Iterable[float], y: Iterable[float]) -> str:
    return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
