"""What is kept of a live route as its ticks arrive."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from olcl_gym.backends.bench2drive import rig
from olcl_gym.backends.bench2drive.base import Options
from olcl_gym.backends.bench2drive.evaluator import MAX_TICKS, Tick
from olcl_gym.backends.bench2drive.processes import ProcessError
from olcl_gym.backends.bench2drive.recording import ClipRecorder
from olcl_gym.bench2drive.routes import BenchmarkRoute
from olcl_gym.conventions import START_STEP, Array
from olcl_gym.files import absolute
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.readers.carla.builder import SceneBuilder, with_room
from olcl_gym.sim.prepare import prepare

MOST_OBJECTS = 256  # around the ego at once
STEPS = START_STEP + MAX_TICKS // 2 + 2  # one more than the evaluator allows, so that it ends the route
KEPT_WIDTH = 640  # pixels of the front camera


class LiveEpisode:
    """Every second tick is a step of the 10 Hz world. The first is step 10, with a standstill as its history.

    Args:
        route: The route that is being driven.
        first: Its first tick.
        observed: The policy's sensors.
        mounted: The policy's sensors, and any that are mounted only for recording.
        options: What to keep.
    """

    def __init__(
        self,
        route: BenchmarkRoute,
        first: Tick,
        observed: Sequence[rig.Sensor],
        mounted: Sequence[rig.Sensor],
        options: Options,
    ) -> None:
        boxes = first["boxes"]
        self.observer = rig.SensorObserver(observed, first["route"])
        self._builder = builder = SceneBuilder([boxes], first["road"], first["route"][:, :3], MOST_OBJECTS)
        frames, lights = [builder.objects.frame(boxes)], [builder.light_states(boxes)]
        start = builder.scenario(
            route.id, route.scenario_type, frames * (START_STEP + 2), lights * (START_STEP + 2)
        )
        self.scene = prepare(with_room(start, MOST_OBJECTS, STEPS), live=True)
        self._camera = rig.front_camera(mounted) if options.keep_front_camera else None
        self._images: list[bytes] = []
        self._motions: list[dict[str, list[float]]] = []
        self._recorder = None
        if options.record_clips:
            self._recorder = ClipRecorder(absolute(options.record_clips), route, observed, first)
        self.add(first, [0.0, 0.0, 0.0])

    @property
    def between_steps(self) -> bool:
        return len(self._motions) % 2 == 0

    def add(self, tick: Tick, pedals: Sequence[float]) -> None:
        """Record a tick, and the pedals that were applied before it."""
        self.tick = tick
        self._motions.append(tick["motion"])
        if self.between_steps:
            return
        if self._recorder:
            self._recorder.add(tick, pedals)
        if self._camera:
            image = tick["sensors"][self._camera]
            scale = KEPT_WIDTH / image.shape[1]
            self._images.append(
                cv2.imencode(".jpg", cv2.resize(image, None, fx=scale, fy=scale))[1].tobytes()
            )

    def frame(self, step: int) -> Array:
        """The latest tick's ego and other objects. This also writes its lights and kinds into the scene."""
        frame, scenario = self._builder.objects.frame(self.tick["boxes"]), self.scene.scenario
        sound = (np.abs(structured_to_unstructured(frame)) < limits.MAX_DISTANCE).all(axis=1)
        if not sound[0]:
            raise ProcessError(f"CARLA's physics has lost the ego: {self.tick['boxes'][0]}")
        frame = frame[sound]
        scenario.tracks.kinds[frame["track"]] = frame["kind"]
        self.scene.light_states[step] = scenario.lights.states[step] = self._builder.light_states(
            self.tick["boxes"]
        )
        return frame

    def extras(self) -> dict[str, Any]:
        """`motions` has `get_metric_info()` for each tick, and `carla_ids` an id for each track."""
        return {
            "motions": list(self._motions),
            "front_camera": list(self._images),
            "carla_ids": self._builder.objects.ids,
        }

    def finish(self, weather: str | None) -> Path | None:
        """Complete the clip, if one is being recorded."""
        recorder, self._recorder = self._recorder, None
        return recorder.finish(weather) if recorder else None

    def discard(self) -> None:
        if self._recorder:
            self._recorder.discard()
        self._recorder = None
