"""Write any scenarios as a nuPlan data set, and as NAVSIM's logs, for the devkit, NAVSIM and us to read.

    python -m tests.scenarios.nuplan.write FOLDER SCENARIOS...

FOLDER gets `maps`, `nuplan-v1.1/splits/mini`, `navsim_logs/mini`, and the filter files `nuplan.yaml` and
`navsim.yaml`. Each scenario becomes one log with one tagged frame. The ego becomes nuPlan's car, around the
same centre. A scenario too short for nuPlan's 17 s is played more slowly, which adds no collisions.
"""

import dataclasses
import hashlib
import json
import pickle
import sqlite3
import sys
from pathlib import Path

import numpy as np
import shapely
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from olcl_gym.scenarios import LightState, ObjectKind, StaticKind, open_scenarios, with_details
from tests.scenarios.nuplan.write_map import City, Roads

# Each map's version, projection, and a place in it.
CITIES = {
    "us-nv-las-vegas-strip": ("9.15.1915", 32611, (664_000.0, 3_997_000.0, 606.0)),
    "us-ma-boston": ("9.12.1817", 32619, (330_000.0, 4_690_000.0, -22.0)),
    "us-pa-pittsburgh-hazelwood": ("9.17.1937", 32617, (588_000.0, 4_474_000.0, 195.0)),
    "sg-one-north": ("9.17.1964", 32648, (365_000.0, 143_000.0, 22.0)),
}
REAR_AXLE = 1.461  # m behind the centre
RATE = 20  # frames a second
LEAD_IN, SPAN, RUN_OUT = 2 * RATE, 18 * RATE, 8 * RATE  # frames before, of and after the scenario
FIRST = LEAD_IN + 2 * RATE  # the frame at which nuPlan's simulation starts
ANCHOR = FIRST + 3 * RATE
NAVSIM_FRAMES = range(FIRST, FIRST + 11 * RATE, 2 * RATE)  # those that navsim.yaml lists
_EPOCH = 1_623_000_000_000_000  # microseconds
_APART = 2000.0  # m between scenarios in one city
_TYPES = {
    "left_turn": "starting_left_turn",
    "right_turn": "starting_right_turn",
    "lane_change": "changing_lane",
    "signalised": "starting_straight_traffic_light_intersection_traversal",
    "stationary_ego": "stationary_in_traffic",
    "dense_traffic": "near_multiple_vehicles",
    "pedestrian_interaction": "waiting_for_pedestrian_to_cross",
}
_MOVING = {ObjectKind.VEHICLE: "vehicle", ObjectKind.PEDESTRIAN: "pedestrian", ObjectKind.CYCLIST: "bicycle"}
_STATIC = {
    StaticKind.CONE: "traffic_cone",
    StaticKind.BARRIER: "barrier",
    StaticKind.SIGN: "czone_sign",
    StaticKind.GENERIC: "generic_object",
}
_COLOURS = {"STOP": "red", "CAUTION": "yellow", "GO": "green", "UNKNOWN": "unknown"}
_CAMERAS = [f"CAM_{name}" for name in ("F0", "L0", "L1", "L2", "R0", "R1", "R2", "B0")]
TABLES = {
    "log": "vehicle_name VARCHAR(64), date VARCHAR(64), timestamp INTEGER, logfile VARCHAR(64), "
    "location VARCHAR(64), map_version VARCHAR(64)",
    "lidar": "log_token BLOB, channel VARCHAR(64), model VARCHAR(64), translation BLOB, rotation BLOB",
    "camera": "log_token BLOB, channel VARCHAR(64)",
    "image": "ego_pose_token BLOB, camera_token BLOB, timestamp INTEGER",
    "lidar_pc": "next_token BLOB, prev_token BLOB, ego_pose_token BLOB, lidar_token BLOB, scene_token BLOB, "
    "filename VARCHAR(128), timestamp INTEGER",
    "ego_pose": "timestamp INTEGER, "
    + "".join(f"{name} FLOAT, " for name in "x y z qw qx qy qz vx vy vz".split())
    + "".join(f"{name}_{axis} FLOAT, " for name in ("acceleration", "angular_rate") for axis in "xyz")
    + "epsg INTEGER, log_token BLOB",
    "lidar_box": "lidar_pc_token BLOB, track_token BLOB, next_token BLOB, prev_token BLOB, "
    + ", ".join(f"{name} FLOAT" for name in "x y z width length height vx vy vz yaw confidence".split()),
    "track": "category_token BLOB, width FLOAT, length FLOAT, height FLOAT",
    "category": "name VARCHAR(64), description TEXT",
    "scene": "log_token BLOB, name TEXT, goal_ego_pose_token BLOB, roadblock_ids TEXT",
    "scenario_tag": "lidar_pc_token BLOB, type TEXT, agent_track_token BLOB",
    "traffic_light_status": "lidar_pc_token BLOB, lane_connector_id INTEGER, status VARCHAR(8)",
}


