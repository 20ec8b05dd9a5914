"""The words and numbers over a picture."""

import functools
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, REACTIVE, Array
from olcl_gym.render import theme
from olcl_gym.render.annotations import Moment
from olcl_gym.render.raster import paint, stamp
from olcl_gym.render.shapes import boxes

MODE_TITLES = {
    OPEN_LOOP: "Open loop",
    NONREACTIVE: "Closed loop, replayed traffic",
    REACTIVE: "Closed loop, reactive traffic",
}
LONGEST_CAPTION = 80  # characters

_PIXELS = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


def draw_overlay(
    image: Array,
    mode: str,
    seconds: float,
    moment: Moment,
    caption: str,
    tags: list[tuple[float, float, str]],
) -> None:
    """Write the mode, time and caption along the top, and the readings and any incident along the bottom.

    Each of the `tags` is a column, a row, and a word that starts there.
    """
    size = len(image)
    large = max(round(size**0.75 / 6.2), 8)  # type grows more slowly than the picture, to stay legible
    small, margin = max(round(0.76 * large), 7), round(0.7 * large)
    header, footer = round(1.8 * large) + (round(1.2 * small) if caption else 0), round(1.6 * (large + small))
    for column, row, name in tags:
        stamp(image, _text(name, small), round(column + 0.3 * small), round(row - 0.65 * small), theme.TEXT)
    image[:header] = image[size - footer :] = _panel_row(size)

    clock = _text(f"{seconds:.1f} s", large)
    stamp(image, _text(MODE_TITLES[mode], large), margin, round(0.3 * large), theme.TEXT)
    stamp(image, clock, size - margin - clock.shape[1], round(0.3 * large), theme.FAINT_TEXT)
    if caption:
        stamp(image, _text(caption[:LONGEST_CAPTION], small), margin, round(1.55 * large), theme.FAINT_TEXT)
    for column, (label, value) in enumerate(moment.readings.items()):
        left = margin + column * (size - margin) // len(moment.readings)
        stamp(image, _text(label, small), left, size - footer + round(0.35 * small), theme.FAINT_TEXT)
        stamp(image, _text(value, large), left, size - round(1.55 * large), theme.TEXT)

    if moment.incidents:
        incident = max(moment.incidents, key=lambda each: each.failure)  # the first failure, if there is one
        words, middle = _text(incident.text, large), size - footer - round(1.3 * large)
        fill, ink = (theme.RED, theme.TEXT) if incident.failure else (theme.AMBER, theme.PANEL)
        pill = boxes(complex(size / 2, middle), 1, words.shape[1] + 1.4 * large, 1.7 * large, fill, large)
        paint(image, pill, _PIXELS)
        stamp(image, words, (size - words.shape[1]) // 2, middle - round(0.62 * large), ink)


@functools.lru_cache(16)
def _panel_row(size: int) -> Array:
    return np.full((size, 3), theme.PANEL, np.uint8)  # copying rows is far faster than repeating a colour


@functools.lru_cache(1024)
def _text(words: str, height: int) -> Array:
    """A mask of one line. Numbers change with each frame, so it is put together from kept letters."""
    return np.hstack([_letter(letter, height) for letter in words])


@functools.lru_cache(1024)
def _letter(letter: str, height: int) -> Array:
    font = _font(height)
    width = max(round(font.getlength(letter)), round(0.36 * height) if letter in " -" else 1)
    mask = Image.new("L", (width, round(1.3 * height)))
    ImageDraw.Draw(mask).text((0, 0), letter, 255, font)
    return np.array(mask)


@functools.lru_cache(16)
def _font(height: int) -> Any:
    return ImageFont.load_default(height)
