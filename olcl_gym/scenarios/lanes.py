"""A map's lanes as evenly spaced samples, and the way onward along them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from olcl_gym.conventions import CAR_LANES, Array
from olcl_gym.kernels.polylines import arc_lengths, in_frame, interpolate, unit_vectors
from olcl_gym.scenarios.scenario import RoadMap

SPACING = 1.0  # m between samples, at most
OFF_LANE = -1  # in place of a lane or a sample
SAME_LEVEL = 2.5  # m of height, beyond which a lane is over or under the ego's
_MAX_SAMPLES = 1_000_000  # a map with more lane than this is sampled more coarsely
_TOUCHING = 0.75  # m between the end of one lane and the start of the next
_JOIN_AHEAD, _JOIN_ASIDE = 40.0, 4.5  # m: where to look for a lane from a dead end, or from off the lanes
_RUN_UP = 5.0  # m ahead for each metre to the side
_ALIGNED = np.cos(np.radians(40))
_MAX_LANES_FOLLOWED = 400


@dataclass(frozen=True)
class Leg:
    """A stretch of a route, about one point a metre."""

    points: Array  # (n, 3) m
    gap: Array  # (3,) m: how far it lies to the side of the leg before it


class Lanes:
    """The lanes of some kinds, by default those for cars, followed by any paths that came with the scene."""

    def __init__(
        self, road_map: RoadMap, paths: Sequence[Array] = (), kinds: Sequence[int] = CAR_LANES
    ) -> None:
        is_lane = np.isin(road_map.kinds, kinds)
        counts = np.diff(road_map.starts)
        points = np.concatenate(
            [road_map.points.compress(is_lane.repeat(counts), axis=0), *paths], dtype=float
        )
        counts = np.array([*counts[is_lane].tolist(), *map(len, paths)], np.int64)
        arcs, ends = arc_lengths(points), np.cumsum(counts)
        begins, lengths = arcs[ends - counts], arcs[ends - 1] - arcs[ends - counts]
        usable = lengths > 0.01
        begins, lengths = begins[usable], lengths[usable]
        # (L,) each lane's index in the map, or -1 for a path
        self.features = np.append(np.flatnonzero(is_lane), np.full(len(paths), -1))[usable]
        pieces = np.ceil(lengths / max(SPACING, lengths.sum() / _MAX_SAMPLES)).astype(np.int64)
        self.last = np.cumsum(pieces + 1) - 1  # (L,) each lane's last sample
        self.first = self.last - pieces  # (L,)
        self.lane = np.repeat(np.arange(len(pieces)), pieces + 1)  # (S,) each sample's lane
        share = (np.arange(len(self.lane)) - self.first[self.lane]) / pieces[self.lane]
        # Sample just inside the ends, where the next lane's first point may have the same arc length.
        at = (begins + 1e-6)[self.lane] + share * (lengths - 2e-6)[self.lane]
        self.points = interpolate(at, arcs, points) if len(at) else np.empty((0, 3))  # (S, 3) m
        steps = np.diff(self.points[:, :2], axis=0, append=np.zeros((1, 2)))
        steps[self.last] = steps[self.last - 1]
        self.directions = steps / np.maximum(np.hypot(steps[:, :1], steps[:, 1:]), 1e-9)  # (S, 2)
        self._x, self._y = self.points[:, 0].copy(), self.points[:, 1].copy()
        lane_of_feature = np.full(len(is_lane) + 1, OFF_LANE)
        lane_of_feature[self.features] = np.arange(len(self.features))
        links = lane_of_feature[road_map.successors]
        self._links = links[(links != OFF_LANE).all(axis=1)]

    def near(self, points: Array, reach: float) -> Array:
        """The samples in the bounding box of some points, grown by `reach`."""
        (left, bottom), (right, top) = points[:, :2].min(axis=0) - reach, points[:, :2].max(axis=0) + reach
        return np.flatnonzero((self._x > left) & (self._x < right) & (self._y > bottom) & (self._y < top))

    def follow(self, point: Array, direction: Array, sample: int, length: float, sign: int) -> list[Leg]:
        """Follow lanes from a point for at least `length`, forwards if `sign` is 1 and backwards if -1.

        The legs start in the lane of `sample`, take the straightest fork, and go straight where lanes end.
        """
        legs: list[Leg] = []
        direction, gap = sign * direction, np.zeros(3)
        visited: list[int] = []
        while length > 0 and len(visited) < _MAX_LANES_FOLLOWED:
            if sample == OFF_LANE:
                sample, ahead, gap = self._join(point, direction, sign, visited)
                if sample == OFF_LANE:
                    break
                legs.append(_straight(point, direction, ahead))
                point, length = self.points[sample], length - ahead
            visited.append(self.lane[sample])
            end = (self.last if sign > 0 else self.first)[visited[-1]]
            samples = np.arange(sample + sign, end + sign, sign)
            legs.append(Leg(self.points[samples], gap))
            length -= arc_lengths(self.points[np.append(sample, samples)])[-1]
            point, direction, gap = self.points[end], sign * self.directions[end], np.zeros(3)
            sample = self._next(visited, point, direction, sign)
        return [*legs, _straight(point, direction, length)]

    def _next(self, visited: list[int], point: Array, direction: Array, sign: int) -> int:
        """Choose the straightest lane after the last visited one, and return the sample where it begins."""
        entries, exits = (self.first, self.last)[::sign]
        sources, targets = self._links.T[::sign]
        options = targets[sources == visited[-1]]
        if not len(options):  # many formats do not say which lane follows which
            options = np.flatnonzero(np.abs(self._x[entries] - point[0]) < _TOUCHING)
        offsets = np.abs(self.points[entries[options]] - point).max(axis=1)
        options = options[
            (offsets < _TOUCHING) & (sign * self.directions[entries[options]] @ direction > -0.1)
        ]
        options = np.array(sorted(set(options.tolist()).difference(visited)), np.int64)
        if not len(options):
            return OFF_LANE
        chords = self.points[exits[options]] - point
        chords = unit_vectors(np.arctan2(chords[:, 1], chords[:, 0]))
        return int(entries[options[np.argmax((sign * self.directions[exits[options]] + chords) @ direction)]])

    def _join(
        self, point: Array, direction: Array, sign: int, visited: list[int]
    ) -> tuple[int, float, Array]:
        """Find the best place to join a lane going our way. Returns its sample, distance and offset."""
        samples = self.near(np.array([point[:2], point[:2] + _JOIN_AHEAD * direction]), _JOIN_ASIDE)
        offsets = self.points[samples] - point
        ahead, aside = in_frame(offsets, direction)
        remaining = sign * ((self.last if sign > 0 else self.first)[self.lane[samples]] - samples)
        usable = (ahead > -SPACING / 2) & (ahead < _JOIN_AHEAD) & (np.abs(aside) < _JOIN_ASIDE)
        usable &= (sign * self.directions[samples] @ direction > _ALIGNED) & (remaining > 1)
        usable &= (np.abs(offsets[:, 2]) < SAME_LEVEL) & ~np.isin(self.lane[samples], visited)
        if not visited:  # from off the lanes, leave room to steer across
            usable &= ahead > _RUN_UP * (np.abs(aside) - _TOUCHING)
        if not usable.any():
            return OFF_LANE, 0.0, np.zeros(3)
        best = np.where(usable, ahead + 4 * np.abs(aside), np.inf).argmin()
        return samples[best], ahead[best], offsets[best] - np.append(ahead[best] * direction, 0)


def _straight(point: Array, direction: Array, length: float) -> Leg:
    distances = np.arange(SPACING, length + SPACING / 2, SPACING)
    return Leg(point + distances[:, None] * np.append(direction, 0), np.zeros(3))
