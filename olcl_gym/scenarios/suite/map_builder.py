"""Collect the map features of a scene as its roads are laid out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from olcl_gym.conventions import Array, FeatureKind
from olcl_gym.scenarios.build import Feature, Light
from olcl_gym.scenarios.suite.paths import Path, as_xy

CROSSWALK_WIDTH = 3.0  # m


@dataclass
class MapBuilder:
    """The map of one scene. A feature's id is its place in `features`."""

    features: list[Feature] = field(default_factory=list)
    lights: list[Light] = field(default_factory=list)
    kerbs: list[Array] = field(default_factory=list)  # closed rings of complex points

    def lane(
        self, path: Path, limit: float, kind: FeatureKind = FeatureKind.LANE_STREET, to: Sequence[int] = ()
    ) -> int:
        """Add a lane that leads into lanes added before it, and return its id."""
        self.features.append(Feature(kind, as_xy(path.points), speed_limit=limit, leads_to=to))
        return len(self.features) - 1

    def line(self, path: Path, kind: FeatureKind) -> None:
        """Paint a line."""
        self.features.append(Feature(kind, as_xy(path.points)))

    def kerb(self, *pieces: Array) -> None:
        """Join runs of points into one closed road edge, which goes anticlockwise around the road."""
        ring = np.concatenate([*pieces, pieces[0][:1]])
        ring = ring[np.append(np.abs(ring[1:] - ring[:-1]) > 0.01, True)]
        ring[-1] = ring[0]
        self.kerbs.append(ring)
        self.features.append(Feature(FeatureKind.EDGE_BOUNDARY, as_xy(ring)))

    def crosswalk(self, walk: Path) -> None:
        """Paint a crosswalk along a straight path from kerb to kerb."""
        sides = walk.offset(-CROSSWALK_WIDTH / 2).points, walk.offset(CROSSWALK_WIDTH / 2).points[::-1]
        self.features.append(Feature(FeatureKind.CROSSWALK, as_xy(np.concatenate(sides))))

    def stop_sign(self, point: complex, lanes: Sequence[int]) -> None:
        """Put up a stop sign for the lanes that start at it."""
        self.features.append(Feature(FeatureKind.STOP_SIGN, as_xy(point), leads_to=lanes))

    def light(self, lane: int, states: Array) -> None:
        """Put up a light for a lane that starts at the stop line."""
        self.lights.append(Light(lane, np.asarray(self.features[lane].points)[0], states))
