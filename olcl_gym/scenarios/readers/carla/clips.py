"""Clips in the layout of Bench2Drive's data set: `anno/00000.json.gz` and `camera/rgb_front/00000.jpg`."""

import contextlib
import functools
import gzip
import json
import math
import os
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from olcl_gym.bench2drive.maps import load_map, map_files
from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.files import PathLike, absolute, walk
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.locations import is_clip_folder
from olcl_gym.scenarios.readers.carla import version_1
from olcl_gym.scenarios.readers.carla.boxes import COMMAND, pose_matrix
from olcl_gym.scenarios.readers.carla.builder import SceneBuilder
from olcl_gym.scenarios.readers.carla.guest import olcl_map
from olcl_gym.scenarios.readers.carla.road import NO_MAP, Survey
from olcl_gym.scenarios.scenario import Scenario

SURVEY_FILE = "map.json.gz"  # in clips that we record; the data set's own clips have no map
GNSS_AT = -1.4  # m ahead of the car's origin: an annotation's x and y are measured there
EARTH_RADIUS = 6378137.0  # m

_NAME = re.compile(r"(?P<type>.+)_(?P<town>Town[^_]+)_Route.*")
_ROUTE_TYPES = {"TJunction": "T_Junction", "LaneChange": "SequentialLaneChange"}  # by the name in clips
_BULKY = ("world_cord", "bone")  # keys of a box that are not needed, and are dropped to save memory


def find_clips(places: PathLike | Iterable[PathLike]) -> list[Path]:
    """The clips that these folders are, or hold at any depth."""
    clips = []
    for place in [places] if isinstance(places, str | os.PathLike) else places:
        try:
            found = [
                Path(path) for path in walk([str(absolute(place))], is_clip_folder) if is_clip_folder(path)
            ]
        except OSError as error:
            raise ScenarioError(f"{error.filename}: the folder cannot be read: {error.strerror}") from error
        if not found:
            raise ScenarioError(
                f"{place} holds no Bench2Drive clip: a folder with anno/00000.json.gz. Unpack archives first."
            )
        clips += found
    named: dict[str, Path] = {}
    for clip in clips:
        if not named.setdefault(clip.name, clip).samefile(clip):
            raise ScenarioError(f"{named[clip.name]} and {clip} have one name. Rename one, or leave it out.")
    return list(named.values())


def read_scenario(path: Path) -> Scenario:
    """A clip as a scenario. Its map comes from the clip, or else from $CARLA_ROOT."""
    return Clip(path).scenario()


def scenario_type_of(path: Path) -> str:
    """The scenario type in a clip's name, as route files spell it. Empty if the name has none."""
    name = _NAME.fullmatch(path.name)
    return _ROUTE_TYPES.get(name["type"], name["type"]) if name else ""


def to_gps(x: Any, y: Any) -> tuple[Any, Any]:
    """The latitude and longitude of CARLA's x and y, on a map whose reference is (0, 0)."""
    return np.degrees(np.arctan(np.sinh(-y / EARTH_RADIUS))), np.degrees(x / EARTH_RADIUS)


def ego_matrix(annotation: dict[str, Any]) -> Array:
    """The (4, 4) transform from the car's frame to CARLA's world."""
    ego = annotation["bounding_boxes"][0]
    (x, y, z), (pitch, roll, yaw) = ego["location"], ego["rotation"]
    return pose_matrix(x, y, z, roll, pitch, yaw)


