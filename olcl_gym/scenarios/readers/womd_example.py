"""The Waymo Open Motion Dataset's tf.Example records. All sizes are taken from the record."""

import warnings

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.assemble import assemble, stack_map
from olcl_gym.scenarios.readers.sightings import lights_from_sightings
from olcl_gym.scenarios.readers.wire import Spans
from olcl_gym.scenarios.scenario import Lights, RoadMap, Scenario, Tracks

_BYTES, _FLOATS, _INTEGERS = 1, 2, 3  # the fields of a Feature
_MAX_KEYS = 10_000
_TIMES = ("past", "current", "future")
_FULL_MAPS, _FULL_TRACKS = (20_000, 30_000), 128  # the sizes of the buffers in WOMD's releases


class TruncatedSceneWarning(UserWarning):
    """A tf.Example record is full, so its map or its objects were probably cut when it was written."""


class _Example:
    """The features of a record, by name."""

    def __init__(self, record: Spans) -> None:
        entries = record.field(1).field(1)
        limits.at_most(len(entries), _MAX_KEYS, "features")
        keys, self._values = entries.field(1), entries.field(2)
        names = dict(
            zip(keys.owners.tolist(), (keys[i : i + 1].joined() for i in range(len(keys))), strict=True)
        )
        self._places = {names.get(owner): place for place, owner in enumerate(self._values.owners.tolist())}
        if "scenario/id" not in self:
            raise ScenarioError("the record is neither a WOMD Scenario proto nor a WOMD tf.Example")

    def __contains__(self, name: str) -> bool:
        return name.encode() in self._places

    def _list(self, name: str, kind: int) -> Spans:
        if name not in self:
            raise KeyError(name)
        place = self._places[name.encode()]
        return self._values[place : place + 1].field(kind).field(1)

    def id(self) -> str:
        return self._list("scenario/id", _BYTES).joined().decode()

    def numbers(self, name: str) -> Array:
        """A feature's floats or integers. Converters differ in which they use for ids and types."""
        floats = self._list(name, _FLOATS)
        return (
            np.frombuffer(floats.joined(), "<f4")
            if len(floats)
            else self._list(name, _INTEGERS).integers()[0]
        )

    def over_time(self, group: str, name: str) -> list[Array]:
        """A feature's past, present and future. WOMD's testing split has no future."""
        return [self.numbers(f"{group}/{time}/{name}") for time in _TIMES if f"{group}/{time}/valid" in self]


def example_id(record: Spans) -> str:
    """The scenario id in a record."""
    return _Example(record).id()


def read_example(record: Spans) -> Scenario:
    """The scene in a tf.Example."""
    example = _Example(record)
    tracks, ego = _tracks(example)
    samples = [example.numbers(f"roadgraph_samples/{name}") for name in ("xyz", "id", "type", "valid")]
    lights = _lights(example, tracks.valid.shape[1])
    is_full = (
        np.count_nonzero(samples[-1] > 0) == len(samples[-1]) in _FULL_MAPS or len(tracks.ids) == _FULL_TRACKS
    )
    if is_full:
        warnings.warn(
            "Some tf.Example records have a full map or object buffer, so parts of those scenes are probably "
            "missing. They are tagged truncated. WOMD's Scenario protos hold the whole scenes.",
            TruncatedSceneWarning,
            stacklevel=1,
        )
    tags = ["truncated"] if is_full else []
    return assemble(
        example.id(), tracks, sampled_map(*samples), lights, ego=ego, paths=_paths(example), tags=tags
    )


def sampled_map(xyz: Array, ids: Array, types: Array, valid: Array) -> RoadMap:
    """A map for `assemble` from WOMD's road graph samples. A feature is a run of points with one id."""
    valid = np.ravel(valid) > 0
    points = np.reshape(xyz, (len(valid), 3)).compress(valid, axis=0)
    ids, types = np.ravel(ids)[valid], np.ravel(types)[valid]
    starts = np.flatnonzero(np.append(True, (ids[1:] != ids[:-1]) | (types[1:] != types[:-1]))[: len(ids)])
    return stack_map(points, np.diff(starts, append=len(ids)), types[starts], ids[starts])


def _tracks(example: _Example) -> tuple[Tracks, int]:
    ids, is_ego = example.numbers("state/id"), example.numbers("state/is_sdc") > 0
    if not is_ego.any():
        raise ScenarioError("there is no ego: no object has is_sdc set")

    def column(name: str) -> Array:
        values = np.hstack([part.reshape(len(ids), -1) for part in example.over_time("state", name)])
        limits.check_log_size(*values.shape)
        return values

    valid = column("valid") > 0
    used = valid.any(axis=1) | is_ego  # the other slots are padding

    def columns(*names: str) -> Array:
        return np.stack([column(name)[used] for name in names], axis=-1)

    tracks = Tracks(
        tuple(map(str, ids[used].astype(np.int64).tolist())),
        example.numbers("state/type")[used],
        position=columns("x", "y", "z"),
        heading=column("bbox_yaw")[used],
        velocity=columns("velocity_x", "velocity_y"),
        size=columns("length", "width", "height"),
        valid=valid[used],
        scored=example.numbers("state/tracks_to_predict")[used] > 0,
    )
    return tracks, int(is_ego[used].argmax())


def _lights(example: _Example, steps: int) -> Lights:
    valid, lanes, states, x, y, z = (
        np.concatenate(example.over_time("traffic_light_state", name) or [np.empty(0)])
        for name in ("valid", "id", "state", "x", "y", "z")
    )
    slots = len(example.numbers("traffic_light_state/current/valid")) if len(valid) else 1
    seen = np.flatnonzero(valid > 0)
    points = np.column_stack([x[seen], y[seen], z[seen]])
    return lights_from_sightings(steps, seen // slots, lanes[seen], states[seen], points)


def _paths(example: _Example) -> list[Array]:
    """The ego's possible paths that are marked as on its route. WOMD has them from release 1.3.1 on."""
    if "path_samples/on_route" not in example:
        return []
    on_route = example.numbers("path_samples/on_route") > 0
    if not on_route.any():
        return []
    limits.at_most(len(on_route), limits.MAX_PATHS, "paths")
    valid = example.numbers("path_samples/valid").reshape(len(on_route), -1) > 0
    points = example.numbers("path_samples/xyz").reshape(*valid.shape, 3)
    return [points[path, valid[path]] for path in np.flatnonzero(on_route)]
