"""nuPlan's log databases. Scenes are cut from them as the devkit cuts its scenarios, or as NAVSIM does."""

import bisect
import collections
import contextlib
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import Array, LightState
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.index_cache import remembered
from olcl_gym.scenarios.locations import File
from olcl_gym.scenarios.readers import sqlite
from olcl_gym.scenarios.readers.formats import Names
from olcl_gym.scenarios.readers.nuplan.excerpt import (
    MAX_FRAMES,
    NAVSIM_FUTURE,
    NAVSIM_HISTORY,
    Boxes,
    Excerpt,
    Offered,
    yaw_of,
)
from olcl_gym.scenarios.readers.sqlite import Database

_SECOND = 1_000_000  # a log's times are microseconds
_STRIDE = 2  # frames in a step
_HISTORY = 20  # steps
_TAGGED_WINDOW, _UNTAGGED_WINDOW = (-3, 12), (0, 20)  # s around the frame that names a scenario
_APART = 15 * _SECOND  # between the offered scenes of one type, as in nuPlan's benchmarks
_EDGE_SCENES = 2  # rows of `scene` at each end of a log in which the devkit starts no scenario
_LONGEST_STEP = _SECOND // 2
_MAX_TAGS = 2_000_000  # in one log
_LIGHT_STATES = Names({"green": LightState.GO, "yellow": LightState.CAUTION, "red": LightState.STOP})
_FRAME = "lidar_pc_token"
_BOX_VALUES = ("x", "y", "yaw", "vx", "vy", "length", "width", "height")
_BOX = np.dtype([(_FRAME, "S8"), ("track_token", "S8"), *((name, float) for name in _BOX_VALUES)])
_LIGHT = np.dtype([(_FRAME, "S8"), ("lane_connector_id", np.int64), ("status", "U10")])
_ROW_RANGE = np.dtype([(_FRAME, "S8"), ("first", "<i8"), ("last", "<i8")])
_INDEX_VERSION = 1
_BAD_TOKEN = "a frame's token is not the eight bytes that nuPlan's are"


class _Frame(NamedTuple):
    timestamp: int
    token: bytes
    ego_pose_token: bytes
    scene_token: bytes


def is_log(file: File) -> bool:
    """Whether an SQLite file has nuPlan's table of frames."""
    with _opened(file) as database:
        return "lidar_pc" in database.tables


def frame_tokens(file: File) -> bytes:
    """The tokens of all frames, eight bytes each."""
    with _opened(file) as database:
        tokens = database.joined_blobs("lidar_pc", "token", 8, MAX_FRAMES)
    if tokens is None:
        raise ScenarioError(_BAD_TOKEN)
    return tokens


def offered_scenes(file: File, navsim: bool) -> Offered:
    """Tagged frames 15 s apart for each scenario type, or frames whose NAVSIM scenes follow one another.

    Most frames are tagged, twenty times a second, so all of them would be the same scenes many times over.
    """
    with _opened(file) as database:
        frames = _frames(database)
        scenes = sorted(database.rows("scene", ["name", "token", "roadblock_ids"], MAX_FRAMES))
        types = collections.defaultdict(set)
        for token, kind in database.rows("scenario_tag", [_FRAME, "type"], _MAX_TAGS):
            types[token].add(kind)
    if navsim:
        before, after = NAVSIM_HISTORY * _STRIDE, NAVSIM_FUTURE * _STRIDE
        routed = {token for _, token, route in scenes if route}
        spaced = frames[before : max(len(frames) - after, 0) : before + after + 10]
        chosen = [frame.token for frame in spaced if frame.scene_token in routed]
    else:
        inner = {token for _, token, _ in scenes[_EDGE_SCENES:-_EDGE_SCENES]}
        chosen, latest = [], dict[str, int]()
        for time, token, _, scene in frames:
            due = [
                kind for kind in types.get(token, ()) if kind not in latest or time - latest[kind] >= _APART
            ]
            if due and scene in inner:
                chosen.append(token)
                latest |= dict.fromkeys(types[token], time)
    return {token.hex(): sorted(types[token]) for token in chosen}


def scenario_types(file: File, token: str) -> list[str]:
    """The types with which a frame is tagged."""
    with _opened(file) as database:
        return _types(database, bytes.fromhex(token))


def read_excerpt(file: File, token: str, navsim: bool) -> Excerpt:
    """The scene that a frame names."""
    with _opened(file) as database:
        anchor, around = _frames_around(database, bytes.fromhex(token))
        types = _types(database, anchor.token)
        frames = _window(around, anchor, bool(types), navsim)
        tokens, start_step = [frame.token for frame in frames], NAVSIM_HISTORY if navsim else _HISTORY
        logs = database.rows("log", ["map_version"], 1)
        routes = database.rows_with("scene", ["roadblock_ids"], 1, "token", [anchor.scene_token])
        if not logs:
            raise ScenarioError("the table log is empty, so the map's name is unknown")
        return Excerpt(
            logs[0][0],
            start_step,
            _ego(database, frames),
            _boxes(database, tokens, start_step),
            _lights(database, tokens),
            [int(name) for (route,) in routes for name in str(route or "").replace(",", " ").split()],
            types,
        )


def _opened(file: File) -> contextlib.AbstractContextManager[Database]:
    return sqlite.opened(file, "nuPlan log")


def _frames(database: Database, where: str = "1", *values: object) -> list[_Frame]:
    frames = list(
        map(_Frame._make, sorted(database.rows("lidar_pc", _Frame._fields, MAX_FRAMES, where, values)))
    )
    if not all(type(frame.token) is bytes and len(frame.token) == 8 for frame in frames):
        raise ScenarioError(_BAD_TOKEN)
    return frames