class Clip:
    """One recorded drive at 10 Hz. Reading raises a `ScenarioError` that names the file at fault."""

    def __init__(self, path: Path, maps: PathLike | None = None) -> None:
        self.path, self._maps = path, maps or os.environ.get("CARLA_ROOT")
        files = sorted(file for file in (path / "anno").glob("*.json.gz") if file.name[0] != ".")
        limits.at_most(len(files), limits.MAX_STEPS, f"frames in {path}")
        self.frame_names = [f"{number:05}" for number in range(max(len(files), 1))]
        self.annotations = [_read_annotation(path / "anno" / f"{name}.json.gz") for name in self.frame_names]
        with self.checking():
            self.route = self._planned_route()  # (N, 9) as the bridge sends it

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Turn a missing key or a value of the wrong kind into an error that names the clip."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            reason = (
                error if isinstance(error, ScenarioError) else f"its annotations are malformed ({error!r})"
            )
            raise ScenarioError(f"{self.path}: {reason}") from error

    def scenario(self, history: int = 0) -> Scenario:
        """The drive, after `history` steps in which everything waits as in the first frame."""
        survey = self._survey()
        with self.checking():
            steps = [annotation["bounding_boxes"] for annotation in self.annotations]
            steps = steps[:1] * history + steps
            builder = SceneBuilder(steps, survey, self.route[:-1, :3], limits.MAX_OBJECTS)
            frames = [builder.objects.frame(boxes) for boxes in steps]
            lights = [builder.light_states(boxes) for boxes in steps]
            return builder.scenario(self.path.name, scenario_type_of(self.path), frames, lights)

    def _planned_route(self) -> Array:
        """The route that the expert was given: its near waypoints, then the last far one.

        The driven path would give away how the expert dealt with obstacles.
        """
        first, last = self.annotations[0], self.annotations[-1]
        # Waypoints are in the frame of the GNSS estimate, which can be shifted from the world's.
        shift = np.nanmedian(
            [(ego_matrix(a) @ [GNSS_AT, 0, 0, 1])[:2] - (a["x"], a["y"]) for a in self.annotations], axis=0
        )
        start = first["bounding_boxes"][0]["location"]
        rows = [(*(start[:2] - shift), start[2], first["command_near"])]
        for annotation in self.annotations:
            if (annotation["x_command_near"], annotation["y_command_near"]) != rows[-1][:2]:
                rows.append(_waypoint(annotation, "near"))
        rows.append(_waypoint(last, "far"))
        route = np.zeros((len(rows), 9))
        route[:, [0, 1, 2, COMMAND]] = rows
        route[:, :2] += shift
        if not np.isfinite(route).all():
            raise ScenarioError("its positions or waypoints are not all numbers")
        dx, dy = np.gradient(route[:, :2], axis=0).T
        route[:, 5] = np.degrees(np.arctan2(dy, dx))
        route[:, 6], route[:, 7] = to_gps(route[:, 0], route[:, 1])
        return route

    def _survey(self) -> Survey:
        if (self.path / SURVEY_FILE).exists():
            survey = _read_json(self.path / SURVEY_FILE)
            if survey.get("version") != NO_MAP["version"]:
                raise ScenarioError(f"{self.path / SURVEY_FILE} is from another version. Upgrade olcl-gym.")
            return survey
        name = _NAME.fullmatch(self.path.name)
        file = map_files(absolute(self._maps)).get(name["town"]) if name and self._maps else None
        if file is None:
            warnings.warn(
                "Clips are being read without their town's map, so they have no lanes or road edges. "
                "Set CARLA_ROOT to CARLA's folder, or to a folder of TownNN.xodr files.",
                stacklevel=1,
            )
            return NO_MAP
        survey = olcl_map.survey(_town(file), self.route[:, :3])
        if version_1.in_use():
            version_1.add_speed_limits(survey, _town(file).to_opendrive())
        return survey


_town = functools.lru_cache(maxsize=1)(load_map)  # the large towns take gigabytes


def _waypoint(annotation: dict[str, Any], which: str) -> tuple[float, float, float, int]:
    x, y, command = (annotation[f"{part}_{which}"] for part in ("x_command", "y_command", "command"))
    return x, y, annotation["bounding_boxes"][0]["location"][2], command


def _read_annotation(path: Path) -> dict[str, Any]:
    annotation = _read_json(path)
    boxes = annotation.get("bounding_boxes")
    if not (boxes and isinstance(boxes, list) and all(isinstance(box, dict) for box in boxes)):
        raise ScenarioError(f"{path} has no bounding_boxes, so it is not a Bench2Drive annotation.")
    if boxes[0].get("class") != "ego_vehicle":
        raise ScenarioError(f"{path} does not begin its bounding_boxes with the ego_vehicle.")
    annotation["bounding_boxes"] = [{key: box[key] for key in box if key not in _BULKY} for box in boxes]
    # The data set's notes say that these two can be null.
    annotation["speed"] = annotation.get("speed") or 0.0
    annotation["theta"] = math.nan if annotation.get("theta") is None else annotation["theta"]
    return annotation


def _read_json(path: Path) -> dict[str, Any]:
    try:
        with gzip.open(path) as file:
            content = file.read(limits.MAX_RECORD_BYTES + 1)
        limits.at_most(len(content), limits.MAX_RECORD_BYTES, "bytes")
        return dict(json.loads(content))
    except (OSError, EOFError, zlib.error, ValueError, TypeError, RecursionError) as error:
        raise ScenarioError(f"{path} cannot be read ({error}). Unpack the clip again.") from error