def token(*names):
    return hashlib.blake2b(repr(names).encode(), digest_size=8).digest()


@dataclasses.dataclass
class Log:
    """F frames at 20 Hz, with N objects, in a city's coordinates."""

    name: str
    city: str
    times: np.ndarray  # (F,) microseconds
    ego: np.ndarray  # (F, 9): the rear axle's x, y, z, heading; vx, vy, ax, ay in its own frame; yaw rate
    boxes: np.ndarray  # (N, F, 9): x, y, z, length, width, height, heading, vx, vy; NaN where absent
    categories: list  # (N,)
    lights: dict  # connector id: (F,) colours
    roadblocks: list
    tags: dict  # frame: scenario types
    scene_starts: tuple = (0, RATE, LEAD_IN, LEAD_IN + SPAN + 6 * RATE, LEAD_IN + SPAN + 7 * RATE)
    tilt: tuple = (0, 0)  # the ego's pitch and roll
    indexed: bool = True  # whether the database has indexes on the frames of boxes, lights and tags

    def frame_token(self, frame):
        return token(self.name, "frame", frame)

    def track_token(self, track):
        return token(self.name, "track", track)

    def scene_token(self, frame):
        return token(self.name, "scene", int(np.searchsorted(self.scene_starts, frame, "right")) - 1)

    @property
    def id(self):
        """The token of the tagged frame, which names the nuPlan scenario."""
        return self.frame_token(ANCHOR).hex()


def make_log(name, city, scenario, roads, shift, pace=None):
    """Resample a scenario. `pace` is its seconds in each second, by default 1 or what fills 18 s."""
    tracks = scenario.tracks
    last = int(np.append(tracks.valid[0], False).argmin()) - 1
    pace = min(1.0, 2 * last / SPAN) if pace is None else pace
    steps = (np.arange(LEAD_IN + SPAN + RUN_OUT + 1) - LEAD_IN) * pace / 2  # each frame's place in the log
    ego = _ego_frames(tracks, last, steps, pace)
    ego[:, :3] += shift
    boxes = _box_frames(tracks, steps, pace)
    boxes[..., :3] += shift
    shown = scenario.lights.states[np.clip(steps + 1e-9, 0, scenario.num_steps - 1).astype(int)]
    lights = {
        connector: [_COLOURS[LightState(state).name.split("_")[-1]] for state in states]
        for lane, states in zip(scenario.lights.lane_ids.tolist(), shown.T, strict=True)
        for connector in roads.connectors_from[lane]
    }
    kinds = zip(tracks.kinds[1:], tracks.static_kinds[1:], strict=True)
    return Log(
        name,
        city,
        _EPOCH + np.arange(len(steps)) * 1_000_000 // RATE,
        ego,
        boxes,
        [_MOVING.get(kind) or _STATIC[static] for kind, static in kinds],
        lights,
        roads.roadblocks_along(_route_ahead(scenario) + shift[:2]),
        {ANCHOR: [kind for tag, kind in _TYPES.items() if tag in scenario.tags] or ["low_magnitude_speed"]},
    )


