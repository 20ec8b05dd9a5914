"""Four-way and T junctions, with lights or stop signs."""

import cmath
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from random import Random

import numpy as np

from olcl_gym.conventions import DT, FeatureKind, LightState
from olcl_gym.scenarios.assemble import MPH
from olcl_gym.scenarios.suite.map_builder import MapBuilder
from olcl_gym.scenarios.suite.paths import SPACING, Path
from olcl_gym.scenarios.suite.roads import carriageway, paint_dividers

ARM_STATIONS = np.arange(0.0, 301.0, 2 * SPACING)
YELLOW_TIME, ALL_RED_TIME = 3.5, 1.0  # s
CROSSWALK_STATION = 2.5  # m from the stop line to the middle of the crosswalk
NEVER = 100.0  # s: long after the log's end


class Side(IntEnum):
    """An arm as the ego sees it, anticlockwise. Added to any arm, it is a turn from that arm."""

    OWN = 0
    RIGHT = 1
    AHEAD = 2
    LEFT = 3


TURNS = (Side.RIGHT, Side.AHEAD, Side.LEFT)


@dataclass
class Arm:
    """One road into a junction. Station 0 is level with its stop line; lanes go from the kerb inwards."""

    entries: list[Path]  # end at station 0
    exits: list[Path]  # start at station 0
    kerb_in: Path
    kerb_out: Path
    crosswalk: Path  # from the entries' kerb to the exits'
    limit: float  # m/s
    has_stop_sign: bool = False
    closed: tuple[float, float] | None = None  # s: from the start of yellow until green
    connector_ids: list[int] = field(default_factory=list)


