"""The outlines of lanes and areas, as (n, 3) rings."""

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.polylines import in_frame

NO_BORDER = np.empty((0, 3))


def signed_area(ring: Array) -> float:
    """The area inside a ring, which is negative if the ring runs clockwise."""
    offsets = ring - ring[0]
    return float(in_frame(offsets[1:], offsets[:-1])[1].sum() / 2)


def split_outline(centre: Array, outline: Array) -> tuple[Array, Array]:
    """Split a lane's polygon into its left and right borders, at the sides nearest to the lane's ends."""
    if len(outline) > 1 and (outline[0] == outline[-1]).all():
        outline = outline[:-1]
    if len(centre) < 2 or len(outline) < 4 or not np.isfinite(outline).all():
        return NO_BORDER, NO_BORDER
    if signed_area(outline) < 0:  # in an anticlockwise ring, the right border follows the lane's entry
        outline = outline[::-1]
    following = np.roll(outline, -1, axis=0)
    middles, sides = (outline + following) / 2, following - outline
    ends = []
    for point, onward in ((centre[0], centre[1] - centre[0]), (centre[-1], centre[-2] - centre[-1])):
        along, aside = in_frame(sides, onward)
        distances = np.where(aside < -np.abs(along), np.linalg.norm(middles - point, axis=1), np.inf)
        if np.isinf(distances.min()):
            return NO_BORDER, NO_BORDER
        ends.append(int(distances.argmin()))
    right, left = np.split(np.roll(outline, -ends[0] - 1, axis=0), [(ends[1] - ends[0]) % len(outline)])
    return (left[::-1], right) if min(len(left), len(right)) > 1 else (NO_BORDER, NO_BORDER)
