"""How the other vehicles behave in a drive: their own collisions, and their leaving the road."""

import math

import numpy as np

from olcl_gym.conventions import CLOSED_LOOP, Array, ObjectKind
from olcl_gym.kernels.geometry import boxes_overlap
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.roads import offroad_depth
from olcl_gym.sim.scene import Scene

FAMILY = "traffic"
# What a vehicle has shown of one fault. One that has it from its first frame is not yet to blame.
UNSEEN, EXCUSED, CLEAR, AT_FAULT = range(4)


def _metric(name: str, deed: str) -> Metric:
    return Metric(name, FAMILY, "", None, f"This share of the other moving vehicles {deed}.", CLOSED_LOOP)


@declare(
    _metric("traffic_collision_rate", "comes to overlap an object other than the ego"),
    _metric("traffic_offroad_rate", "leaves the road with a corner"),
)
def _conduct(drive: Drive) -> dict[str, float]:
    records = np.full((2, len(drive.scene.state_at)), UNSEEN, np.uint8)
    _judge(drive.scene, drive.states, drive.frame_starts[drive.start_step : drive.last_step + 2], records)
    if not (vehicles := np.count_nonzero(records[0])):
        return {}
    collided, strayed = (np.count_nonzero(records == AT_FAULT, axis=1) / vehicles).tolist()
    return {
        "traffic_collision_rate": collided,
        "traffic_offroad_rate": strayed if drive.scene.edges_end else math.nan,
    }


@kernel
def _judge(scene: Scene, states: Array, frame_starts: Array, records: Array) -> None:
    """Update `records`, (2, tracks), of collisions and the road, for each vehicle that moves in the log."""
    for step in range(len(frame_starts) - 1):
        frame = states[frame_starts[step] : frame_starts[step + 1]]
        for index in range(len(frame)):
            state, track = frame[index], frame[index].track
            if (
                state.kind != ObjectKind.VEHICLE.value
                or scene.path_starts[track + 1] == scene.path_starts[track]
            ):
                continue
            overlaps = False
            for other in range(len(frame)):
                overlaps = overlaps or (other != index and boxes_overlap(state, frame[other]))
            records[0, track] = _next_record(records[0, track], overlaps)
            records[1, track] = _next_record(records[1, track], offroad_depth(scene, state) > 0)


@inline
def _next_record(record: int, has_fault: bool) -> int:
    if record == AT_FAULT or (record == CLEAR and has_fault):
        return AT_FAULT
    return EXCUSED if has_fault else CLEAR