class Junction:
    """Two roads that cross. The ego comes from `Side.OWN`. A T junction lacks the arm `missing`."""

    def __init__(
        self, atlas: MapBuilder, rng: Random, lanes: tuple[int, int], missing: Side | None = None
    ) -> None:
        """Lay out a junction with `lanes` each way on the ego's road, and on the crossing road."""
        self._atlas = atlas
        self.width = rng.uniform(3.4, 3.8)
        halves = [count * self.width + 0.7 for count in lanes]
        limits = [rng.choice([25, 30] if count == 1 else [30, 35]) * MPH for count in lanes]
        rotation, skew, corner = rng.uniform(-math.pi, math.pi), rng.uniform(-0.2, 0.2), rng.uniform(7, 9)
        self.arms: dict[int, Arm] = {}
        for side in Side:
            if side != missing:
                road = side % 2
                setback = halves[1 - road] + corner + abs(skew) * halves[road]
                centre = _arm_centre(rng, rotation + side * math.pi / 2 + road * skew, setback)
                self.arms[side] = self._add_arm(centre, lanes[road], halves[road], limits[road])
        self.connectors: dict[tuple[int, int, int], Path] = {}  # by arm, turn and lane
        self._connect()
        self._add_kerb()

    def path(self, side: int, turn: int, lane: int | None = None) -> Path:
        """The way through from an arm, with station 0 at the stop line. A turn picks its own lane."""
        lane = _turning_lane(self.arms[side], turn) if lane is None else lane
        target = self.arms[(side + turn) % 4]
        leaving = target.exits[_exit_lane(target, turn, lane)]
        return self.arms[side].entries[lane].then(self.connectors[side, turn, lane]).then(leaving)

    def connector(self, side: int, turn: int, lane: int | None = None) -> Path:
        """The part of `path` that is inside the junction."""
        return self.connectors[side, turn, _turning_lane(self.arms[side], turn) if lane is None else lane]

    def turns(self, side: int, lane: int) -> list[int]:
        """The turns that a lane allows."""
        return [turn for turn in TURNS if (side, turn, lane) in self.connectors]

    def add_stop_signs(self, sides: Iterable[int]) -> None:
        """Make the traffic from these arms stop."""
        for arm in (self.arms[side] for side in sides if side in self.arms):
            arm.has_stop_sign = True
            self._atlas.stop_sign(arm.kerb_in.beside(0, -0.5), arm.connector_ids)
            self._paint_stop_line(arm)

    def add_lights(self, steps: int, green_from: float = -NEVER, yellow_from: float = NEVER) -> None:
        """Add lights. Give the time at which the ego's road turns green, or that at which it turns yellow."""
        times, handover = np.arange(steps) * DT, YELLOW_TIME + ALL_RED_TIME
        if yellow_from < NEVER:
            closures = [(yellow_from, NEVER), (-NEVER, yellow_from + handover)]
        else:
            closures = [(-NEVER, green_from), (green_from - handover, NEVER)]
        for side, arm in self.arms.items():
            arm.closed = yellow, green = closures[side % 2]
            states = np.where(times < yellow + YELLOW_TIME, LightState.CAUTION, LightState.STOP)
            states[(times < yellow) | (times >= green)] = LightState.GO
            for lane in arm.connector_ids:
                self._atlas.light(lane, states)
            self._paint_stop_line(arm)

    def _add_arm(self, centre: Path, lanes: int, half: float, limit: float) -> Arm:
        inwards = centre.reverse()
        entries, exits = carriageway(inwards, lanes, self.width), carriageway(centre, lanes, self.width)
        middle, outwards = centre.at(0), centre.direction(0)
        middle -= CROSSWALK_STATION * outwards
        reach = 1j * outwards * (half + 0.3)
        crosswalk = Path.line(middle + reach, middle - reach)
        self._atlas.line(centre, FeatureKind.LINE_DOUBLE_YELLOW)
        paint_dividers(self._atlas, entries, self.width)
        paint_dividers(self._atlas, exits, self.width)
        return Arm(entries, exits, inwards.offset(-half), centre.offset(-half), crosswalk, limit)

    def _connect(self) -> None:
        atlas, arms = self._atlas, self.arms
        exit_ids = {side: [atlas.lane(lane, arm.limit) for lane in arm.exits] for side, arm in arms.items()}
        for side, arm in arms.items():
            for lane, entry in enumerate(arm.entries):
                ids = []
                for turn in TURNS:
                    to = (side + turn) % 4
                    if to in arms and (turn == Side.AHEAD or lane == _turning_lane(arm, turn)):
                        leaving = _exit_lane(arms[to], turn, lane)
                        bend = self.connectors[side, turn, lane] = entry.bend_to(arms[to].exits[leaving])
                        limit = max(arm.limit, arms[to].limit)
                        ids.append(atlas.lane(bend, limit, to=[exit_ids[to][leaving]]))
                atlas.lane(entry, arm.limit, to=ids)
                arm.connector_ids += ids

    def _add_kerb(self) -> None:
        arms, pieces = list(self.arms.values()), []
        for arm, following in zip(arms, arms[1:] + arms[:1], strict=True):
            pieces += [arm.kerb_out, arm.kerb_in, arm.kerb_in.bend_to(following.kerb_out)]
        self._atlas.kerb(*(piece.points for piece in pieces))

    def _paint_stop_line(self, arm: Arm) -> None:
        line = Path.line(arm.entries[-1].beside(0, self.width / 2), arm.kerb_in.at(0))
        self._atlas.line(line, FeatureKind.LINE_SOLID_WHITE)
        self._atlas.crosswalk(arm.crosswalk)


def _arm_centre(rng: Random, heading: float, setback: float) -> Path:
    """A centre line that leaves the junction straight, then bends too little to meet its neighbours."""
    bent = (1 + np.tanh((ARM_STATIONS - rng.uniform(70, 110)) / 30)) / 2
    headings = heading + rng.uniform(-0.5, 0.5) * (bent - bent[0])
    return Path.winding(cmath.rect(setback, heading), headings, ARM_STATIONS)


def _turning_lane(arm: Arm, turn: int) -> int:
    return len(arm.entries) - 1 if turn == Side.LEFT else 0


def _exit_lane(target: Arm, turn: int, lane: int) -> int:
    return lane if turn == Side.AHEAD else _turning_lane(target, turn)
