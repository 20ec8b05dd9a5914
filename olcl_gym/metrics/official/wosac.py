"""The realism meta-metric of the Waymo Open Sim Agents Challenge, 2024 and 2025."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from olcl_gym.conventions import CLOSED_LOOP, DT, START_STEP, Array, ObjectKind
from olcl_gym.errors import SettingsError
from olcl_gym.kernels.records import STATE
from olcl_gym.metrics.official.wosac_features import edge_distances, interactions, red_light_runs, road_edges
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.drive import Drive

FAMILY = "wosac"
# The key in `Drive.extras` of rollouts to score in place of the drive, from `rollouts_of`. It may hold none.
GIVEN_ROLLOUTS = "wosac_rollouts"

STEPS, ROLLOUTS = 80, 32
END = START_STEP + 1 + STEPS
FUTURE = slice(START_STEP + 1, END)
ELSEWHERE = 1e5  # m: WOMD puts absent objects far away, and official differences run through such steps
FURTHEST_START = 100.0  # m that an object may move in its first step


class Component(NamedTuple):
    """A feature's histogram, and its weights in 2024 and 2025."""

    words: str
    bucket: str
    weights: tuple[float, float]
    low: float = -0.5
    high: float = 1.5
    bins: int = 2  # two for an event that either happens in a rollout or does not


COMPONENTS = {
    "linear_speed": Component("speeds", "kinematic", (0.05, 0.05), 0.0, 25.0, 10),
    "linear_acceleration": Component("accelerations", "kinematic", (0.05, 0.05), -12.0, 12.0, 11),
    "angular_speed": Component("yaw rates", "kinematic", (0.05, 0.05), -0.628, 0.628, 11),
    "angular_acceleration": Component("yaw accelerations", "kinematic", (0.05, 0.05), -3.14, 3.14, 11),
    "object_distance": Component("gaps to other objects", "interactive", (0.1, 0.1), -5.0, 40.0, 10),
    "collision": Component("collisions", "interactive", (0.25, 0.25)),
    "ttc": Component("times to collision", "interactive", (0.1, 0.1), 0.0, 5.0, 10),
    "edge_distance": Component("distances to the road edge", "map", (0.1, 0.05), -20.0, 40.0, 10),
    "offroad": Component("off-road events", "map", (0.25, 0.25)),
    "red_light": Component("red-light violations", "map", (0.0, 0.05)),
}
YEARS = (2024, 2025)
BUCKETS = tuple(dict.fromkeys(component.bucket for component in COMPONENTS.values()))


def wosac_scores(
    scenario: Scenario,
    rollouts: ArrayLike | Sequence[Drive],
    object_ids: Iterable[object] | None = None,
    *,
    source_frame: bool = False,
) -> dict[str, float]:
    """Score R rollouts of one scenario. Any R is weighted as the challenge's 32.

    Args:
        scenario: With a log of 91 steps or more.
        rollouts: Closed-loop drives of it, or (R, N, 80, 4) x, y, z and heading of box centres at steps 11
            to 90. NaN marks an absent object, which is treated as the log's gaps are.
        object_ids: The N objects' ids. By default, those of the tracks valid at step 10, in order.
        source_frame: Whether positions are in the source file's coordinates, and not the scenario's.

    Returns:
        The meta-metrics, buckets, components and displacement errors, by their metrics' names.

    Raises:
        SettingsError: If the log is too short, or the rollouts do not fit it.
    """
    tracks = scenario.tracks
    if scenario.num_steps < END:
        raise SettingsError(f"WOSAC needs {END} logged steps, and {scenario.id} has {scenario.num_steps}.")
    if isinstance(rollouts, Sequence) and rollouts and isinstance(rollouts[0], Drive):
        rollouts = rollouts_of(scenario, cast(Sequence[Drive], rollouts))
    present = np.flatnonzero(tracks.valid[:, START_STEP])
    order = np.argsort(~tracks.scored[present], kind="stable")
    simulated = _checked(scenario, present, np.asarray(rollouts), object_ids, source_frame)[:, order]
    present, scored = present[order], int(tracks.scored[present].sum())

    # The log goes first, as one more rollout.
    logged = np.dstack([tracks.position[present, :END], tracks.heading[present, :END]])
    logged[~tracks.valid[present, :END]] = np.nan
    poses = np.repeat(logged[None], len(simulated) + 1, axis=0)
    poses[1:, :, FUTURE] = simulated
    errors = np.linalg.norm(poses[1:, :scored, :, :3] - poses[0, :scored, :, :3], axis=3)
    errors = np.nanmean(errors, axis=2).mean(axis=1)  # the history counts, with no error

    values = _likelihoods(_features(scenario, present, scored, poses), scenario, present[:scored])
    scores = {f"wosac_{year}": _weighted(values, index) for index, year in enumerate(YEARS)}
    scores |= {f"wosac_{bucket}": _weighted(values, -1, bucket) for bucket in BUCKETS}
    scores |= {f"wosac_{name}": values[name] for name in COMPONENTS}
    return scores | {"wosac_ade": float(errors.mean()), "wosac_min_ade": float(errors.min())}


