"""Where a situation is set up: a map, the ego with its route, and everyone else."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from olcl_gym.scenarios.suite.actors import (
    BLIND,
    CARS,
    COMPACT,
    PEDESTRIAN,
    SEDAN,
    SUV,
    TRAFFIC,
    Actor,
    Body,
    Change,
    Style,
)
from olcl_gym.scenarios.suite.map_builder import MapBuilder
from olcl_gym.scenarios.suite.paths import Path

NUM_STEPS = 91
ROUTE_BEHIND = 20.0  # m of route behind the ego at step 0


class Stage:
    """One draw of a situation. Times are seconds from step 0, so that the policy takes over at 1 s."""

    route: Path

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.atlas = MapBuilder()
        self.actors: list[Actor] = []  # the ego comes first
        self.goal = -np.inf  # the draw is rejected unless the logged ego reaches this station

    def cruising(self, limit: float) -> float:
        """The speed that a random driver prefers under a limit."""
        return limit * self.rng.uniform(0.8, 0.95)

    def ego(
        self, route: Path, station: float, speed: float, desired: float = 0.0, drives: Path | None = None
    ) -> Actor:
        """Add the ego, first. It follows the route, or `drives` where that differs, in its own way."""
        rng = self.rng
        self.route = route.between(station - ROUTE_BEHIND - 2)
        desired = desired or speed * rng.uniform(0.96, 1.01)
        path = _personal_line(rng, drives or route, station, max(speed, desired))
        body = rng.choice([COMPACT, SEDAN, SEDAN, SUV]).varied(rng)
        self.actors.append(Actor(body, path, station, speed, desired, Style.draw(rng, rng.uniform(2.0, 3.0))))
        return self.actors[0]

    def add(
        self,
        path: Path,
        station: float,
        speed: float = 0.0,
        desired: float | None = None,
        bodies: Sequence[Body] = CARS,
        blind: bool = False,
    ) -> Actor:
        """Add someone with one of `bodies`, a little off the middle of the path. By default it stands."""
        rng = self.rng
        desired = speed if desired is None else desired
        style = Style.draw(rng, BLIND if blind or desired == 0 else 0.5)
        body = rng.choice(bodies).varied(rng)
        path = path.offset(rng.uniform(-0.15, 0.15))
        self.actors.append(Actor(body, path, station, speed, desired, style))
        return self.actors[-1]

    def behind(
        self,
        leader: Actor,
        path: Path,
        desired: float | None = None,
        slack: float = 0.6,
        bodies: Sequence[Body] = CARS,
    ) -> Actor:
        """Add a vehicle that follows `leader`, up to `slack` seconds further back than it likes to."""
        actor = self.add(path, 0.0, leader.speed, desired or 1.05 * leader.desired, bodies)
        gap = actor.style.min_gap + leader.speed * (actor.style.headway + self.rng.uniform(0, slack))
        actor.station = leader.station - gap - (leader.body.length + actor.body.length) / 2
        return actor

    def followers(self, leader: Actor, path: Path, desired: float | None = None) -> list[Actor]:
        """Add up to two vehicles behind `leader`: usually one."""
        queue = [leader]
        for _ in range(self.rng.choice([0, 1, 1, 1, 2, 2])):
            queue.append(self.behind(queue[-1], path, desired))
        return queue[1:]

    def flow(self, lane: Path, front: float, back: float, speed: float, slack: float = 4.0) -> list[Actor]:
        """Add a stream of mixed traffic from about station `front` back to about `back`."""
        rng = self.rng
        stream = [self.add(lane, front - rng.uniform(0, slack / 2) * speed, speed, bodies=TRAFFIC)]
        while stream[-1].station - (2 + slack / 2) * speed > back:
            stream.append(self.behind(stream[-1], lane, speed * rng.uniform(0.97, 1.08), slack, TRAFFIC))
        return stream

    def ahead(self, lane: Path, station: float, speed: float) -> None:
        """Usually add a car beyond a station, which drives off at `speed` or more."""
        if self.rng.random() < 0.7:
            self.add(lane, station + self.rng.uniform(0, 25), speed * self.rng.uniform(1.0, 1.1))

    def park(self, strip: Path, start: float, end: float, share: float) -> None:
        """Park cars in about `share` of the spaces between two stations."""
        for space in range(int((end - start) / 7.2)):
            if self.rng.random() < share:
                self.add(strip, start + 7.2 * (space + 0.5) + self.rng.uniform(-0.3, 0.3))

    def walker(self, path: Path, speed: float, sets_off: float) -> Actor:
        """Add a pedestrian who stands at the start of a path until the time `sets_off`."""
        actor = self.add(path, 0.0, bodies=[PEDESTRIAN])
        actor.change = Change(sets_off, speed, 2.5)
        actor.style = actor.style._replace(jerk=12.0)
        return actor

    def strollers(self, kerb: Path, start: float, end: float) -> None:
        """Add up to two pedestrians on the pavement to the right of a kerb."""
        for lane in range(self.rng.choice([0, 1, 1, 2])):
            pavement, station = kerb.offset(-1.6 - 1.3 * lane), self.rng.uniform(start, end)
            if self.rng.random() < 0.5:
                pavement, station = pavement.reverse(), -station
            self.add(pavement, station, self.rng.uniform(1.0, 1.6), bodies=[PEDESTRIAN], blind=True)


def _personal_line(rng: Random, path: Path, start: float, speed: float) -> Path:
    """The line that one driver takes: eased into bends, off centre, weaving a little, cutting corners."""
    half_window = rng.randint(4, 6) + int(speed / 4)
    stations = np.arange(math.floor(start) - half_window - 8, start + 9 * speed + 60)
    window = np.hanning(2 * half_window + 1)
    points = np.convolve(np.interp(stations, path.stations, path.points), window / window.sum(), "valid")
    eased = Path.through(points, stations[half_window:-half_window])
    curvature = np.convolve((eased.tangents[1:] / eased.tangents[:-1]).imag, window / window.sum())
    cut = rng.uniform(-1.0, 3.0) * curvature[half_window - 1 : half_window + len(points) - 1]
    weave = np.sin(eased.stations * (rng.uniform(0.5, 0.9) / speed) + rng.uniform(0, 2 * np.pi))
    return eased.offset(rng.uniform(-0.18, 0.18) + rng.uniform(0.03, 0.14) * weave + cut)
