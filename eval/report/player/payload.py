"""A drive as the three parts that data.js reads: its map, its traffic, and the rest.

The parts hold what pictures work out in Python, so the player only draws. Drives in one scene mostly have
the same map and traffic, and then share those parts.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from olcl_gym.conventions import EDGES, OPEN_LOOP, Array
from olcl_gym.eval.results.traces import pack
from olcl_gym.metrics.signals import scored_paths
from olcl_gym.render import raster
from olcl_gym.render.annotations import Moment, moment_of
from olcl_gym.render.backdrop import light_directions
from olcl_gym.render.markings import PAINT_WIDTH, map_shapes, pieces_of, underlay
from olcl_gym.render.picture import looks_of, usual_span
from olcl_gym.render.shapes import points_of
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.scene import Scene

_FARTHEST = 1e6  # m: a plan may hold any number


def compressed(head: dict[str, Any], arrays: dict[str, Array]) -> bytes:
    """JSON values and named arrays, for `unpack` in data.js."""
    return zlib.compress(pack(head, arrays), 3)


def map_part(scene: Scene) -> bytes:
    """The shapes under and over the road's surface, the edges that bound it, and the lights' places."""
    pieces = pieces_of(scene)
    starts, ends = pieces.of(EDGES)
    arrays = {
        "under": _shapes(underlay(pieces)),
        "over": _shapes(map_shapes(scene, pieces, PAINT_WIDTH)),
        "edges": _series(starts.real, starts.imag, ends.real, ends.imag),
        "lights": _series(*scene.light_points.T[:2], np.angle(light_directions(scene, pieces), deg=True)),
    }
    return compressed({}, arrays)


def traffic_part(drive: Drive) -> bytes:
    """The other road users' states, track after track."""
    states, steps = _by_track(drive)
    return compressed({}, {"states": _series(*_box(states), states["track"], states["kind"], steps)})


def drive_part(drive: Drive, marked: Mapping[int, str], note: str) -> bytes:
    """The ego, its log and plans, and what the metrics say at each step. `marked` labels some tracks."""
    scene, ids = drive.scene, drive.scenario.tracks.ids
    moments = [moment_of(drive, step) for step in range(drive.last_step + 1)]
    incidents = list(dict.fromkeys(each for moment in moments for each in moment.incidents))
    plans = {moment.plan_index: moment for moment in moments if len(moment.plan)}
    numbers, plan_numbers = ({key: i for i, key in enumerate(keys)} for keys in (incidents, plans))
    paths = [path for each in plans.values() for path in (points_of(each.plan), *each.alternatives)]
    points, log = np.concatenate([np.empty(0, complex), *paths]), scene.log[: scene.log_end + 1]
    looks, on_level = looks_of(drive, *_by_track(drive))
    head = {
        "isOpenLoop": drive.mode == OPEN_LOOP,
        "start": int(drive.start_step),
        "span": usual_span(scene),
        "note": note,
        "marked": [[int(track), label] for track, label in marked.items()],
        "readings": list(moments[0].readings),
        "incidents": [
            {"x": each.place.real, "y": each.place.imag, "step": each.step, "text": each.text}
            | {"failure": bool(each.failure), "other": each.other}
            # A live simulator may bring in further tracks, which the metrics name by their number.
            | {"id": str(ids[each.other] if 0 <= each.other < len(ids) else each.other)}
            for each in incidents
        ],
        "plans": [
            {"length": len(each.plan), "candidates": len(each.alternatives)}
            | {"heading": float(np.degrees(each.plan["heading"][-1]))}
            for each in plans.values()
        ],
        "moments": [
            {
                "plan": plan_numbers.get(moment.plan_index, -1),
                "ghost": moment.ghost_step,
                "touched": moment.touched,
                "incidents": [numbers[each] for each in moment.incidents],
                "readings": list(moment.readings.values()),
            }
            for moment in moments
        ],
    }
    arrays = {
        "ego": _series(*_box(drive.ego)),
        "speed": np.hypot(drive.ego["vx"], drive.ego["vy"]).astype("<f4"),
        "log": _series(*_box(log)),
        "logSpeed": np.hypot(log["vx"], log["vy"]).astype("<f4"),
        "paths": _series(points.real, points.imag),
        "ttc": _times_to_collision(drive, moments),
        "lights": scene.light_states[: drive.last_step + 1].astype("u1"),
        "looks": looks,
        "onLevel": on_level.astype("u1"),
    }
    return compressed(head, arrays)


def _times_to_collision(drive: Drive, moments: list[Moment]) -> Array:
    """At each step, the signal of `min_ttc`. In open loop, its least along the plan that is shown."""
    signals, times = drive.shared(scored_paths).signals["min_ttc"], np.full(len(moments), np.nan, "<f4")
    if drive.mode != OPEN_LOOP:
        times[drive.start_step + 1 :] = signals[0]
    elif signals.size:
        plans = np.array([moment.plan_index for moment in moments])
        is_scored = (plans >= 0) & (plans < len(signals))
        times[is_scored] = signals.min(axis=1)[plans[is_scored]]
    return times


def _by_track(drive: Drive) -> tuple[Array, Array]:
    """The others' states and their steps, in an order in which neighbours differ little."""
    steps = np.repeat(np.arange(len(drive.frame_starts) - 1), np.diff(drive.frame_starts))
    order = np.argsort(drive.states["track"][: len(steps)], kind="stable")
    return drive.states.take(order), steps[order]


def _box(states: Array) -> tuple[Array, ...]:
    return states["x"], states["y"], np.degrees(states["heading"]), states["length"], states["width"]


def _shapes(shapes: Array) -> Array:
    x, y, cos, sin, length, width, radius, _ = shapes.T[: raster.RED]
    angles = np.degrees(np.arctan2(sin, cos))
    return _series(x, y, angles, length, width, radius > 0, *shapes.T[raster.RED :])


def _series(*columns: Array) -> Array:
    """(columns, n) int32: each value's change from the one before, in hundredths, which compresses well."""
    values = np.nan_to_num(np.array(columns, float)).clip(-_FARTHEST, _FARTHEST)
    return np.diff(np.rint(100 * values), prepend=0).astype("<i4")