def _frames_around(database: Database, token: bytes) -> tuple[_Frame, list[_Frame]]:
    """A frame, and all that any window around it can hold."""
    found = _frames(database, "token = ?", token)
    if not found:
        raise ScenarioError("the log has no frame with this token")
    time = found[0].timestamp
    return found[0], _frames(database, "timestamp BETWEEN ? AND ?", time - 8 * _SECOND, time + 20 * _SECOND)


def _types(database: Database, token: bytes) -> list[str]:
    rows = database.rows_with("scenario_tag", ["type"], _MAX_TAGS, _FRAME, [token])
    return sorted({kind for (kind,) in rows})


def _window(frames: list[_Frame], anchor: _Frame, is_tagged: bool, navsim: bool) -> list[_Frame]:
    """One frame for each step. As in the devkit, frames are counted and not interpolated."""
    if navsim:
        start, history = frames.index(anchor), NAVSIM_HISTORY
        end = start + NAVSIM_FUTURE * _STRIDE + 1
    else:
        times = [frame.timestamp - anchor.timestamp for frame in frames]
        first, last = _TAGGED_WINDOW if is_tagged else _UNTAGGED_WINDOW
        start, history = bisect.bisect_left(times, first * _SECOND), _HISTORY
        end = bisect.bisect_right(times, last * _SECOND)
    if start < history * _STRIDE:
        raise ScenarioError(f"this frame is too near the log's start for {history / 10:g} s of history")
    chosen = frames[start - history * _STRIDE : end : _STRIDE]
    limits.at_most(len(chosen), 300, "steps in one window")
    if len(chosen) < history + 2:
        raise ScenarioError("this frame is too near the log's end to have a future")
    if (gap := np.diff([frame.timestamp for frame in chosen]).max()) > _LONGEST_STEP:
        raise ScenarioError(f"the log has a gap of {gap / _SECOND:.1f} s within this scene")
    return chosen


def _ego(database: Database, frames: list[_Frame]) -> Array:
    tokens = [frame.ego_pose_token for frame in frames]
    columns = ["token", "x", "y", "vx", "vy", "acceleration_x", "qw", "qx", "qy", "qz"]
    poses = {row[0]: row[1:] for row in database.rows_with("ego_pose", columns, len(tokens), "token", tokens)}
    if not poses.keys() >= set(tokens):
        raise ScenarioError("a frame's ego pose is missing from the table ego_pose")
    values = np.array([poses[token] for token in tokens], float)
    return np.column_stack([values[:, :2], yaw_of(values[:, 5:]), values[:, 2:5]])


def _records_at(
    database: Database, table: str, record: np.dtype, limit: int, frames: list[bytes]
) -> tuple[Array, Array]:
    """The rows that belong to some frames, and the step of each.

    A table can hold a million rows and have no index, so where each frame's rows lie is found once, and kept.
    """
    where, keys = sqlite.one_of(_FRAME, len(frames)), np.frombuffer(b"".join(frames), np.uint64)
    if not database.has_index(table, _FRAME):
        saved = remembered(
            "nuplan-rows",
            database.file,
            (_INDEX_VERSION, table),
            lambda: np.array(database.row_ranges(table, _FRAME, MAX_FRAMES), _ROW_RANGE).tobytes(),
        )
        ranges = np.frombuffer(saved, _ROW_RANGE)
        ranges = ranges[np.isin(ranges[_FRAME].view(np.uint64), keys)]
        first, last = (ranges["first"].min(), ranges["last"].max()) if len(ranges) else (1, 0)
        where += f" AND rowid BETWEEN {first} AND {last}"
    records = database.records(table, record, limit, where, frames)
    return records, keys.argsort()[np.searchsorted(np.sort(keys), records[_FRAME].view(np.uint64))]


def _boxes(database: Database, frames: list[bytes], start_step: int) -> Boxes:
    boxes, steps = _records_at(database, "lidar_box", _BOX, limits.MAX_OBJECTS * len(frames), frames)
    # Tracks come in the order of their boxes at the start, in which the devkit's traffic moves them.
    order = np.argsort(np.where(steps == start_step, -1, steps), kind="stable")
    boxes, steps = boxes[order], steps[order]
    numbers, firsts, tracks = np.unique(
        boxes["track_token"].view(np.uint64), return_index=True, return_inverse=True
    )
    limits.check_log_size(len(numbers) + 1, len(frames))
    tokens = [number.tobytes() for number in numbers[firsts.argsort()]]
    category_of = dict(database.rows_with("track", ["token", "category_token"], len(tokens), "token", tokens))
    names = dict(database.rows("category", ["token", "name"], limits.MAX_OBJECTS))
    if not all(category_of.get(token) in names for token in tokens):
        raise ScenarioError("a box's track or category is missing from the tables track and category")
    return Boxes(
        [token.hex() for token in tokens],
        [names[category_of[token]] for token in tokens],
        firsts.argsort().argsort()[tracks],
        steps,
        np.column_stack([boxes[name] for name in _BOX_VALUES]),
    )


def _lights(database: Database, frames: list[bytes]) -> Array:
    lights, steps = _records_at(database, "traffic_light_status", _LIGHT, limits.MAX_STATES, frames)
    names, which = np.unique(lights["status"], return_inverse=True)
    states = np.array([_LIGHT_STATES.get(name, LightState.UNKNOWN) for name in names.tolist()], np.int64)
    return np.column_stack([steps, lights["lane_connector_id"], states[which]])
