"""One small made-up scene, far from the origin and with the quirks of real files, in every format."""

import dataclasses
import json
import pickle

import numpy as np

from tests.scenarios.protos import ExampleProto, ScenarioProto, tfrecord

FAR = np.array([31_000.123, -18_000.456, 120.0])  # where the ego's road surface is at step 10
STEPS = 91
TIME = (np.arange(STEPS) - 10) / 10
IDS, KINDS, EGO = [7, 8, 9], [1, 2, 1], 2
SIZES = np.array([[4.5, 2.0, 1.6], [0.8, 0.7, 1.8], [5.0, 2.25, 2.0]])
VELOCITY = np.array([[-6.0, 0.0], [0.0, 1.25], [8.0, 0.0]])
HEADING = np.array([3 * np.pi - 0.01, np.pi / 2 - 4 * np.pi, 2 * np.pi])  # unwrapped, as in WOMD
START = np.array([[60.0, 3.5], [30.0, -6.0], [0.0, 0.0]])
POSITION = FAR + np.dstack(
    [START[:, None] + VELOCITY[:, None] * TIME[:, None], np.repeat(SIZES[:, 2:] / 2, STEPS, axis=1)]
)
VALID = np.ones((3, STEPS), bool)
VALID[0, 40:50] = VALID[1, :5] = False
POSITION[~VALID] = -10_000
LIGHT = [0] * 5 + [4] * 20 + [6] * 66  # unknown, stop, go
LIGHT_LANE, STOP_POINT = 102, FAR + np.array([40, 0, 0])


def _line(start, end, count):
    return FAR + np.linspace([*start, 0], [*end, 0], count)


# id, WOMD road graph type, points, the lanes that it leads to or controls
FEATURES = [
    (101, 2, _line((-40, 0), (40, 0), 21), [102, 999]),
    (102, 2, _line((40, 0), (140, 0), 21), []),
    (103, 6, _line((-40, 1.75), (140, 1.75), 5), []),
    (104, 15, _line((-40, -2), (140, -2), 9), []),
    (105, 17, _line((40, -3), (40, -3), 1), [102]),
    (106, 18, FAR + np.array([[28, -2, 0], [32, -2, 0], [32, 5, 0], [28, 5, 0]]), []),
]


def scenarionet(name="sample", old=False):
    names = {2: "LANE_SURFACE_STREET", 6: "ROAD_LINE_BROKEN_SINGLE_WHITE", 15: "ROAD_EDGE_BOUNDARY"}
    tracks, features = {}, {}
    for i, track_id in enumerate(IDS):
        size = np.tile(SIZES[i], (STEPS, 1))
        state = {"size": size} if old else dict(zip(("length", "width", "height"), size.T, strict=True))
        state |= {"position": POSITION[i].copy(), "valid": VALID[i].copy()}
        state |= {"heading": np.full(STEPS, HEADING[i]), "velocity": np.tile(VELOCITY[i], (STEPS, 1))}
        tracks[str(track_id)] = {"type": {1: "VEHICLE", 2: "PEDESTRIAN"}[KINDS[i]], "state": state}
    for feature_id, kind, points, targets in FEATURES:
        if kind == 17:
            feature = {"type": "STOP_SIGN", "position": points[0], "lane": targets}
        elif kind == 18:
            feature = (
                {"type": "CROSS_WALK", "polyline": points}
                if old
                else {"type": "CROSSWALK", "polygon": points}
            )
        else:
            feature = {"type": names[kind], "polyline": points.copy()}
        if kind == 2:
            feature |= {"exit_lanes": targets, "speed_limit_mph": np.float64(25)}
        features[str(feature_id)] = feature
    if old:
        light = {
            "state": {"object_state": np.array(LIGHT), "stop_point": np.outer(np.sign(LIGHT), STOP_POINT)}
        }
    else:
        states = [{0: None, 4: "LANE_STATE_STOP", 6: "LANE_STATE_GO"}[state] for state in LIGHT]
        light = {"state": {"object_state": states}, "lane": LIGHT_LANE, "stop_point": STOP_POINT}
    metadata = {"sdc_id": "9", "ts": TIME + 1, "tracks_to_predict": {"8": {}}, "types": {"VEHICLE"}}
    return {
        "id": name,
        "tracks": tracks,
        "map_features": features,
        "dynamic_map_states": {str(LIGHT_LANE): light},
        "metadata": metadata,
    }


def _point(values, axes="xyz"):
    return dict(zip(axes, map(float, values), strict=False))


def gpudrive(name="sample", dialect="current", degrees=None):
    axes = "xy" if dialect == "nocturne" else "xyz"
    heading = np.degrees(HEADING) if (dialect != "current" if degrees is None else degrees) else HEADING
    names = {2: "lane", 6: "road_line", 15: "road_edge", 17: "stop_sign", 18: "crosswalk"}
    objects = [
        {
            "position": [_point(place, axes) for place in POSITION[i]],
            "velocity": [_point(VELOCITY[i])] * STEPS,
            "heading": [heading[i]] * STEPS,
            "valid": VALID[i].tolist(),
            "type": {1: "vehicle", 2: "pedestrian"}[KINDS[i]],
            **dict(zip(("length", "width", "height")[: len(axes)], SIZES[i].tolist(), strict=False)),
            **({} if dialect == "nocturne" else {"id": IDS[i]}),
        }
        for i in range(len(IDS))
    ]
    roads = [
        {"type": names[kind], "geometry": [_point(place, axes) for place in points]}
        | ({} if dialect == "nocturne" else {"id": feature_id, "map_element_id": kind})
        for feature_id, kind, points, _ in FEATURES
    ]
    light = {axis: [value] * STEPS for axis, value in _point(STOP_POINT).items()}
    light |= {
        "state": [{0: "unknown", 4: "stop", 6: "go"}[s] for s in LIGHT],
        "time_index": list(range(STEPS)),
    }
    scene = {
        "name": f"{name}.json",
        "objects": objects,
        "roads": roads,
        "tl_states": {str(LIGHT_LANE): light},
    }
    if dialect != "nocturne":
        scene["scenario_id"] = name
    if dialect == "current":
        scene["metadata"] = {"sdc_track_index": EGO, "tracks_to_predict": [{"track_index": 1}]}
    return scene


