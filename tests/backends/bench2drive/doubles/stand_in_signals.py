"""The lights and signs of the stand-in world, placed from the map's OpenDRIVE landmarks.

As in CARLA, each has one trigger volume across the lanes that it controls. The volumes' sizes and the
lights' timing are our own choice.
"""

import functools
from collections import defaultdict
from types import SimpleNamespace

import carla
import numpy as np
from stand_in_actors import TICK, Signal

TYPES = {"1000001": "traffic.traffic_light", "206": "traffic.stop", "274": "traffic.speed_limit.{:.0f}"}
SET_BACK = 3.0  # m from the trigger of a light or stop sign to the place that it guards
FIRST_GREEN, GREEN, YELLOW, TURN = 20.0, 10.0, 3.0, 16.0  # s
State = carla.TrafficLightState
NEXT = {State.Red: State.Green, State.Green: State.Yellow, State.Yellow: State.Red}


@functools.lru_cache(maxsize=1)
def layout(town):
    """For each signal of a map: its type, landmark id and junction id, and its trigger's waypoints."""
    signals = defaultdict(dict)
    for code, type_id in TYPES.items():
        for mark in town.get_all_landmarks_of_type(code):
            for first, last in mark.get_lane_validities():
                for lane in {*range(min(first, last), max(first, last) + 1)} - {0}:
                    place = town.get_waypoint_xodr(mark.road_id, lane, mark.s)
                    if place is not None and place.lane_type == carla.LaneType.Driving:
                        trigger = place if code == "274" else before(place)
                        signals[type_id.format(mark.value), mark.id][trigger.road_id, trigger.lane_id] = (
                            trigger,
                            place.junction_id,
                        )
    return [
        (*key, max(junction for _, junction in lanes.values()), [trigger for trigger, _ in lanes.values()])
        for key, lanes in signals.items()
    ]


def before(place):
    """The waypoint `SET_BACK` before this one, or before the junction that this one is in."""
    for _ in range(200):
        if not place.is_junction:
            break
        place = [*place.previous(0.5), place][0]
    return [*place.previous(SET_BACK), place][0]


class MappedSignal(Signal):
    """Its x axis runs across the lanes, which the evaluator's red-light test relies on."""

    def __init__(self, world, id, type_id, landmark, junction, waypoints):
        first = waypoints[0].transform
        forward, right = first.get_forward_vector(), first.get_right_vector()
        waypoints = [each for each in waypoints if each.transform.get_forward_vector().dot(forward) > 0.7]
        across = [(each.transform.location - first.location).dot(right) for each in waypoints]
        centre = first.location + carla.Location(right * ((min(across) + max(across)) / 2))
        pose = carla.Transform(centre, carla.Rotation(yaw=first.rotation.yaw + 90))
        super().__init__(world, id, SimpleNamespace(id=type_id, values={}), pose, None)
        half = float(np.ptp(across)) / 2 + 1.2
        # The evaluator takes a stop sign's extent along the world's axes, so that one is square.
        self.extent = (half, half if type_id == "traffic.stop" else 0.5, 1.0)
        self.landmark, self.junction, self.waypoints = landmark, junction, waypoints

    @property
    def trigger_volume(self):
        """A copy, as in CARLA: the evaluator transforms its location in place."""
        return carla.BoundingBox(carla.Location(), carla.Vector3D(*self.extent))


class Light(MappedSignal):
    """All start red. After `FIRST_GREEN`, the lights of a junction take turns."""

    def take_turn(self, number, count):
        self.times = {State.Red: count * TURN - GREEN - YELLOW, State.Green: GREEN, State.Yellow: YELLOW}
        self.elapsed = self.times[State.Red] - FIRST_GREEN - number * TURN

    def advance(self):
        self.elapsed += TICK
        if self.elapsed > self.times[self.state]:
            self.set_state(NEXT[self.state])

    def get_state(self):
        return self.state

    def set_state(self, state):
        self.state, self.elapsed = state, 0.0

    def get_elapsed_time(self):
        return self.elapsed

    def get_stop_waypoints(self):
        return self.waypoints

    def get_group_traffic_lights(self):
        return self.world.get_traffic_lights_in_junction(self.junction)

    def _get_time(self, state):
        return self.times[state]

    def _set_time(self, state, seconds):
        self.times[state] = seconds

    get_red_time, get_green_time, get_yellow_time = (
        functools.partialmethod(_get_time, State.Red),
        functools.partialmethod(_get_time, State.Green),
        functools.partialmethod(_get_time, State.Yellow),
    )
    set_red_time, set_green_time, set_yellow_time = (
        functools.partialmethod(_set_time, State.Red),
        functools.partialmethod(_set_time, State.Green),
        functools.partialmethod(_set_time, State.Yellow),
    )


def spawn(world, ids):
    signals = [
        (Light if type_id == "traffic.traffic_light" else MappedSignal)(world, next(ids), type_id, *rest)
        for type_id, *rest in layout(world.get_map())
    ]
    junctions = defaultdict(list)
    for signal in signals:
        if isinstance(signal, Light):
            junctions[signal.junction].append(signal)
    for lights in junctions.values():
        for number, light in enumerate(lights):
            light.take_turn(number, len(lights))
    return signals
