"""What a picture says about a drive. It reads the signals that the metrics reduce, so the two agree."""

import dataclasses
import math

import numpy as np

from olcl_gym.conventions import DT, HISTORY, OPEN_LOOP, Array, ObjectKind, Record
from olcl_gym.metrics.signals import scored_paths
from olcl_gym.render.shapes import directions_of, points_of
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.roads import beyond_edge

_NOUNS = dict(zip(ObjectKind, ("a vehicle", "a pedestrian", "a cyclist", "an obstacle"), strict=True))


@dataclasses.dataclass(frozen=True)
class Incident:
    """The first time that one kind of thing went wrong on a path."""

    step: int
    place: complex  # m
    text: str
    failure: bool  # it counts as the ego's failure
    other: int  # the track that it is a collision with, or -1


@dataclasses.dataclass(frozen=True)
class Moment:
    """A drive at one step."""

    plan_index: int  # into the drive's plans, or -1
    plan: Array  # STATE, from its start on. Empty if there is none to show
    alternatives: Array  # (K, n) complex m: the paths of the candidates that the plan was chosen from
    ghost_step: int | None  # the step at which to outline the logged ego: now, or at the plan's end
    incidents: list[Incident]  # of the drive so far, or in open loop of this plan
    touched: int  # the track that the ego overlaps, or -1
    readings: dict[str, str]  # values with their units, by label


def moment_of(drive: Drive, step: int) -> Moment:
    """What to show at a step."""
    ego = drive.ego[step]
    readings = {"speed": f"{math.hypot(ego['vx'], ego['vy']):.1f} m/s"}
    return (_open_loop if drive.mode == OPEN_LOOP else _closed_loop)(drive, step, readings)


def _closed_loop(drive: Drive, step: int, readings: dict[str, str]) -> Moment:
    signals = drive.shared(scored_paths).signals[0, : max(step - drive.start_step, 0)]
    progress = signals["progress"].sum()
    logged = step <= drive.scene.log_end and not drive.live
    readings |= {
        "from log": _amount(_distance(drive.ego[step], drive.scene.log[step]) if logged else math.nan, "m"),
        "progress": "-" if math.isnan(progress) else f"{min(max(0, progress), 1):.0%}",
        "least TTC": _amount(signals["min_ttc"].min() if len(signals) else math.nan, "s"),
    }
    # A control policy's plan is the drive itself.
    index, plan = (-1, drive.ego[:0]) if drive.planned is None else _plan_at(drive, step)
    incidents = [each for each in drive.shared(_incidents)[0] if each.step <= step]
    touched = int(signals["other"][-1]) if len(signals) else -1
    return Moment(
        index, plan, _candidates(drive, index, plan), step if logged else None, incidents, touched, readings
    )


def _open_loop(drive: Drive, step: int, readings: dict[str, str]) -> Moment:
    (index, plan), scored = _plan_at(drive, step), drive.shared(scored_paths)
    end = int(drive.plans.starts[index]) + len(plan) - 1 if len(plan) else None
    ghost_step = end if end is not None and end <= drive.scene.log_end else None
    so_far = scored.signals[: index + 1]
    readings |= {
        "plan ADE": _amount(so_far["ade"].mean() if so_far.size else math.nan, "m"),
        "plan FDE": _amount(so_far["ade"][:, -1].mean() if so_far.size else math.nan, "m"),
        "failed plans": f"{np.count_nonzero(so_far['failure'].any(axis=1))} of {len(so_far)}",
    }
    incidents = drive.shared(_incidents)[index] if 0 <= index < len(scored.starts) else []
    return Moment(index, plan, _candidates(drive, index, plan), ghost_step, incidents, -1, readings)


def _plan_at(drive: Drive, step: int) -> tuple[int, Array]:
    """The latest plan and its index. A control policy has one only where a whole horizon follows."""
    plans = drive.plans
    made = int(np.searchsorted(plans.starts, step, side="right"))
    if drive.planned is None or drive.rolled_out:
        made = min(made, max(int(np.count_nonzero(plans.lengths >= drive.horizon)), 1))
    if not made:
        return -1, drive.ego[:0]
    return made - 1, plans.states[made - 1, HISTORY:][: min(plans.lengths[made - 1], drive.horizon) + 1]


def _candidates(drive: Drive, index: int, plan: Array) -> Array:
    """The paths of all of a plan's candidates, as long as the plan is shown."""
    if drive.candidates is None or not len(plan):
        return np.empty((0, 0), complex)
    poses = drive.candidates[index, :, : len(plan) - 1]
    ahead = np.pad(poses[..., 0] + 1j * poses[..., 1], [(0, 0), (1, 0)])
    return points_of(plan[0]) + ahead * directions_of(plan[0])


def _incidents(drive: Drive) -> list[list[Incident]]:
    """For each scored path, its incidents in order of time."""
    scored = drive.shared(scored_paths)
    return [
        sorted(_path_incidents(drive, int(start), path[HISTORY + 1 :], signals), key=lambda each: each.step)
        for start, path, signals in zip(scored.starts, scored.paths, scored.signals, strict=True)
    ]


def _path_incidents(drive: Drive, start: int, path: Array, signals: Array) -> list[Incident]:
    blamed = signals["at_fault_collision"] > 0
    happenings = {
        "hits {}": blamed,
        "is hit by {}": (signals["collision"] > 0) & ~blamed,
        "leaves the road": (signals["failure"] > 0) & (signals["offroad"] > 0),
        "runs a red light": signals["red_light"] > 0,
        "runs a stop sign": signals["stop_sign"] > 0,
    }
    incidents = []
    for text, flags in happenings.items():
        if not flags.any():
            continue
        ahead = int(flags.argmax())
        step, ego = start + 1 + ahead, path[ahead]
        place, failure = points_of(ego), flags is blamed or text == "leaves the road"
        track = int(signals["other"][ahead]) if "{}" in text else -1
        if track >= 0:
            frame = drive.frame(step)
            other = frame[frame["track"] == track][0]
            place, text = (
                _nearest_in(other, _nearest_in(ego, points_of(other))),
                text.format(_NOUNS[other["kind"]]),
            )
        elif failure:
            place = _worst_corner(drive, ego)
        subject = "Plan" if drive.mode == OPEN_LOOP else "Ego"
        text = f"{subject} {text} at {(step - drive.start_step) * DT:.1f} s"
        incidents.append(Incident(step, complex(place), text, failure, track))
    return incidents


def _nearest_in(box: Record, point: Array) -> Array:
    local = (point - points_of(box)) / directions_of(box)
    forward, left = np.clip([local.real, local.imag], *np.outer([-0.5, 0.5], [box["length"], box["width"]]))
    return points_of(box) + complex(forward, left) * directions_of(box)


def _worst_corner(drive: Drive, ego: Record) -> Array:
    offsets = [
        complex(forward * ego["length"], left * ego["width"])
        for forward in (0.5, -0.5)
        for left in (0.5, -0.5)
    ]
    corners, z = points_of(ego) + np.array(offsets) * directions_of(ego), float(ego["z"] - ego["height"] / 2)
    return corners[np.argmax([beyond_edge(drive.scene, at.real, at.imag, z) for at in corners.tolist()])]


def _distance(a: Record, b: Record) -> float:
    return math.hypot(a["x"] - b["x"], a["y"] - b["y"])


def _amount(value: float, unit: str) -> str:
    return "-" if math.isnan(value) else f"{value:.1f} {unit}"
