"""Where version 1 of the clip reader differs from today's.

Run folders that keep no states replay their episodes, and so need their clips as that version read them.
It also took props' extents as CARLA gives them, and put stop signs' lines where lights have theirs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from defusedxml import ElementTree

from olcl_gym.conventions import Array
from olcl_gym.scenarios.readers.formats import READING_AS

_METRES_PER_SECOND = {"mph": 0.44704, "km/h": 1 / 3.6, "m/s": 1.0}


def in_use() -> bool:
    return READING_AS.get() == 1


def add_speed_limits(survey: dict[str, Any], opendrive: str) -> None:
    """Give each lane of a survey the limit that OpenDRIVE states for its road."""
    limits = {}
    for road in ElementTree.fromstring(opendrive).iterfind("road"):
        speed = road.find("type/speed")
        if speed is not None and speed.attrib["max"][0].isdigit():  # it can be "no limit"
            unit = _METRES_PER_SECOND[speed.get("unit", "m/s")]
            limits[road.attrib["id"]] = float(speed.attrib["max"]) * unit
    for lane in survey["lanes"]:
        lane["speed_limit"] = limits.get(lane["key"].partition("/")[0])


def advancing(points: Sequence[Array]) -> list[Array]:
    """The route points that lie ahead of the last step."""
    kept = list(points[:2])
    for point in points[2:]:
        step = (kept[-1] - kept[-2]) * [1, 1, 0]
        if (point - kept[-1]) @ (step / np.linalg.norm(step)) > 0.3:
            kept.append(point)
    return kept