def proto(name="sample"):
    scene = ScenarioProto(id=name, sdc=EGO, timestamps=TIME + 1, to_predict=[{"track_index": 1}])
    for i, track_id in enumerate(IDS):
        fixed = dict(zip(("length", "width", "height", "vx", "vy"), [*SIZES[i], *VELOCITY[i]], strict=True))
        states = zip(POSITION[i], VALID[i].tolist(), strict=True)
        states = [
            {**_point(place), **fixed, "heading": HEADING[i], "valid": valid} for place, valid in states
        ]
        scene.tracks.add(id=track_id, type=KINDS[i], states=states)
    for feature_id, kind, points, targets in FEATURES:
        points = [_point(place) for place in points]
        body = {
            2: {"lane": {"type": 2, "speed_limit_mph": 25, "points": points, "exit_lanes": targets}},
            6: {"line": {"type": 1, "points": points}},
            15: {"edge": {"type": 1, "points": points}},
            17: {"sign": {"position": points[0], "lanes": targets}},
            18: {"crosswalk": {"points": points}},
        }
        scene.features.add(id=feature_id, **body[kind])
    for state in LIGHT:
        seen = [{"lane": LIGHT_LANE, "state": state, "stop_point": _point(STOP_POINT)}]
        scene.signals.add(lane_states=seen if state else [])
    return scene.SerializeToString()


def _padded(values, length):
    values = np.asarray(values)
    values = values.astype(int) if values.dtype == bool else values
    return np.pad(values, [(0, length - len(values))] + [(0, 0)] * (values.ndim - 1), constant_values=-1)


def example(name="sample", map_size=100, extra=None):
    """A tf.Example with 5 object slots and 2 light slots. `extra` adds or replaces features."""
    values = {"state/id": np.array(IDS, float), "state/type": np.array(KINDS, float)}
    values |= {"state/is_sdc": [0, 0, 1], "state/tracks_to_predict": [0, 1, 0]}
    constants = dict(zip(("length", "width", "height"), SIZES.T, strict=True))
    constants |= {"bbox_yaw": HEADING, "velocity_x": VELOCITY[:, 0], "velocity_y": VELOCITY[:, 1]}
    states = {key: np.repeat(value[:, None], STEPS, axis=1) for key, value in constants.items()}
    states |= {"valid": VALID, **dict(zip("xyz", POSITION.transpose(2, 0, 1), strict=True))}
    light = {"state": LIGHT, "valid": np.sign(LIGHT), "id": LIGHT_LANE, **_point(STOP_POINT)}
    times = {"past": slice(10), "current": slice(10, 11), "future": slice(11, None)}
    values |= {
        f"state/{time}/{key}": v[:, steps] for time, steps in times.items() for key, v in states.items()
    }
    values = {key: _padded(value, 5) for key, value in values.items()}
    for time, steps in times.items():
        for key, value in light.items():
            values[f"traffic_light_state/{time}/{key}"] = _padded([np.broadcast_to(value, STEPS)[steps]], 2).T
    samples = [(place, feature_id, kind, 1) for feature_id, kind, points, _ in FEATURES for place in points]
    for key, column in zip(("xyz", "id", "type", "valid"), zip(*samples, strict=True), strict=True):
        values[f"roadgraph_samples/{key}"] = _padded(column, map_size)
    record = ExampleProto()
    record.features.entries.add(key="scenario/id", value={"text": {"value": [name.encode()]}})
    for key, value in (values | (extra or {})).items():
        kind = "floats" if value.dtype == float else "integers"
        record.features.entries.add(key=key, value={kind: {"value": value.ravel().tolist()}})
    return record.SerializeToString()


FILES = {
    "proto": lambda name="sample": tfrecord(proto(name)),
    "example": lambda name="sample": tfrecord(example(name)),
    "scenarionet": lambda name="sample": pickle.dumps(scenarionet(name)),
    "old scenarionet": lambda name="sample": pickle.dumps(scenarionet(name, old=True)),
    "gpudrive": lambda name="sample": json.dumps(gpudrive(name)).encode(),
    "early gpudrive": lambda name="sample": json.dumps(gpudrive(name, "early")).encode(),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def assert_identical(first, second):
    """Every field of two scenarios, or of two of their parts, is the same to the bit."""
    if dataclasses.is_dataclass(first):
        for field in dataclasses.fields(first):
            assert_identical(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, np.ndarray):
        assert (first.dtype, first.shape, first.tobytes()) == (second.dtype, second.shape, second.tobytes())
    else:
        assert first == second
