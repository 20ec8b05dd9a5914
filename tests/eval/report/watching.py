"""Scenes for the player's tests, and ways to read what it shows."""

import base64
import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from olcl_gym.conventions import ObjectKind
from olcl_gym.scenarios import Feature, FeatureKind, Track, make_scenario

HOSTILE = '</script><img src=x onerror="console.log(1)">&#?='
WALKER = (30.0, 7.0)  # m, beside the road
SPAN = 60  # m across a view, for an ego that starts at 10 m/s


def street(name, parked_at=None, tags=(), lights=()):
    """The log goes at 10 m/s past a standing pedestrian. It brakes for a parked car, if there is one."""
    features = [
        Feature(FeatureKind.LANE_STREET, [(-100, 0), (400, 0)]),
        Feature(FeatureKind.EDGE_BOUNDARY, [(-100, -4), (400, -4)]),
        Feature(FeatureKind.EDGE_BOUNDARY, [(400, 4), (-100, 4)]),
    ]
    ego, others = (
        Track.straight(0, 0, 10, size=(4, 2, 1.5)),
        [Track.straight(*WALKER, kind=ObjectKind.PEDESTRIAN)],
    )
    if parked_at:
        seconds = np.minimum(np.arange(-10, 81) / 10, 4)
        x = 10 * seconds - 1.25 * np.maximum(seconds, 0) ** 2  # it stops after 20 m
        ego = Track(np.column_stack([x, 0 * x]), 0, size=(4, 2, 1.5))
        others.append(Track.straight(parked_at, 0, size=(4, 2, 1.5)))
    return make_scenario(name, ego, others, features, lights, tags=tags)


def listed(page, *columns):
    """The rows on show, as the text of these columns."""
    expect(page.locator(".episodes .count")).not_to_contain_text("Reading")
    cells = (page.locator(f"#episode-list td.{name}").all_text_contents() for name in columns)
    return list(zip(*cells, strict=True))


def wait_for_time(page, seconds):
    expect(page.locator(".player[open]:not([aria-busy]) .clock")).to_have_text(f"{seconds:.1f} s")


def drawn(page, view, colour):
    """Where a view has this colour, (n, 2): metres ahead of its centre, and to the left."""
    address = page.locator(".player canvas").nth(view).evaluate("canvas => canvas.toDataURL()")
    image = np.array(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))[..., :3]
    span = float(page.locator(".player .span").inner_text().split()[0])
    pixels = np.argwhere(np.abs(image - np.array(colour)).max(axis=2) < 12) + 0.5
    return (np.array(image.shape[:2]) / 2 - pixels) * span / len(image)