def _route_ahead(scenario):
    """A point for each metre of the route, from the ego's first rear axle on."""
    route = shapely.LineString(scenario.route.points[:, :2])
    start = max(route.project(shapely.Point(scenario.tracks.position[0, 0, :2])) - 2, 0)
    return shapely.get_coordinates(shapely.line_interpolate_point(route, np.arange(start, route.length)))


def _ego_frames(tracks, last, steps, pace):
    """The ego keeps its velocity before and after its log."""
    logged = np.column_stack([tracks.position[0], np.unwrap(tracks.heading[0])])[: last + 1].astype(float)
    logged[:, 2] -= tracks.size[0, : last + 1, 2] / 2
    within = np.clip(steps, 0, last)
    pose = CubicSpline(np.arange(last + 1), logged)(within)
    speed = np.interp(within, np.arange(last + 1), np.hypot(*tracks.velocity[0, : last + 1].T))
    forward = np.column_stack([np.cos(pose[:, 3]), np.sin(pose[:, 3])])
    pose[:, :2] += forward * (0.1 * (steps - within) * speed - REAR_AXLE)[:, None]
    speed *= pace
    acceleration, yaw_rate = (
        RATE * np.gradient(gaussian_filter1d(x, 4, mode="nearest")) for x in (speed, pose[:, 3])
    )
    return np.column_stack([pose, speed, 0 * speed, acceleration, speed * yaw_rate, yaw_rate])


def _box_frames(tracks, steps, pace):
    heading = np.unwrap(tracks.heading.astype(float), axis=1)[..., None]
    states = np.concatenate([tracks.position, tracks.size, heading, tracks.velocity * pace], axis=2)
    states[~tracks.valid] = np.nan
    states = np.pad(states[1:], [(0, 0), (1, 1), (0, 0)], constant_values=np.nan)
    before, after = (
        np.clip(whole, -1, tracks.valid.shape[1]).astype(int) + 1
        for whole in (np.floor(steps + 1e-9), np.ceil(steps - 1e-9))
    )
    boxes = states[:, before] + (steps + 1 - before)[:, None] * (states[:, after] - states[:, before])
    boxes[..., 6] = (boxes[..., 6] + np.pi) % (2 * np.pi) - np.pi
    return boxes


def roughen(log, number):
    """Add what real logs have: uneven times, a tilted and sliding ego, lost boxes, and a faulty route."""
    rng, ego, boxes, route = np.random.default_rng(number), log.ego.copy(), log.boxes.copy(), log.roadblocks
    ego[:, 5] = rng.normal(0, 0.05, len(ego))
    boxes[..., 3:6] *= rng.uniform(0.95, 1.05, (*boxes.shape[:2], 1))
    boxes[rng.random(boxes.shape[:2]) < 0.1] = np.nan
    categories = [*log.categories[:-4], *_STATIC.values()][-len(boxes) :] if len(boxes) else []
    faulty = [route[2:], route, route[:1] + route[2:], route[1:]][number % 4]
    return dataclasses.replace(
        log,
        times=log.times + rng.integers(-300, 300, len(log.times)),
        ego=ego,
        boxes=boxes,
        categories=categories,
        roadblocks=faulty or route,
        tilt=(0.06, -0.04),
        indexed=number % 2 == 1,
    )


def write_database(log, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path)
    db.execute("PRAGMA synchronous = OFF")
    for table, rows in _tables(log).items():
        db.execute(f"CREATE TABLE {table} (token BLOB NOT NULL, {TABLES[table]}, PRIMARY KEY (token))")
        db.executemany(f"INSERT INTO {table} VALUES (?, ?{', ?' * TABLES[table].count(',')})", rows)
        if log.indexed and "lidar_pc_token" in TABLES[table]:
            db.execute(f"CREATE INDEX ix_{table}_lidar_pc_token ON {table} (lidar_pc_token)")
    db.commit()
    db.close()


