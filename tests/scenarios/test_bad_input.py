import dataclasses
import gzip
import json
import os
import pickle
import re
import struct

import numpy as np
import pytest

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import (
    Feature,
    FeatureKind,
    Light,
    Track,
    check_scenario,
    make_scenario,
    open_scenarios,
)
from tests.scenarios import fuzz, samples
from tests.scenarios.protos import checksum, tfrecord
from tests.scenarios.samples import FILES, write

RECONSTRUCT, *_ = np.empty(0).__reduce__()


class Call:
    """Pickles as a call, whose result is then given a state."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def edited(*path, to):
    scene = part = samples.scenarionet()
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = to
    return pickle.dumps(scene)


def ego_position(value):
    return edited("tracks", "9", "state", "position", to=value)


def forged_array(*state):
    return Call(RECONSTRUCT, (np.ndarray, (0,), b"b"), (1, *state))


def doubled(kind, times):
    value = kind([1.0])
    for _ in range(times):
        value = kind([value, value])
    return value


def without_future():
    scene = samples.scenarionet()
    for track in scene["tracks"].values():
        track["state"] = {name: values[:11] for name, values in track["state"].items()}
    return pickle.dumps(scene | {"dynamic_map_states": {}})


def many(group, key, count):
    return edited(group, to=dict.fromkeys(map(str, range(count)), samples.scenarionet()[group][key]))


HUGE = struct.pack("<Q", 2**60)
BAD_FILES = {
    "the file is empty": lambda: b"",
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "compressed with gzip": lambda: gzip.compress(FILES["proto"]()),
    "HTML or XML": lambda: b'<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "&c;&c;">]><a>&b;</a>',
    "UTF-16": lambda: json.dumps(samples.gpudrive()).encode("utf-16"),
    "not that of a TFRecord": lambda: b"\x01" + FILES["proto"]()[1:],
    "file is cut short": lambda: FILES["proto"]()[:5000],
    "checksum is wrong": lambda: FILES["proto"]().replace(b"sample", b"simple"),
    "bytes in one record is over the limit": lambda: HUGE + checksum(HUGE),
    "no valid protocol buffer": lambda: tfrecord(b"\x12\xff\xff\xff\xff\x0f"),
    "neither a WOMD Scenario proto nor": lambda: tfrecord(b"\x0a\x00"),
    "JSON is cut short": lambda: FILES["gpudrive"]()[:5000],
    "no GPUDrive or Nocturne scene": lambda: b'{"results": []}',
    "pickle is cut short": lambda: FILES["scenarionet"]()[:5000],
    "no ScenarioNet scene": lambda: pickle.dumps([1, 2]),
    "field 'state' is missing": lambda: edited("tracks", "7", to={"type": "VEHICLE"}),
    "no track has the sdc_id '1'": lambda: edited("metadata", "sdc_id", to="1"),
    "the scene has no tracks": lambda: edited("tracks", to={}),
    "no future": without_future,
    "ego is missing at step 11": lambda: edited("tracks", "9", "state", "valid", 11, to=False),
    "ego's position at step 10 is NaN": lambda: edited("tracks", "9", "state", "position", 10, to=np.nan),
    "'7' has, at step 3, a position that is NaN": lambda: edited(
        "tracks", "7", "state", "position", 3, to=np.nan
    ),
    "at step 3, a heading": lambda: edited("tracks", "7", "state", "heading", 3, to=np.inf),
    "road_map.points holds a value": lambda: edited("map_features", "104", "polyline", 2, to=1e300),
    "m of map features is over": lambda: edited(
        "map_features", "104", "polyline", to=samples.FAR + [(0, 0, 0), (40_000, 0, 0)] * 1000
    ),
    "the ego drives": lambda: edited("tracks", "9", "state", "position", 90, 0, to=samples.FAR[0] + 40_000),
    "step of 0.5 s": lambda: edited("metadata", "ts", to=np.arange(91) / 2),
    "control characters": lambda: edited("id", to="a\x1b[2J"),
    "5,000 objects is over the limit": lambda: many("tracks", "7", 5000),
    "map points is over the limit": lambda: many("map_features", "101", 100_000),
    "claims shape (91, 1099511627776)": lambda: ego_position(
        forged_array((91, 2**40), np.dtype("f8"), False, b"")
    ),
    "other than numbers": lambda: ego_position(forged_array((91,), np.dtype(object), False, b"A" * 728)),
    "wrong type": lambda: ego_position(Call(np.ndarray, ((2**40,), np.dtype(object), b"A" * 8))),
    "expected an array of numbers": lambda: ego_position(doubled(list, 60)),
    "must be text or a whole number": lambda: edited("id", to=doubled(list, 60)),
    "holds a tuple of over": lambda: edited("tracks", "7", "type", to=doubled(tuple, 60)),
    "tuple of over 2,048": lambda: b"\x80\x04})" + b"\x85" * 1_000_000 + b"Ns.",
    "claims more data": lambda: b"\x80\x04\x8e" + HUGE + b".",
    "pickle is damaged": lambda: b"\x80\x04Nr\xff\xff\xff\x7f.",  # a memo index of two billion
    "more than plain data": lambda: edited("metadata", "twice", to=["long" * 1000] * 2),
    "over 4,000,000 values": lambda: b"\x80\x04" + b"\x8f" * 5_000_000 + b".",
    "values is over the limit": lambda: b'{"objects": [' + b"[]," * 3_000_000 + b"[]]}",
    "tries to change a class": lambda: b"\x80\x02cnumpy\ndtype\n}b.",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause_and_the_rest_go_on(tmp_path, cause):
    bad = write(tmp_path / "bad é.tfrecord", BAD_FILES[cause]())
    write(tmp_path / "good.pkl", FILES["scenarionet"]())
    scenes = open_scenarios(tmp_path)
    with pytest.raises(ScenarioError, match=f"^{re.escape(str(bad))}.*{re.escape(cause)}"):
        scenes[0]
    assert len(scenes) == 2 and scenes[scenes.find("sample")].id == "sample"


def test_a_pickle_cannot_run_code(tmp_path):
    target = tmp_path / "made by the pickle"
    payload = edited("metadata", "x", to=Call(os.mkdir, (str(target),)))
    with pytest.raises(ScenarioError, match="mkdir', which is code"):
        open_scenarios(write(tmp_path / "a.pkl", payload))[0]
    assert not target.exists()


def test_an_oversized_file_is_refused_unread(tmp_path):
    path = write(tmp_path / "big.json", b"{")
    os.truncate(path, 2**36)
    with pytest.raises(ScenarioError, match="over the limit"):
        open_scenarios(path)[0]


def test_a_damaged_shard_keeps_its_good_records(tmp_path):
    records = [tfrecord(samples.proto(f"scene{index}")) for index in range(4)]
    records[1] = records[1].replace(b"scene1", b"sceneX")
    for tail, cause in ((records[3][:900], "cut short"), (records[3][:5], "header is cut")):
        scenes = open_scenarios(write(tmp_path / "s.tfrecord", b"".join(records[:3]) + tail))
        assert (len(scenes), scenes[0].id, scenes[2].id) == (4, "scene0", "scene2")
        for index, message in ((1, "record 1: .*checksum"), (3, f"record 3: .*{cause}")):
            with pytest.raises(ScenarioError, match=message):
                scenes[index]


def test_harmless_oddities_load(tmp_path):
    hidden = open_scenarios(write(tmp_path / "a", edited("tracks", "7", "state", "position", 45, to=np.nan)))[
        0
    ]
    assert not hidden.tracks.position[1, 45].any()
    no_map = open_scenarios(write(tmp_path / "b", edited("map_features", to={})))[0]
    assert no_map.route.source == "log" and len(no_map.road_map.kinds) == 0
    no_points = open_scenarios(
        write(tmp_path / "c", edited("map_features", "102", "polyline", to=np.empty(0)))
    )[0]
    assert 102 not in no_points.road_map.ids and len(no_points.road_map.successors) == 0


def poked(index, value):
    def change(array):
        array = array.copy()
        array[index] = value
        return array

    return change


@pytest.mark.parametrize(
    "part, field, change, message",
    [
        ("tracks", "position", lambda a: a.astype(float), "tracks.position must be a float32"),
        ("tracks", "heading", lambda a: a[:, :-1], "tracks.heading must be"),
        ("tracks", "velocity", lambda a: a.tolist(), "not list"),
        ("tracks", "velocity", poked((1, 4, 0), np.inf), "a velocity"),
        ("tracks", "heading", poked((1, 4), 4.0), "a heading"),
        ("tracks", "size", poked((1, 4, 2), -1.0), "a size"),
        ("tracks", "size", poked(0, 0.0), "ego's length"),
        ("tracks", "valid", poked((1, 4), False), "not valid"),
        ("tracks", "kinds", poked(1, 9), "no ObjectKind"),
        ("tracks", "ids", lambda ids: ids[:1], "1 ids for 2 tracks"),
        ("road_map", "starts", poked(1, 99), "starts must rise"),
        ("road_map", "kinds", poked(0, 4), "no FeatureKind"),
        ("road_map", "kinds", poked(1, 15), "wrong kind of feature"),
        ("road_map", "successors", poked((0, 1), -1), "no feature's"),
        ("road_map", "successors", poked((0, 0), 2), "no feature's"),
        ("road_map", "speed_limits", poked(0, 0.0), "speed limit"),
        ("lights", "states", poked(3, 9), "no LightState"),
        ("lights", "states", lambda a: a[:50], "lights.states must be"),
        ("lights", "stop_points", poked(0, np.nan), "stop_points"),
        ("route", "points", lambda a: a[:1], "two different points"),
        ("route", "points", lambda a: a * 0, "two different points"),
        ("route", "points", poked(slice(0, None, 2), 9000), "m of route is over the limit"),
        ("route", "points", poked(7, np.nan), "route.points"),
    ],
)
def test_scenario_objects_are_checked_too(part, field, change, message):
    lanes = [Feature(FeatureKind.LANE_STREET, [(x, 0), (x + 50, 0)], leads_to=[1]) for x in (0, 50)]
    scene = make_scenario(
        "mine", Track.straight(0, 0, 5), [Track.straight(9, 0, 5)], lanes, [Light(1, (50, 0), 6)]
    )
    check_scenario(scene)
    changed = dataclasses.replace(
        getattr(scene, part), **{field: change(getattr(getattr(scene, part), field))}
    )
    with pytest.raises(ScenarioError, match=f"scenario 'mine': .*{message}"):
        open_scenarios(dataclasses.replace(scene, **{part: changed}))[0]


def test_mutated_files_load_or_are_refused_by_name(tmp_path):
    outcomes = fuzz.run(tmp_path, range(1500))
    assert outcomes["read"] > 100 and outcomes["refused"] > 100
