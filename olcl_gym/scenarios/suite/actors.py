"""The road users of a scene: their bodies, their driving styles, and what they are told to do."""

from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import ObjectKind
from olcl_gym.scenarios.suite.paths import Path

BLIND = -1.0  # the anticipation of someone who brakes for nobody


class Body(NamedTuple):
    """A kind of object, with a typical size in metres."""

    kind: ObjectKind
    length: float
    width: float
    height: float

    def varied(self, rng: Random) -> "Body":
        """One individual of this kind."""
        scale = rng.uniform(-1, 1)
        sizes = self.length * (1 + 0.07 * scale), self.width * (1 + 0.04 * scale)
        return Body(self.kind, *sizes, self.height * rng.uniform(0.94, 1.06))


COMPACT = Body(ObjectKind.VEHICLE, 4.1, 1.8, 1.5)
SEDAN = Body(ObjectKind.VEHICLE, 4.7, 1.95, 1.5)
SUV = Body(ObjectKind.VEHICLE, 4.9, 2.05, 1.8)
VAN = Body(ObjectKind.VEHICLE, 5.7, 2.15, 2.2)
TRUCK = Body(ObjectKind.VEHICLE, 8.5, 2.5, 3.3)
BUS = Body(ObjectKind.VEHICLE, 11.5, 2.55, 3.2)
MOTORCYCLE = Body(ObjectKind.VEHICLE, 2.2, 0.9, 1.6)
PEDESTRIAN = Body(ObjectKind.PEDESTRIAN, 0.8, 0.8, 1.72)
CYCLIST = Body(ObjectKind.CYCLIST, 1.8, 0.8, 1.8)
CONE = Body(ObjectKind.OTHER, 0.4, 0.4, 0.8)
CARS = (COMPACT, COMPACT, SEDAN, SEDAN, SEDAN, SUV, SUV, VAN)
TRAFFIC = (*CARS, *CARS, TRUCK, BUS, MOTORCYCLE)


class Style(NamedTuple):
    """How someone drives."""

    headway: float  # s behind a leader
    min_gap: float  # m behind a stopped leader
    acceleration: float  # m/s²
    braking: float  # m/s², when there is no emergency
    jerk: float  # m/s³, when there is no emergency
    cornering: float  # m/s² sideways in bends
    anticipation: float  # s for which others' sideways motion is extrapolated
    sway: float  # share by which the speed drifts up and down
    phase: float  # rad, of that drift

    @classmethod
    def draw(cls, rng: Random, anticipation: float) -> "Style":
        """A random driver, from calm to brisk."""
        brisk = rng.random()
        return cls(
            rng.uniform(1.3, 1.7) - 0.4 * brisk,
            rng.uniform(2.0, 3.5),
            rng.uniform(1.2, 1.5) + 0.4 * brisk,
            rng.uniform(1.6, 2.1) + 0.5 * brisk,
            rng.uniform(1.8, 2.3) + 0.5 * brisk,
            rng.uniform(1.8, 2.3) + 0.8 * brisk,
            anticipation,
            rng.uniform(0.0, 0.04),
            rng.uniform(0, 2 * np.pi),
        )


class Hold(NamedTuple):
    """An order to stop with the front at station `line`, until every condition given is met."""

    line: float
    start: float = 0.0  # s; whoever cannot stop in comfort by then drives on, as at a yellow light
    until: float = 0.0  # s
    dwell: float = 0.0  # s to stand there
    other: "Actor | None" = None  # wait for this one...
    clear: float = 0.0  # ...to reach this station of its own path


class Change(NamedTuple):
    """A new desired speed, from a time on."""

    time: float  # s from step 0
    speed: float  # m/s
    rate: float  # m/s²


@dataclass(eq=False)
class Actor:
    """One road user. Everything is as of step 0."""

    body: Body
    path: Path
    station: float
    speed: float  # m/s
    desired: float  # m/s
    style: Style
    holds: list[Hold] = field(default_factory=list)
    change: Change = Change(np.inf, 0.0, 0.0)
    follows: "Actor | None" = None  # stays behind this one even when it is in another lane

    def wait_for(self, other: "Actor", line: float, past: complex, margin: float = 2.0) -> None:
        """Wait at station `line` until the other's rear is `margin` metres beyond the point `past`."""
        clear = other.path.station_of(past) + other.body.length / 2 + margin
        self.holds.append(Hold(line, other=other, clear=clear))

    def after(self, time: float) -> float:
        """The station that it would reach by `time` at its starting speed."""
        return self.station + self.speed * time