def _tables(log):
    name, times, count = log.name, log.times.tolist(), len(log.times)
    own, lidar = token(name), token(name, "lidar")
    frames = [log.frame_token(frame) for frame in range(count)]
    poses = [token(name, "pose", frame) for frame in range(count)]
    tracks = [log.track_token(track) for track in range(len(log.boxes))]
    seen_frames, seen_tracks = np.nonzero(~np.isnan(log.boxes[..., 0].T))
    boxes = log.boxes[seen_tracks, seen_frames][:, [0, 1, 2, 4, 3, 5, 7, 8, 6]]
    box_tokens = np.random.default_rng(list(own)).bytes(8 * len(boxes))
    location = "las_vegas" if "vegas" in log.city else log.city
    scenes = [log.scene_token(start) for start in log.scene_starts]
    return {
        "log": [(own, "veh-01", "2021-06-06", times[0], name, location, log.city)],
        "lidar": [(lidar, own, "MergedPointCloud", "", pickle.dumps([0, 0, 0]), pickle.dumps([1, 0, 0, 0]))],
        "camera": [],
        "image": [],
        "lidar_pc": [
            (frames[k], after, before, poses[k], lidar, log.scene_token(k), f"{name}/{k}.pcd", times[k])
            for k, (after, before) in enumerate(zip([*frames[1:], None], [None, *frames[:-1]], strict=True))
        ],
        "ego_pose": [
            (
                pose,
                time + 1234,
                x,
                y,
                z,
                *_quaternion(yaw, log.tilt),
                vx,
                vy,
                0,
                ax,
                ay,
                0,
                0,
                0,
                rate,
                CITIES[log.city][1],
                own,
            )
            for pose, time, (x, y, z, yaw, vx, vy, ax, ay, rate) in zip(
                poses, times, log.ego.tolist(), strict=True
            )
        ],
        "lidar_box": (
            (box_tokens[8 * k : 8 * k + 8], frames[frame], tracks[track], None, None, *box[:8], 0, box[8], 1)
            for k, (frame, track, box) in enumerate(
                zip(seen_frames.tolist(), seen_tracks.tolist(), map(np.ndarray.tolist, boxes), strict=True)
            )
        ),
        # The devkit takes sizes from the boxes, so these are wrong on purpose.
        "track": [(track, token(kind), 1, 1, 1) for track, kind in zip(tracks, log.categories, strict=True)],
        "category": [(token(kind), kind, "") for kind in [*_MOVING.values(), *_STATIC.values()]],
        "scene": [
            (scene, own, f"scene-{k:04}", poses[-1], " ".join(map(str, log.roadblocks)))
            for k, scene in enumerate(scenes)
        ],
        "scenario_tag": [
            (token(name, frame, kind), frames[frame], kind, None)
            for frame, kinds in log.tags.items()
            for kind in kinds
        ],
        "traffic_light_status": (
            (token(name, frame, connector), frames[frame], connector, colours[frame])
            for frame in range(count)
            for connector, colours in log.lights.items()
            if colours[frame] != "unknown"
        ),
    }


def _rotation(yaw, tilt):
    return Rotation.from_euler("ZYX", [yaw, *tilt])


def _quaternion(yaw, tilt):
    """As w, x, y, z."""
    return _rotation(yaw, tilt).as_quat(scalar_first=True).tolist()


def navsim_frames(log):
    """Every tenth frame, as OpenScene writes it."""
    return [_navsim_frame(log, frame) for frame in range(0, len(log.times), 10)]


