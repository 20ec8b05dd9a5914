"""Small scenes in Argoverse 2's layouts, whose states are known in closed form.

The road runs along x from 990 to 1110 and climbs by 2%. Its lanes are 3.5 m wide: two go east on y = 500 and
503.5, and one goes west on y = 507. The ego's rear axle drives a gentle arc from (1010, 500).
"""

import json

import numpy as np
import pandas as pd

SPEED, CURVATURE = 6.0, 0.001
FIRST_TIME = 315_969_904_359_876_000  # ns
LOG_STEPS = 60


def ground(x):
    return 20 + 0.02 * (np.asarray(x) - 1000)


def axle(seconds):
    """x, y and heading."""
    heading = CURVATURE * SPEED * np.asarray(seconds)
    return 1010 + np.sin(heading) / CURVATURE, 500 + (1 - np.cos(heading)) / CURVATURE, heading


def _points(*corners):
    return [{"x": x, "y": y, "z": float(ground(x))} for x, y in corners]


def _lane(id, start, end, y, *, after=(), left=None, right=None, marks=("NONE", "NONE"), junction=False):
    side = 1.75 if end > start else -1.75
    return {
        "id": id,
        "is_intersection": junction,
        "lane_type": "VEHICLE",
        "left_lane_boundary": _points((start, y + side), (end, y + side)),
        "right_lane_boundary": _points((start, y - side), ((2 * start + end) / 3, y - side), (end, y - side)),
        "left_lane_mark_type": marks[0],
        "right_lane_mark_type": marks[1],
        "left_neighbor_id": left,
        "right_neighbor_id": right,
        "predecessors": [],
        "successors": list(after),
    }


def archive():
    lanes = [
        _lane(1, 990, 1080, 500, after=[4], left=2, marks=("DASHED_WHITE", "NONE")),
        _lane(2, 990, 1080, 503.5, left=3, right=1, marks=("DOUBLE_SOLID_YELLOW", "DASHED_WHITE")),
        _lane(3, 1080, 990, 507, left=2, marks=("DOUBLE_SOLID_YELLOW", "NONE")),
        _lane(4, 1080, 1100, 500, after=[999], junction=True),
    ]
    tiles = [
        _points((west, 498), (west, 509), (east, 509), (east, 498))
        for west, east in ((990, 1050), (1050, 1110))
    ]
    crossing = {
        "id": 7,
        "edge1": _points((1082, 498), (1082, 509)),
        "edge2": _points((1085, 498), (1085, 509)),
    }
    return {
        "lane_segments": {str(lane["id"]): lane for lane in lanes},
        "drivable_areas": {str(8 + n): {"id": 8 + n, "area_boundary": tile} for n, tile in enumerate(tiles)},
        "pedestrian_crossings": {"7": crossing},
    }


def forecasting_table():
    steps = np.arange(110)
    x, y, heading = axle(steps / 10)

    def track(id, kind, category, x, y, heading=0.0, velocity=(0.0, 0.0), first=0):
        state = {"position_x": x, "position_y": y, "heading": heading}
        state |= {
            "velocity_x": velocity[0],
            "velocity_y": velocity[1],
            "timestep": steps,
            "observed": steps < 50,
        }
        return pd.DataFrame({"track_id": id, "object_type": kind, "object_category": category, **state})[
            first:
        ]

    tracks = [
        track("71", "bus", 3, 1000 + 0.8 * steps, 503.5, velocity=(8.0, 0.0), first=20),
        track("AV", "vehicle", 1, x, y, heading, (SPEED * np.cos(heading), SPEED * np.sin(heading))),
        track("72", "construction", 0, 1040.0, 508.0),
        track("73", "hovercraft", 0, 1045.0, 508.0),
    ]
    return pd.concat(tracks, ignore_index=True)


def write_forecasting(folder, id="scene", table=None, road=None, **options):
    """Returns the table's path."""
    (folder / id).mkdir(parents=True, exist_ok=True)
    (folder / id / f"log_map_archive_{id}.json").write_text(json.dumps(archive() if road is None else road))
    (forecasting_table() if table is None else table).to_parquet(
        folder / id / f"scenario_{id}.parquet", **options
    )
    return folder / id / f"scenario_{id}.parquet"


def _turn(heading):
    return {"qw": np.cos(heading / 2), "qx": 0.0, "qy": 0.0, "qz": np.sin(heading / 2)}


def _times(seconds):
    return FIRST_TIME + np.round(seconds * 1e9).astype(np.int64)


def poses_table():
    seconds = np.arange(-20, 20 * LOG_STEPS + 20) / 200
    x, y, heading = axle(seconds)
    return pd.DataFrame(
        {"timestamp_ns": _times(seconds), **_turn(heading), "tx_m": x, "ty_m": y, "tz_m": ground(x) + 0.33}
    )


def labels_table():
    seconds = np.arange(LOG_STEPS) / 10
    ego_x, ego_y, ego_heading = axle(seconds)
    cos, sin = np.cos(ego_heading), np.sin(ego_heading)

    def boxes(id, category, x, y, size, heading=0.0):
        place = {"tx_m": (x - ego_x) * cos + (y - ego_y) * sin, "ty_m": (y - ego_y) * cos - (x - ego_x) * sin}
        place["tz_m"] = ground(x) + size[2] / 2 - ground(ego_x) - 0.33
        sizes = dict(zip(("length_m", "width_m", "height_m"), size, strict=True))
        names = {"timestamp_ns": _times(seconds), "track_uuid": id, "category": category}
        return pd.DataFrame({**names, **sizes, **_turn(heading - ego_heading), **place})

    tracks = [
        boxes("truck", "BOX_TRUCK", 1070 - 9 * seconds, 507, (7.0, 2.5, 3.0), np.pi - 1e-3),
        boxes("self", "EGO_VEHICLE", ego_x, ego_y, (4.877, 2.0, 1.473)),
        boxes("ridden", "BICYCLE", 1020 + 4 * seconds, 504, (1.7, 0.5, 1.2)),
        boxes("parked", "BICYCLE", 1030, 510, (1.7, 0.5, 1.2)),
        boxes("post", "BOLLARD", 1035, 510, (0.3, 0.3, 1.0)),
    ]
    return pd.concat(tracks, ignore_index=True)


def write_log(folder, id="log", labels=None, poses=None, name="annotations.feather", **options):
    """Returns the log's folder, which also has the data set's files that are not needed."""
    log = folder / id
    for part in "map", "calibration", "sensors/lidar":
        (log / part).mkdir(parents=True, exist_ok=True)
    (labels_table() if labels is None else labels).to_feather(log / name, **options)
    (poses_table() if poses is None else poses).to_feather(log / "city_SE3_egovehicle.feather")
    (log / "map" / f"log_map_archive_{id}____PIT_city_1.json").write_text(json.dumps(archive()))
    (log / "map" / f"{id}___img_Sim2_city.json").write_text('{"R": [1, 0, 0, 1], "t": [0, 0], "s": 1}')
    for unused in "calibration/intrinsics.feather", f"sensors/lidar/{FIRST_TIME}.feather":
        pd.DataFrame({"x": [1.0]}).to_feather(log / unused)
    return log
