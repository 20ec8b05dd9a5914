"""Smooth curves in the plane, from which roads and drives are laid out.

Points are complex numbers, x + iy: multiplying by 1j turns a direction to the left.
"""

from dataclasses import dataclass

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.polylines import arc_lengths

SPACING = 2.0  # m between the points of a road
BEND_SPACING = 0.75  # m between the points of a tight bend


@dataclass(frozen=True, eq=False)
class Path:
    """A curve, and the station of each of its points.

    A station is a distance along the road. Parallel lanes share their stations, so that equal stations
    are side by side even in a bend. Stations always rise in the direction of travel.
    """

    points: Array  # (n,) complex m
    tangents: Array  # (n,) complex, of length 1
    stations: Array  # (n,) m

    @classmethod
    def through(cls, points: Array, stations: Array) -> "Path":
        """The path through closely spaced points."""
        steps = points[1:] - points[:-1]
        steps /= np.abs(steps) ** 2  # a point's tangent lies nearer to the shorter of its two chords
        tangents = np.concatenate([steps[:1], steps[1:] + steps[:-1], steps[-1:]])
        return cls(points, tangents / np.abs(tangents), stations)

    @classmethod
    def winding(cls, start: complex, headings: Array, stations: Array) -> "Path":
        """The path from `start` with a given heading at each station."""
        tangents = np.exp(1j * headings)
        steps = (tangents[1:] + tangents[:-1]) / 2 * (stations[1:] - stations[:-1])
        return cls(np.concatenate([[start], steps]).cumsum(), tangents, stations)

    @classmethod
    def line(cls, start: complex, end: complex) -> "Path":
        """A straight path, with station 0 at its start."""
        length = abs(end - start)
        return cls(np.array([start, end]), np.full(2, (end - start) / length), np.array([0.0, length]))

    def at(self, station: float) -> complex:
        """The point at a station."""
        return complex(np.interp(station, self.stations, self.points))

    def direction(self, station: float) -> complex:
        """The tangent at a station."""
        return complex(np.interp(station, self.stations, self.tangents))

    def beside(self, station: float, left: float) -> complex:
        """The point `left` metres to the left of a station."""
        return self.at(station) + 1j * left * self.direction(station)

    def station_of(self, point: complex) -> float:
        """The station nearest to a point."""
        nearest = np.abs(self.points - point).argmin()
        return float(self.stations[nearest] + ((point - self.points[nearest]) / self.tangents[nearest]).real)

    def crossing(self, other: "Path") -> complex:
        """Where two short paths come closest."""
        distances = np.abs(self.points[:, None] - other.points)
        return complex(self.points[distances.min(axis=1).argmin()])

    def offset(self, left: float | Array) -> "Path":
        """The path moved to the left, by one distance or by one for each point."""
        points = self.points + 1j * left * self.tangents
        if isinstance(left, np.ndarray):
            return Path.through(points, self.stations)
        return Path(points, self.tangents, self.stations)

    def ease(self, start: float, length: float) -> Array:
        """For each point, a weight that rises from 0 at `start` to 1 after `length`, with least jerk."""
        share = np.minimum(np.maximum((self.stations - start) / length, 0.0), 1.0)
        return np.asarray(share * share * share * (10 + share * (6 * share - 15)))

    def shift(self, left: float, start: float, length: float) -> "Path":
        """The path with a sideways move, such as a lane change."""
        return self.offset(left * self.ease(start, length))

    def swerve(self, left: float, start: float, back: float, length: float) -> "Path":
        """The path with a sideways move from station `start`, and a return from station `back`."""
        return self.offset(left * (self.ease(start, length) - self.ease(back, length)))

    def between(self, start: float = -np.inf, end: float = np.inf) -> "Path":
        """The points from one station to another, both included."""
        kept = slice(self.stations.searchsorted(start), self.stations.searchsorted(end, "right"))
        return Path(self.points[kept], self.tangents[kept], self.stations[kept])

    def reverse(self) -> "Path":
        """The way back, on which station s becomes -s."""
        return Path(self.points[::-1], -self.tangents[::-1], -self.stations[::-1])

    def then(self, other: "Path") -> "Path":
        """This path followed by one that starts at its end. The stations count on."""
        stations = other.stations[1:] - other.stations[0] + self.stations[-1]
        return Path(
            np.concatenate([self.points, other.points[1:]]),
            np.concatenate([self.tangents, other.tangents[1:]]),
            np.concatenate([self.stations, stations]),
        )

    def bend_to(self, other: "Path") -> "Path":
        """A nearly circular Bézier curve from this path's end to the other's start."""
        start, end = complex(self.points[-1]), complex(other.points[0])
        leaving, arriving = complex(self.tangents[-1]), complex(other.tangents[0])
        chord = abs(end - start)
        # The handle length at which a cubic follows a circle: chord / (3 cos²(turn / 4)).
        handle = chord / (1.5 + 0.75 * abs(leaving + arriving))
        first, last = handle * leaving, handle * arriving
        count = int(chord / BEND_SPACING) + 1
        share = np.arange(count + 1) / count
        cubic, square = first * 3 + last * 3 - 2 * (end - start), 3 * (end - start) - 6 * first - 3 * last
        points = start + share * (3 * first + share * (square + share * cubic))
        tangents = 3 * first + share * (2 * square + share * 3 * cubic)
        return Path(points, tangents / np.abs(tangents), arc_lengths(as_xy(points)))


def as_xy(points: Array | complex) -> Array:
    """Complex points of any shape, as real arrays with a last axis of x and y."""
    return np.asarray(points, np.complex128, order="C")[..., None].view(np.float64)
