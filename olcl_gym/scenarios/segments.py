"""A map's polylines as straight segments."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import Array, FeatureKind
from olcl_gym.scenarios.scenario import RoadMap


class Segments(NamedTuple):
    """Straight segments, in order along each feature."""

    features: Array  # (S,) index into the road map
    starts: Array  # (S, 3) m
    ends: Array  # (S, 3) m

    @property
    def lengths(self) -> Array:
        """(S,) m, on the ground plane."""
        return np.hypot(*(self.ends - self.starts)[:, :2].T)

    def where(self, chosen: Array) -> "Segments":
        """The segments that a mask or an array of indices chooses."""
        return Segments(self.features[chosen], self.starts[chosen], self.ends[chosen])

    def split(self, pieces: Array) -> "Segments":
        """Cut each segment into its number of equal `pieces`, (S,) integers. A 0 leaves it out."""
        source = np.repeat(np.arange(len(pieces)), pieces)
        piece = np.arange(len(source)) - (pieces.cumsum() - pieces)[source]
        features, starts, ends = self.where(source)
        shares = np.array([piece, piece + 1]) / pieces[source]
        return Segments(features, *(starts + shares[..., None] * (ends - starts)).astype(starts.dtype))


def segments_of(road_map: RoadMap, kinds: Iterable[int] = FeatureKind) -> Segments:
    """The segments between consecutive points of the features of these kinds, by default all."""
    features = np.repeat(np.arange(len(road_map.kinds)), np.diff(road_map.starts))
    firsts = np.flatnonzero(np.isin(road_map.kinds, list(kinds))[features[:-1]] & (np.diff(features) == 0))
    points = road_map.points
    return Segments(features[firsts], points.take(firsts, axis=0), points.take(firsts + 1, axis=0))