def _navsim_frame(log, frame):
    ego, present = log.ego[frame], np.flatnonzero(~np.isnan(log.boxes[:, frame, 0]))
    to_ego, boxes = _rotation(ego[3], log.tilt).as_matrix(), log.boxes[present, frame]
    camera = {"sensor2lidar_rotation": np.eye(3), "sensor2lidar_translation": np.zeros(3)}
    camera |= {"cam_intrinsic": np.eye(3), "distortion": np.zeros(5)}
    return {
        "token": log.frame_token(frame).hex(),
        "frame_idx": frame // 10,
        "timestamp": int(log.times[frame]),
        "log_name": log.name,
        "scene_token": log.scene_token(frame).hex(),
        "map_location": log.city,
        "roadblock_ids": list(map(str, log.roadblocks)),
        "lidar_path": f"{log.name}/{frame}.pcd",
        "ego2global_translation": ego[:3].copy(),
        "ego2global_rotation": np.array(_quaternion(ego[3], log.tilt)),
        "ego_dynamic_state": ego[4:8].tolist(),
        "traffic_lights": [
            (connector, colours[frame] == "red")
            for connector, colours in log.lights.items()
            if colours[frame] != "unknown"
        ],
        "driving_command": np.array([0, 0, 0, 1]),
        "cams": {
            name: {"data_path": f"{name}/{frame}.jpg"} | {key: value.copy() for key, value in camera.items()}
            for name in _CAMERAS
        },
        "anns": {
            "gt_boxes": np.column_stack(
                [(boxes[:, :3] - ego[:3]) @ to_ego, boxes[:, 3:6], boxes[:, 6] - ego[3]]
            ),
            "gt_names": np.array([log.categories[track] for track in present]),
            "gt_velocity_3d": np.pad(boxes[:, 7:], [(0, 0), (0, 1)]) @ to_ego,
            "instance_tokens": [token(log.name, frame, track).hex() for track in present.tolist()],
            "track_tokens": [log.track_token(track).hex() for track in present.tolist()],
        },
    }


def write_pickle(frames, path):
    """NAVSIM runs on NumPy 1, so it needs that version's module names. Protocol 3 spells them out as text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(frames, 3).replace(b"cnumpy._core.", b"cnumpy.core."))


def write_maps(folder, cities):
    """The devkit opens all four maps, so those that are not in `cities` are written empty."""
    for name, (version, epsg, _) in CITIES.items():
        cities.get(name, City(epsg)).save(folder / name / version / "map.gpkg")
    versions = {name: {"version": city[0], "layers": {}} for name, city in CITIES.items()}
    (folder / "nuplan-maps-v1.0.json").write_text(json.dumps(versions))


def write_log(folder, log):
    write_database(log, folder / "nuplan-v1.1" / "splits" / "mini" / f"{log.name}.db")
    write_pickle(navsim_frames(log), folder / "navsim_logs" / "mini" / f"{log.name}.pkl")


def write_dataset(folder, scenarios, pace=None, change=lambda log, number: log, all_junctions=False):
    """Write one log for each scenario into an empty folder, after any `change` to it, and return the logs."""
    cities, logs = {name: City(epsg) for name, (_, epsg, _) in CITIES.items()}, []
    for number, scenario in enumerate(map(with_details, scenarios)):
        place, city = number // len(CITIES), list(CITIES)[number % len(CITIES)]
        shift = np.add(CITIES[city][2], [_APART * (place % 8), _APART * (place // 8), 0])
        roads = Roads(cities[city], scenario, shift[:2], all_junctions)
        name = f"2021.06.06.00.00.00_veh-01_{number:05}_{number + 28:05}"
        logs.append(change(make_log(name, city, scenario, roads, shift, pace), number))
        write_log(folder, logs[-1])
    write_maps(folder / "maps", cities)
    (folder / "nuplan.yaml").write_text(
        "_target_: nuplan.planning.scenario_builder.scenario_filter.ScenarioFilter\nscenario_tokens:\n"
        + "".join(f"  - '{log.id}'\n" for log in logs)
    )
    (folder / "navsim.yaml").write_text(
        "_target_: navsim.common.dataclasses.SceneFilter\nnum_history_frames: 4\nnum_future_frames: 10\n"
        "frame_interval: 1\nhas_route: true\ntokens:\n"
        + "".join(f"  - '{log.frame_token(frame).hex()}'\n" for log in logs for frame in NAVSIM_FRAMES)
    )
    return logs


if __name__ == "__main__":
    for written in write_dataset(Path(sys.argv[1]), open_scenarios(sys.argv[2:])):
        print(written.id, written.name, written.city, *written.tags[ANCHOR])
