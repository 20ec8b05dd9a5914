"""What live CARLA and clip replay have in common."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from olcl_gym.backends.bench2drive.rig import DATA_SET_RIG, Sensor, check_rig, sensor_space
from olcl_gym.conventions import Array
from olcl_gym.engine.backend import Backend
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.observations import NoObservation, ObservationKind
from olcl_gym.engine.settings import Settings
from olcl_gym.files import PathLike


@dataclass(frozen=True)
class Options:
    """The keyword arguments that `olcl/Bench2Drive-v0` has beyond those of every env.

    Attributes:
        sensors: The rig, as a Leaderboard agent's `sensors()` gives it. With `observation="sensors"`
            the default is the data set's six cameras, GNSS, IMU and speedometer; otherwise none.
        routes: A route file. By default, the checkout's bench2drive220.xml.
        route_ids: Which of its routes: ids, "dev10" or "balanced:N". By default, all.
        root: The Bench2Drive checkout. By default, $BENCH2DRIVE_ROOT.
        carla_root: CARLA's folder. By default, $CARLA_ROOT.
        python: The evaluator's interpreter. By default, $BENCH2DRIVE_PYTHON.
        server: "HOST:PORT" of a running server to use. By default, one is launched.
        gpu: The graphics adapter of a server that is launched.
        traffic_seed: The traffic manager's seed. Official runs use 0.
        timeout: Seconds for which the server may take to start, to load a town or to tick.
        logs: A folder to keep the server's and the evaluator's output in.
        record_clips: A folder in which each finished drive is saved as a clip.
        keep_front_camera: Whether `Drive.extras["front_camera"]` keeps a small JPEG of each step.
        scenarios: In open loop, a clip, a folder of clips, or a list of those.
        maps: A folder of TownNN.xodr files for clips. By default, CARLA's.
        plan_origin: Metres ahead of the car's centre of the point at which L2 is measured.
    """

    sensors: Sequence[Sensor] | None = None
    routes: PathLike | None = None
    route_ids: str | int | Iterable[str | int] | None = None
    root: PathLike | None = None
    carla_root: PathLike | None = None
    python: PathLike | None = None
    server: str | None = None
    gpu: int = 0
    traffic_seed: int = 0
    timeout: float = 600.0
    logs: PathLike | None = None
    record_clips: PathLike | None = None
    keep_front_camera: bool = False
    scenarios: PathLike | Iterable[PathLike] | None = None
    maps: PathLike | None = None
    plan_origin: float = 0.0


class SensorObservation(NoObservation):
    """The rig's readings, as a batch of one."""

    def __init__(self, backend: "Bench2DriveBackend") -> None:
        self.backend, self.space = backend, sensor_space(backend.sensors)

    def observe(self, batch: Batch, vectors: Array) -> Any:
        readings = self.backend.sense()
        return {
            name: [part] if isinstance(part, str) else np.asarray(part)[None]
            for name, part in readings.items()
        }


class Bench2DriveBackend(Backend):
    """A backend for one env, whose episodes are routes or clips."""

    restorable = False
    moves_ego = True
    between_steps = False  # the latest step was a 20 Hz tick that the 10 Hz world does not see

    def __init__(self, settings: Settings, options: Options) -> None:
        super().__init__(settings, 1)
        self.options = options
        default = DATA_SET_RIG if settings.observation == "sensors" else ()
        self.sensors = check_rig(default if options.sensors is None else options.sensors)

    def own_observations(self) -> dict[str, Callable[[], ObservationKind]]:
        return {"sensors": lambda: SensorObservation(self)}

    @abstractmethod
    def sense(self) -> dict[str, Any]:
        """The present `sensors` observation."""