def rollouts_of(scenario: Scenario, drives: Sequence[Drive]) -> Array:
    """Closed-loop drives of a scenario, as the array that `wosac_scores` takes."""
    poses = np.full((len(drives), len(scenario.tracks.ids), STEPS, 4), np.nan, np.float32)
    for drive, own in zip(drives, poses, strict=True):
        if drive.scenario.id != scenario.id:
            raise SettingsError(f"A drive of {drive.scenario.id} is no rollout of {scenario.id}.")
        if drive.mode not in CLOSED_LOOP or drive.start_step != START_STEP or drive.last_step < END - 1:
            raise SettingsError(
                f"WOSAC needs closed-loop drives from step {START_STEP} to step {END - 1}: make the env with "
                f"terminate_on=(). One is {drive.mode}, from {drive.start_step} to {drive.last_step}."
            )
        starts = drive.frame_starts[START_STEP + 1 : END + 1]
        states, steps = drive.states[starts[0] : starts[-1]], np.repeat(np.arange(STEPS), np.diff(starts))
        for column, name in enumerate(("x", "y", "z", "heading")):
            own[states["track"], steps, column], own[0, :, column] = states[name], drive.ego[name][FUTURE]
    return poses[:, scenario.tracks.valid[:, START_STEP]]


def covers(drive: Drive) -> bool:
    """Whether a drive and its log have the steps that WOSAC scores."""
    return drive.start_step == START_STEP and min(drive.last_step, drive.scene.log_end) >= END - 1


def _checked(
    scenario: Scenario, present: Array, poses: Array, object_ids: Iterable[object] | None, source_frame: bool
) -> Array:
    """The rollouts in the scenario's frame, with the objects in the order of `present`."""
    wanted = [scenario.tracks.ids[track] for track in present]
    given = wanted if object_ids is None else [str(name) for name in object_ids]
    if poses.shape[1:] != (len(given), STEPS, 4) or not len(poses):
        raise SettingsError(f"rollouts must have shape (R, {len(given)}, {STEPS}, 4), not {poses.shape}.")
    places = {name: place for place, name in enumerate(given)}
    if missing := [name for name in wanted if name not in places]:
        raise SettingsError(f"The rollouts lack object {missing[0]}, which is valid at step {START_STEP}.")
    poses = poses[:, [places[name] for name in wanted]] - (
        np.append(scenario.origin, 0) if source_frame else 0.0
    )
    if np.isinf(poses).any():
        raise SettingsError("The rollouts hold an infinite value.")
    jumps = np.linalg.norm(poses[:, :, 0, :3] - scenario.tracks.position[present, START_STEP], axis=2)
    if (jumps > FURTHEST_START).any():
        raise SettingsError(
            f"An object starts {np.nanmax(jumps):.0f} m from its log. Check object_ids and source_frame."
        )
    return poses


def _rate(values: Array, angular: bool = False) -> Array:
    """Central differences along the last axis, NaN at its ends."""
    rates, changes = np.full(values.shape, np.nan), values[..., 2:] - values[..., :-2]
    rates[..., 1:-1] = ((changes + np.pi) % math.tau - np.pi if angular else changes) / (2 * DT)
    return rates


