"""Run Waymax's own metric classes on the ego of a finished drive."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree
from waymax import config, datatypes, metrics

from olcl_gym.conventions import Array, FeatureKind
from olcl_gym.sim.drive import Drive
from olcl_gym.waymax_state.convert import mean_sizes, padded, road_points, route_path
from olcl_gym.waymax_state.from_rows import state_of
from olcl_gym.waymax_state.tables import COLUMNS, HEIGHT, LENGTH, VALID, write_frame, write_log

NEIGHBOURS = 7  # objects nearest to the ego at each step, among which Waymax looks for an overlap
# Sizes are rounded up to these, doubled as needed, so that few drives need a compilation of their own.
STEPS, EDGE_POINTS, PATH_POINTS = 80, 1024, 1024
Z_STRETCH = 2.0  # how Waymax weighs height when it looks for the nearest edge point
_EDGES = (FeatureKind.EDGE_BOUNDARY, FeatureKind.EDGE_MEDIAN)  # the kinds that Waymax counts
_EGO_METRICS = ("offroad", "kinematic_infeasibility", "log_divergence")
_ROUTE_METRICS = ("sdc_wrongway", "sdc_off_route", "sdc_progression")


def step_values(drive: Drive) -> dict[str, Array]:
    """Each Waymax metric that applies to the scene, by its own name, at each step after the start."""
    scenario, count = drive.scenario, drive.last_step - drive.start_step
    edges = _edges_near(drive)
    path = route_path(scenario.route, _room(route_path(scenario.route).num_points_per_path, PATH_POINTS))
    values = jax.device_get(_measure(*_rows(drive), edges, path))
    left_out = [] if edges.valid.any() else ["offroad"]
    if scenario.route.source != "supplied":
        left_out += _ROUTE_METRICS
    return {name: value[:count] for name, value in values.items() if name not in left_out}


def _edges_near(drive: Drive) -> datatypes.RoadgraphPoints:
    """The road edge points that can be nearest to a corner of the ego, each with the point before it."""
    points, ego = road_points(drive.scenario.road_map), drive.ego[drive.start_step :]
    kept = np.flatnonzero(np.isin(points.types, _EDGES))
    if len(kept):
        xyz = np.column_stack([points.x, points.y, Z_STRETCH * points.z])[kept]
        tree, centres = KDTree(xyz), np.column_stack([ego["x"], ego["y"], Z_STRETCH * ego["z"]])
        diagonal = np.hypot(*mean_sizes(drive.scenario.tracks)[0, :2])
        near = kept[np.concatenate(tree.query_ball_point(centres, tree.query(centres)[0] + diagonal))]
        kept = np.union1d(near, np.maximum(near - 1, 0))
    return padded(jax.tree.map(lambda part: part[kept], points), _room(len(kept), EDGE_POINTS))


def _room(count: int, least: int) -> int:
    return least * 2 ** max(math.ceil(math.log2(max(count, 1) / least)), 0)


def _rows(drive: Drive) -> tuple[Array, Array, Array]:
    """The rows that Waymax's metrics need at each step.

    Returns:
        The ego with its nearest neighbours; the ego at the previous step and at this one; and the logged
        ego at its first step, at this one and at its last.
    """
    tracks, steps = drive.scenario.tracks, np.arange(drive.start_step + 1, drive.last_step + 1)
    slots = np.arange(max(len(tracks.ids), 1 + NEIGHBOURS))
    rows = np.zeros((drive.last_step + 1, len(slots), COLUMNS), np.float32)
    for step in range(drive.start_step, drive.last_step + 1):
        write_frame(drive.ego[step], drive.frame(step), slots, rows[step])
    rows[:, : len(tracks.ids), LENGTH : HEIGHT + 1] = mean_sizes(tracks)
    log = np.zeros((1, drive.scenario.num_steps, COLUMNS), np.float32)
    write_log(drive.scene, slots[:1], log)

    steps = np.pad(steps, (0, _room(len(steps), STEPS) - len(steps)), constant_values=drive.last_step)
    now = rows[steps]
    gaps = np.linalg.norm(now[..., :2] - now[:, :1, :2], axis=-1) - now[..., LENGTH] / 2
    gaps[now[..., VALID] == 0], gaps[:, 0] = np.inf, -np.inf
    nearest = np.argsort(gaps, axis=1)[:, : 1 + NEIGHBOURS, None]
    logged = np.stack(np.broadcast_arrays(0, steps, drive.scene.log_end), axis=1)
    return np.take_along_axis(now, nearest, axis=1), rows[np.add.outer(steps, [-1, 0]), 0], log[0, logged]


@jax.jit
def _measure(
    crowds: jax.Array,
    egos: jax.Array,
    logs: jax.Array,
    edges: datatypes.RoadgraphPoints,
    path: datatypes.Paths,
) -> dict[str, jax.Array]:
    def at_step(crowd: jax.Array, ego: jax.Array, log: jax.Array) -> dict[str, jax.Array]:
        alone = state_of(ego[None], log[None], 1, roadgraph_points=edges, sdc_paths=path)
        results = metrics.run_metrics(alone, config.MetricsConfig(_EGO_METRICS + _ROUTE_METRICS))
        results["overlap"] = metrics.OverlapMetric().compute(state_of(crowd[:, None], crowd[:, None], 0))
        return {name: jnp.where(got.valid, got.value, jnp.nan).ravel()[0] for name, got in results.items()}

    return jax.vmap(at_step)(crowds, egos, logs)
