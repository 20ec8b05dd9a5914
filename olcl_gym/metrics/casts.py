"""Metrics of a whole scene in which a policy drives every vehicle. The ego's row holds them."""

import numpy as np

from olcl_gym.metrics.registry import METRICS, Metric, declare, measure
from olcl_gym.sim.drive import Drive

FAMILY = "scene"
CAST = "cast"  # the key in the ego's `Drive.extras` of all the agents' drives


@declare(
    Metric("scene_agents", FAMILY, "", None, 'With `agents="all"`, the policy drives this many vehicles.'),
    Metric(
        "scene_failure",
        FAMILY,
        "",
        "lower",
        "A vehicle that the policy drives has an at-fault collision or leaves the road.",
        kind="flag",
    ),
    Metric(
        "scene_collision",
        FAMILY,
        "",
        "lower",
        "A vehicle that the policy drives has a collision, whoever is at fault.",
        kind="flag",
    ),
)
def _of_scene(drive: Drive) -> dict[str, float]:
    if not (drives := drive.extras.get(CAST)):
        return {}
    flags = [list(measure(each, [METRICS["failure"], METRICS["collision"]]).values()) for each in drives]
    failure, collision = np.fmax.reduce(np.array(flags, float)).tolist()
    return {"scene_agents": len(drives), "scene_failure": failure, "scene_collision": collision}
