"""The `bench2drive` folder of a run: official result files, logs, clips, scores and pictures of failures."""

import json
import re
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from olcl_gym.bench2drive.maps import map_files
from olcl_gym.bench2drive.penalties import MIN_SPEED
from olcl_gym.bench2drive.records import RouteRecord, parse_record, read_records
from olcl_gym.bench2drive.routes import BenchmarkRoute
from olcl_gym.conventions import Array
from olcl_gym.eval.bench2drive import score_records, write_scores
from olcl_gym.files import PathLike, writing
from olcl_gym.render.picture import Painter
from olcl_gym.scenarios.readers.carla.boxes import right_handed
from olcl_gym.sim.drive import Drive

HEIGHT = 480  # pixels of a failure's picture
WIDTH = HEIGHT * 16 // 9 + HEIGHT  # the front camera, then the top-down view
_PLACE = re.compile(r"\(x=(\S+), y=(\S+), z=(\S+)\)")
_AT_THE_PLACE = 0.1  # m further from an infraction than the ego ever got


class RunFiles:
    """Each policy has a folder that `olcl bench2drive score` takes as it is."""

    def __init__(self, folder: Path, policies: Sequence[str]) -> None:
        self._folder = folder
        self._folders = {
            name: folder / f"{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:60].strip('_')}"
            for number, name in enumerate(policies)
        }

    def logs(self, policy: str) -> Path:
        return self._folder / "logs" / self._folders[policy].name

    def clips(self, policy: str) -> Path:
        return self._folder / "clips" / self._folders[policy].name

    def save_route(
        self, policy: str, route: str, repetition: int, record: dict[str, Any], drive: Drive | None
    ) -> None:
        """Write the evaluator's record as that of this repetition, replacing any earlier attempt's files."""
        folder, route_id = self._folders[policy], f"RouteScenario_{route}_rep{repetition}"
        name = re.sub(r"\W", "_", route_id)
        record = record | {"route_id": route_id, "save_name": f"{name}_{folder.name}"}
        saved = folder / record["save_name"]
        shutil.rmtree(saved, ignore_errors=True)
        saved.mkdir(parents=True)
        if drive:
            _write_json(saved / "metric_info.json", dict(enumerate(drive.extras["motions"])))
            if not (parsed := parse_record(record)).success:
                _write_picture(saved / "failure.png", _failure_picture(drive, parsed))
        _write_json(folder / f"{name}.json", {"_checkpoint": {"progress": [1, 1], "records": [record]}})

    def write_scores(self, routes: Sequence[BenchmarkRoute], maps: PathLike) -> None:
        """results.json, ability_breakdown.csv, and worst_failure.png with a row for each policy."""
        folders = {name: folder for name, folder in self._folders.items() if folder.is_dir()}
        records = {
            name: [record for file in sorted(folder.glob("*.json")) for record in read_records(file)]
            for name, folder in folders.items()
        }
        exact = find_spec("carla") and map_files(Path(maps))
        scores = score_records(
            records, routes, maps=Path(maps) if exact else None, metric_dirs=folders.values()
        )
        write_scores(scores, self._folder)
        rows = []
        for name, method in scores.methods.items():
            if worst := method.worst_failure():
                ability, record = worst
                heading = f"{name}: weakest at {ability}. Route {record.route_id} scored {record.score:.1f}."
                rows += [
                    _caption(heading, _first_fault(record)),
                    *_read_picture(folders[name] / record.save_name / "failure.png"),
                ]
        (self._folder / "worst_failure.png").unlink(missing_ok=True)
        if rows:
            _write_picture(self._folder / "worst_failure.png", np.vstack(rows))


def _faults(record: RouteRecord) -> list[str]:
    return [text for kind, texts in record.infractions.items() if kind != MIN_SPEED for text in texts]


def _first_fault(record: RouteRecord) -> str:
    return "; ".join([record.status, *_faults(record)[:1]])


def infraction_step(drive: Drive, record: RouteRecord) -> int:
    """Just after the ego reached the place of the first infraction; the last step if that names none."""
    path = np.column_stack([drive.ego["x"], drive.ego["y"]])[drive.start_step :]
    for place in filter(None, map(_PLACE.search, _faults(record)[:1])):
        distances = np.linalg.norm(path - (right_handed(place.groups()) - drive.scenario.origin)[:2], axis=1)
        return min(
            drive.start_step + int(np.argmax(distances < distances.min() + _AT_THE_PLACE)) + 1,
            drive.last_step,
        )
    return drive.last_step


def _failure_picture(drive: Drive, record: RouteRecord) -> Array:
    step, images = infraction_step(drive, record), drive.extras["front_camera"]
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    if images:  # a rig of eight cameras, none looking ahead, leaves no room for ours
        front = _decoded(images[step - drive.start_step])
        scale = min(HEIGHT / front.shape[0], (WIDTH - HEIGHT) / front.shape[1])
        front = cv2.resize(front, (int(front.shape[1] * scale), int(front.shape[0] * scale)))
        picture[: front.shape[0], : front.shape[1]] = front
    picture[:, -HEIGHT:] = Painter(drive.scene, HEIGHT).draw(drive, step)[..., ::-1]
    return picture


def _caption(*lines: str) -> Array:
    strip = np.full((28 * len(lines) + 10, WIDTH, 3), 255, np.uint8)
    for number, line in enumerate(lines, 1):
        cv2.putText(
            strip, line, (10, 28 * number - 2), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (0, 0, 0), 1, cv2.LINE_AA
        )
    return strip


def _decoded(image: bytes) -> Array:
    return np.asarray(cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR))


def _read_picture(path: Path) -> list[Array]:
    """The picture in a list, which is empty for a route that ended without a drive."""
    return [_decoded(path.read_bytes())] if path.exists() else []


def _write_picture(path: Path, picture: Array) -> None:
    with writing(path) as file:
        file.write(cv2.imencode(".png", picture)[1].tobytes())


def _write_json(path: Path, content: dict) -> None:
    with writing(path) as file:
        file.write(json.dumps(content).encode())
