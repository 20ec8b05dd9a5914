"""NAVSIM's log pickles, whose frames are half a second apart. Scenes are interpolated to 10 Hz."""

import functools
import threading
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import DT, Array, LightState
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.locations import File
from olcl_gym.scenarios.readers.data_pickle import load_data, to_array, to_list
from olcl_gym.scenarios.readers.formats import HEAD_BYTES, Format, format_of, unknown_format
from olcl_gym.scenarios.readers.nuplan.excerpt import (
    MAX_FRAMES,
    NAVSIM_FUTURE,
    NAVSIM_HISTORY,
    TOKEN,
    Boxes,
    Excerpt,
    Offered,
    rotated,
    yaw_of,
)

MAX_LOG_BYTES, MAX_LOG_VALUES = 256 * 2**20, 16_000_000  # a log is hundreds of scenes
_STEPS_PER_FRAME = 5
_BEFORE, _AFTER = NAVSIM_HISTORY // _STEPS_PER_FRAME, NAVSIM_FUTURE // _STEPS_PER_FRAME  # frames
_FRAME_TIME = 500_000  # microseconds
_USED = ("token", "timestamp", "map_location", "roadblock_ids", "traffic_lights", "anns", "ego_dynamic_state")
_POSE = ("ego2global_translation", "ego2global_rotation")
_LOADING = threading.Lock()  # logs are indexed on many threads, and each takes many times its size to load


class _Seen(NamedTuple):
    """One frame's boxes."""

    tokens: list[str]
    categories: list[str]
    values: Array  # (n, 8) as in `Boxes`


def frame_tokens(file: File) -> bytes:
    """The tokens of all frames, eight bytes each."""
    return bytes.fromhex("".join(frame["token"] for frame in _frames(file)))


def offered_scenes(file: File) -> Offered:
    """The scenes that NAVSIM takes when it is given no tokens: those with a route, one after another."""
    frames = _frames(file)
    spaced = frames[_BEFORE : max(len(frames) - _AFTER, 0) : _BEFORE + 1 + _AFTER]
    return {frame["token"]: [] for frame in spaced if to_list(frame["roadblock_ids"])}


def read_excerpt(file: File, token: str) -> Excerpt:
    """The scene that a frame names."""
    log = _frames(file)
    at = next((index for index, frame in enumerate(log) if frame["token"] == token), None)
    if at is None:
        raise ScenarioError("the log has no frame with this token")
    if at < _BEFORE:
        raise ScenarioError("this frame is too near the log's start for 1.5 s of history")
    if at == len(log) - 1:
        raise ScenarioError("this frame is too near the log's end to have a future")
    frames, present = log[at - _BEFORE : at + _AFTER + 1], log[at]
    # Frames that lacked a camera were dropped from these logs, so each frame's step comes from its time.
    times = np.array([frame["timestamp"] - present["timestamp"] for frame in frames], float)
    steps = NAVSIM_HISTORY + _STEPS_PER_FRAME * np.round(times / _FRAME_TIME).astype(np.int64)
    if not (np.diff(steps) > 0).all():
        raise ScenarioError("the frames are not half a second apart and in order, as NAVSIM's are")
    count = min(int(steps[-1]), NAVSIM_HISTORY + NAVSIM_FUTURE) + 1
    ego = np.array([_ego_state(frame) for frame in frames])
    return Excerpt(
        "us-nv-las-vegas-strip" if present["map_location"] == "las_vegas" else present["map_location"],
        NAVSIM_HISTORY,
        _ego_path(ego, steps, count),
        _boxes([_seen(frame, pose) for frame, pose in zip(frames, ego, strict=True)], steps, count),
        _lights(frames, steps, count),
        [int(name) for name in to_list(present["roadblock_ids"])],
        [],
    )


def _frames(file: File) -> list[dict]:
    with _LOADING:
        return _loaded(file, file.stamp())


@functools.lru_cache(maxsize=2)
def _loaded(file: File, _stamp: str) -> list[dict]:
    """A log is kept, since the next scene is usually in it too."""
    head, size = file.read(0, HEAD_BYTES), file.size()
    if format_of(head) not in (Format.NAVSIM, Format.PICKLE):
        raise unknown_format(head, "a NAVSIM log")
    limits.at_most(size, MAX_LOG_BYTES, "bytes in one log")
    frames = load_data(file.read(0, size), MAX_LOG_VALUES)
    if type(frames) is not list or not all(type(frame) is dict and "token" in frame for frame in frames):
        raise ScenarioError("this pickle is no NAVSIM log: it is not a list of frames with tokens")
    limits.at_most(len(frames), MAX_FRAMES, "frames")
    if not all(TOKEN.fullmatch(frame["token"]) for frame in frames):
        raise ScenarioError("a frame's token is not the 16 hexadecimal digits that NAVSIM's are")
    if frames and frames[0].get("anns") is None:
        raise ScenarioError(
            "the log has no boxes, as NAVSIM's private test split has none; use another split"
        )
    return [{key: frame[key] for key in _USED + _POSE} for frame in frames]


