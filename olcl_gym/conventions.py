"""Units, time and codes that every part of the package shares.

Metres, seconds and radians; x and y are right-handed, and headings run counter-clockwise from +x.
In the ego frame, x is forward and y is left. Positions are box centres.
"""

from enum import IntEnum
from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array, whose fields kernels read as attributes

DT = 0.1  # s between steps
START_STEP = 10  # the log step at which a policy takes over, unless the scenario or the env says otherwise
HISTORY = 10  # steps that every episode has behind it when it starts
PLAN_EVERY = 5  # steps between the plans that open loop scores
REAR_AXLE = 1.461  # m behind the centre of nuPlan's car, which is 5.176 m long
PAST_GOAL = 200.0  # m that a live route runs on past its goal, for policies that look ahead

OPEN_LOOP, NONREACTIVE, REACTIVE = MODES = ("open_loop", "nonreactive", "reactive")
CLOSED_LOOP = (NONREACTIVE, REACTIVE)
REFERENCE = "log_replay"  # the policy that takes part in every run

# Bench2Drive's five abilities, which are also tags of the built-in scenes.
ABILITIES = ("merging", "overtaking", "emergency_brake", "give_way", "traffic_signs")


class ObjectKind(IntEnum):
    """What a track is. The values are WOMD's."""

    VEHICLE = 1
    PEDESTRIAN = 2
    CYCLIST = 3
    OTHER = 4  # cones, barriers and the like


class FeatureKind(IntEnum):
    """What a map feature is. The values are WOMD's road graph types."""

    LANE_UNKNOWN = 0
    LANE_FREEWAY = 1
    LANE_STREET = 2
    LANE_BIKE = 3
    LINE_UNKNOWN = 5
    LINE_BROKEN_WHITE = 6
    LINE_SOLID_WHITE = 7
    LINE_DOUBLE_WHITE = 8
    LINE_BROKEN_YELLOW = 9
    LINE_DOUBLE_BROKEN_YELLOW = 10
    LINE_SOLID_YELLOW = 11
    LINE_DOUBLE_YELLOW = 12
    LINE_PASSING_YELLOW = 13
    EDGE_UNKNOWN = 14
    EDGE_BOUNDARY = 15
    EDGE_MEDIAN = 16
    STOP_SIGN = 17
    CROSSWALK = 18
    SPEED_BUMP = 19
    DRIVEWAY = 20


CAR_LANES = (FeatureKind.LANE_UNKNOWN, FeatureKind.LANE_FREEWAY, FeatureKind.LANE_STREET)
LANES = (*CAR_LANES, FeatureKind.LANE_BIKE)
EDGES = (FeatureKind.EDGE_UNKNOWN, FeatureKind.EDGE_BOUNDARY, FeatureKind.EDGE_MEDIAN)
POLYGONS = (FeatureKind.CROSSWALK, FeatureKind.SPEED_BUMP, FeatureKind.DRIVEWAY)


class LightState(IntEnum):
    """What a traffic light shows. The values are WOMD's."""

    UNKNOWN = 0
    ARROW_STOP = 1
    ARROW_CAUTION = 2
    ARROW_GO = 3
    STOP = 4
    CAUTION = 5
    GO = 6
    FLASHING_STOP = 7
    FLASHING_CAUTION = 8