def _features(scenario: Scenario, present: Array, scored: int, poses: Array) -> dict[str, Array]:
    """Each feature as (1 + R, scored objects, 80)."""
    valid = ~np.isnan(poses.sum(axis=3))
    poses[~valid] = ELSEWHERE, ELSEWHERE, 0.0, 0.0
    x, y, z, heading = np.moveaxis(poses, 3, 0)
    ground_speed = np.hypot(_rate(x), _rate(y))
    speed, turning = (
        np.hypot(ground_speed[:, :scored], _rate(z[:, :scored])),
        _rate(heading[:, :scored], True),
    )
    features = {"linear_speed": speed, "linear_acceleration": _rate(speed), "angular_speed": turning}
    features["angular_acceleration"] = _rate(turning * DT, True) / DT
    features["red_light"] = red_light_runs(scenario, poses[:, :scored, :, :2]) & valid[:, :scored]
    features = {name: values[..., FUTURE] for name, values in features.items()}

    def by_frame(values: Array) -> Array:
        return np.ascontiguousarray(values[..., FUTURE].transpose(0, 2, 1).reshape(-1, len(present)))

    valid = by_frame(valid)
    boxes = np.zeros(valid.shape, STATE)
    boxes["x"], boxes["y"], boxes["z"], boxes["heading"] = map(by_frame, (x, y, z, heading))
    boxes["cos"], boxes["sin"] = np.cos(boxes["heading"]), np.sin(boxes["heading"])
    boxes["length"], boxes["width"], boxes["height"] = scenario.tracks.size[present, START_STEP].T
    found, (edges, circles) = np.full((3, len(boxes), scored), np.nan), road_edges(scenario.road_map)
    interactions(boxes, valid, by_frame(ground_speed), found[0], found[1])
    if len(edges):
        edge_distances(boxes, valid, edges, circles, found[2])
    near, times, beyond = found.reshape(3, len(poses), STEPS, scored).transpose(0, 1, 3, 2)
    features |= {"object_distance": near, "collision": near < 0, "ttc": times}
    return features | ({"edge_distance": beyond, "offroad": beyond > 0} if len(edges) else {})


def _likelihoods(features: dict[str, Array], scenario: Scenario, scored: Array) -> dict[str, float]:
    """How likely the log is under the rollouts' histograms. NaN where the log has no such value."""
    valid = scenario.tracks.valid[scored, FUTURE]
    vehicles = valid & (scenario.tracks.kinds[scored, None] == ObjectKind.VEHICLE)
    speeds = ~np.isnan(_rate(np.where(valid, 0.0, np.nan)))
    accelerations = ~np.isnan(_rate(np.where(speeds, 0.0, np.nan)))
    masks = {"linear_speed": speeds, "angular_speed": speeds, "ttc": vehicles, "red_light": vehicles}
    masks |= {"linear_acceleration": accelerations, "angular_acceleration": accelerations}
    likelihoods = dict.fromkeys(COMPONENTS, math.nan)
    for name, values in features.items():
        mask, pseudo_count, component = masks.get(name, valid), 0.1, COMPONENTS[name]
        if values.dtype == bool:
            values, pseudo_count = (values & mask).any(axis=2)[..., None], 0.001
            mask = np.ones((len(scored), 1), bool)
        # NaN sorts last, so undefined differences are counted in the last bin, as they are officially.
        inner = np.linspace(component.low, component.high, component.bins + 1)[1:-1]
        bins, objects = np.searchsorted(inner, values, "right"), np.arange(len(scored))[:, None]
        counts = np.bincount(
            (bins[1:] + objects * component.bins).ravel(), None, len(scored) * component.bins
        )
        weights = counts.reshape(len(scored), -1) * ROLLOUTS / (len(bins) - 1) + pseudo_count
        logs = np.log(weights / weights.sum(axis=1, keepdims=True))[objects, bins[0]][mask]
        likelihoods[name] = math.exp(logs.mean()) if len(logs) else math.nan
    return likelihoods


def _weighted(likelihoods: dict[str, float], year: int, bucket: str | None = None) -> float:
    weights = {name: part.weights[year] for name, part in COMPONENTS.items() if bucket in (None, part.bucket)}
    return sum(weight * likelihoods[name] for name, weight in weights.items()) / sum(weights.values())


def _metric(name: object, description: str, unit: str = "") -> Metric:
    return Metric(f"wosac_{name}", FAMILY, unit, "lower" if unit else "higher", description, CLOSED_LOOP)


@declare(
    *(
        _metric(
            year,
            f"This is the realism score of the Waymo Open Sim Agents Challenge (WOSAC) of {year}. The one "
            'drive stands for every rollout, unless `agents="all"` drives 32.',
        )
        for year in YEARS
    ),
    *(
        _metric(bucket, f"This is the {bucket} part of the Waymo Sim Agents realism score of 2025.")
        for bucket in BUCKETS
    ),
    *(
        _metric(
            name, f"Waymo's realism score finds the log's {component.words} this likely under the rollouts."
        )
        for name, component in COMPONENTS.items()
    ),
    _metric(
        "ade",
        "The objects in Waymo's realism score are this far from their logs on average, history included.",
        "m",
    ),
    _metric(
        "min_ade",
        "In the best rollout, the objects in Waymo's realism score are this far from their logs on average.",
        "m",
    ),
)
def _wosac(drive: Drive) -> dict[str, float]:
    rollouts = drive.extras.get(GIVEN_ROLLOUTS, [drive])
    return wosac_scores(drive.scenario, rollouts) if len(rollouts) and covers(drive) else {}