def _ego_state(frame: dict) -> Array:
    translation, rotation = (to_array(frame[key]).astype(float) for key in _POSE)
    state = np.concatenate(
        [translation[:2], yaw_of(rotation[None]), to_array(frame["ego_dynamic_state"])[:3]]
    )
    if state.shape != (6,) or not np.isfinite(state).all():
        raise ScenarioError("the ego's pose or velocity is incomplete, NaN or infinite")
    return state


def _ego_path(states: Array, steps: Array, count: int) -> Array:
    """A smooth path through the frames' states. The history is made without the frames that follow it."""
    from scipy.interpolate import CubicHermiteSpline, PchipInterpolator

    states = np.column_stack([states[:, :2], np.unwrap(states[:, 2]), states[:, 3:]])
    position = CubicHermiteSpline(steps, states[:, :2], DT * rotated(states[:, 3:5], states[:, 2]))
    past, whole = (PchipInterpolator(steps[:end], states[:end, 2:]) for end in (_BEFORE + 1, None))
    wanted = np.arange(count)
    rest = np.vstack([past(wanted[: NAVSIM_HISTORY + 1]), whole(wanted[NAVSIM_HISTORY + 1 :])])
    return np.column_stack([position(wanted), rest])


def _seen(frame: dict, ego: Array) -> _Seen:
    """Boxes were stored with the ego's whole rotation. NAVSIM undoes only its yaw, and so does this."""
    labels = frame["anns"]
    tokens, categories = to_list(labels["track_tokens"]), to_list(labels["gt_names"])
    limits.at_most(len(tokens), limits.MAX_OBJECTS, "objects")
    boxes = to_array(labels["gt_boxes"]).reshape(len(tokens), 7).astype(float)
    velocities = to_array(labels["gt_velocity_3d"]).reshape(len(tokens), 3)[:, :2]
    if len(categories) != len(tokens):
        raise ScenarioError(f"a frame has {len(tokens):,} boxes but {len(categories):,} names")
    pose = [ego[:2] + rotated(boxes[:, :2], ego[2]), boxes[:, 6] + ego[2]]
    return _Seen(tokens, categories, np.column_stack([*pose, rotated(velocities, ego[2]), boxes[:, 3:6]]))


def _boxes(frames: list[_Seen], frame_steps: Array, count: int) -> Boxes:
    """Objects move straight from one sighting to the next, as they do in NAVSIM's scorer."""
    categories = {
        token: name for seen in frames[::-1] for token, name in zip(seen.tokens, seen.categories, strict=True)
    }
    limits.check_log_size(len(categories) + 1, count)
    track_of = {token: track for track, token in enumerate(categories)}
    tracks = np.array([track_of[token] for seen in frames for token in seen.tokens], np.int64)
    steps = np.repeat(frame_steps, [len(seen.tokens) for seen in frames])
    order = np.lexsort([steps, tracks])
    tracks, steps, values = tracks[order], steps[order], np.vstack([seen.values for seen in frames])[order]

    # From the present on, an object keeps the size with which it is first seen.
    is_ahead = steps >= NAVSIM_HISTORY
    _, first, track = np.unique(tracks[is_ahead], return_index=True, return_inverse=True)
    values[is_ahead, 5:] = values[is_ahead, 5:][first[track]]

    following = np.minimum(np.arange(len(steps)) + 1, len(steps) - 1)
    # An object that is unseen at present stays so until it is seen again, or it would give the future away.
    is_joined = (tracks[following] == tracks) & (is_ahead | (steps[following] <= NAVSIM_HISTORY))
    spans = np.maximum(np.where(is_joined, steps[following] - steps, 1), 1)
    changes = np.where(is_joined[:, None], values[following] - values, 0)
    changes[:, 2] = (changes[:, 2] + np.pi) % (2 * np.pi) - np.pi
    lengths = np.clip(np.minimum(steps + spans, count) - np.maximum(steps, 0), 0, None)
    row = np.repeat(np.arange(len(steps)), lengths)
    at = np.maximum(steps, 0)[row] + np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
    values = values[row] + ((at - steps[row]) / spans[row])[:, None] * changes[row]
    return Boxes(list(categories), list(categories.values()), tracks[row], at, values)


def _lights(frames: list[dict], frame_steps: Array, count: int) -> Array:
    """A light keeps its state until the next frame. The logs say only whether it is red."""
    shown = []
    for frame in frames:
        lights = to_list(frame["traffic_lights"])
        limits.check_lights_size(len(lights), count)
        states = [(int(lane), LightState.STOP if is_red else LightState.GO) for lane, is_red in lights]
        shown.append(np.array(states, np.int64).reshape(-1, 2))
    latest = np.searchsorted(frame_steps, np.arange(count), "right") - 1
    steps = np.repeat(np.arange(count), [len(shown[frame]) for frame in latest])
    return np.column_stack([steps, np.vstack([shown[frame] for frame in latest])])
