"""Save what the `av2` package reads from Argoverse 2's files. This runs in that package's own Python.

python judge.py FOLDER OUT.json
"""

import json
import sys
from pathlib import Path

import numpy as np
from av2.datasets.motion_forecasting.scenario_serialization import load_argoverse_scenario_parquet
from av2.map.map_api import ArgoverseStaticMap
from av2.structures.cuboid import CuboidList
from av2.utils.io import read_city_SE3_ego, read_feather


def lanes(folder):
    road = ArgoverseStaticMap.from_json(next(folder.rglob("log_map_archive_*.json")))
    return {
        id: {
            "centre": road.get_lane_segment_centerline(id).tolist(),
            "left": lane.left_lane_boundary.xyz.tolist(),
            "right": lane.right_lane_boundary.xyz.tolist(),
            "in_junction": lane.is_intersection,
            "successors": [later for later in lane.successors if later in road.vector_lane_segments],
        }
        for id, lane in road.vector_lane_segments.items()
    }


def forecasting_tracks(path):
    """Rows of step, x, y and heading."""
    return {
        track.track_id: [[state.timestep, *state.position, state.heading] for state in track.object_states]
        for track in load_argoverse_scenario_parquet(path).tracks
    }


def sensor_tracks(path):
    """The same, and for boxes also z, length, width and height."""

    def row(step, pose):
        return [step, *pose.translation[:2], np.arctan2(pose.rotation[1, 0], pose.rotation[0, 0])]

    poses, cuboids = read_city_SE3_ego(path.parent), CuboidList.from_feather(path).cuboids
    steps = {time: step for step, time in enumerate(sorted({cuboid.timestamp_ns for cuboid in cuboids}))}
    tracks = {"AV": [row(step, poses[time]) for time, step in steps.items()]}
    for id, cuboid in zip(read_feather(path)["track_uuid"], cuboids, strict=True):
        if cuboid.category != "EGO_VEHICLE":
            pose = cuboid.transform(poses[cuboid.timestamp_ns]).dst_SE3_object
            size = cuboid.length_m, cuboid.width_m, cuboid.height_m
            tracks.setdefault(id, []).append(
                [*row(steps[cuboid.timestamp_ns], pose), pose.translation[2], *size]
            )
    return tracks


READ = {
    path.parent.name: {"tracks": read(path), "lanes": lanes(path.parent)}
    for pattern, read in (("scenario_*.parquet", forecasting_tracks), ("annotations*.feather", sensor_tracks))
    for path in Path(sys.argv[1]).rglob(pattern)
}
Path(sys.argv[2]).write_text(json.dumps(READ))
