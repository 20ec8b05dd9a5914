"""Closed loop: the official evaluator and CARLA move the world."""

import contextlib
import copy
import functools
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gymnasium.error import ResetNeeded

from olcl_gym.backends.bench2drive import rig
from olcl_gym.backends.bench2drive.base import Bench2DriveBackend, Options
from olcl_gym.backends.bench2drive.episode import LiveEpisode
from olcl_gym.backends.bench2drive.evaluator import (
    SIMULATION_CRASHED,
    EvaluatorSettings,
    RouteRun,
    unscored_record,
)
from olcl_gym.backends.bench2drive.installation import DEFAULT_ROUTES, Installation, find_checkout
from olcl_gym.backends.bench2drive.pedals import PedalController, Pedals
from olcl_gym.backends.bench2drive.processes import ProcessError
from olcl_gym.backends.bench2drive.server import Server
from olcl_gym.bench2drive.records import parse_record
from olcl_gym.bench2drive.routes import BenchmarkRoute, read_routes, select_routes
from olcl_gym.conventions import Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.settings import Settings
from olcl_gym.files import absolute
from olcl_gym.sim.external import place_traffic
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.step import OBSERVE
from olcl_gym.sim.world import ENDED

_OUT_OF_TIME = ("Failed - TickRuntime", "Failed - Agent timed out")
_FRONT_CAMERA = rig.mounted(rig.CAMERA, "olcl_front", x=0.8, z=1.6, width=640, height=360, fov=90)


def route_file(options: Options) -> Path:
    return absolute(options.routes) if options.routes else find_checkout(options.root) / DEFAULT_ROUTES


class LiveBackend(Bench2DriveBackend):
    """Nothing starts before the first route. The server is kept from route to route, until it fails."""

    def __init__(self, settings: Settings, options: Options) -> None:
        super().__init__(settings, options)
        # Leaderboard agents act at every tick. Everything else runs at the 10 Hz of our other envs.
        self._every_tick = (settings.observation, settings.action) == ("sensors", "pedals")
        self._rig = list(self.sensors)
        cameras = sum(sensor["type"] == rig.CAMERA for sensor in self._rig)
        if options.keep_front_camera and not rig.front_camera(self._rig) and cameras < rig.MOST_CAMERAS:
            self._rig.append(_FRONT_CAMERA)
        self._scratch: tempfile.TemporaryDirectory | None = None
        self._server: Server | None = None
        self._run: RouteRun | None = None
        self._episode: LiveEpisode | None = None
        self._outcome: dict[str, Any] = {}

    @functools.cached_property
    def routes(self) -> dict[str, BenchmarkRoute]:
        chosen = select_routes(read_routes(route_file(self.options)), self.options.route_ids)
        return {route.id: route for route in chosen}

    @property
    def episode_ids(self) -> list[str]:
        return list(self.routes)

    def own_actions(self) -> dict[str, type[ActionKind]]:
        return {"pedals": Pedals}

    def begin(self, index: int, episode_id: str) -> Scene:
        """Raises `ProcessError` if the server or the evaluator does not get as far as the first tick."""
        with contextlib.suppress(ProcessError):
            self._leave_route()
        self._route, self._outcome, self._controller = self.routes[episode_id], {}, PedalController()
        with self._stopping_on_error():
            self._run = self._start_evaluator()
            self._episode = LiveEpisode(self._route, self._run.begin(), self.sensors, self._rig, self.options)
        return self._episode.scene

    def _start_evaluator(self) -> RouteRun:
        options = self.options
        installation = Installation.find(options.root, options.carla_root, options.python)
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="olcl-carla-")
        logs = absolute(options.logs or self._scratch.name)
        self._server = self._server or Server(
            installation.carla_root, options.server, options.gpu, logs, options.timeout
        )
        self._server.start()
        settings = EvaluatorSettings(
            installation, route_file(options), self._rig, options.traffic_seed, options.timeout
        )
        return RouteRun(settings, self._route, self._server, Path(self._scratch.name), logs)

    def move(self, batch: Batch) -> None:
        """Drive for a tick or two. If the server or the evaluator fails, the route ends as crashed."""
        if self._run is None:
            raise ResetNeeded("Call reset() first: the route was interrupted.")
        try:
            with self._stopping_on_error():
                self._drive(batch)
        except ProcessError as error:
            self._end_as_crashed(error)

    def judge(self, batch: Batch, vectors: Array) -> int:
        """The engine pays each 10 Hz step. The evaluator ends the route, and says whether it succeeded."""
        assert self._episode
        world = batch.world
        self.between_steps = self._run is not None and self._episode.between_steps
        if self._run is None or self.between_steps:  # the 10 Hz world has not moved
            world.rewards[0] = world.events["advance"][0] = 0
        elif super().judge(batch, vectors):
            self.abandon(0)  # a failure in `terminate_on` has ended the episode
        if self._run is None and world.envs["status"][0] != ENDED:
            self._end_episode(batch, vectors)
        world.envs["succeeded"][0] = self._outcome.get("is_success", False)
        return int(self._run is None)

    def _drive(self, batch: Batch) -> None:
        episode, world = self._episode, batch.world
        assert self._run and episode
        while True:
            pedals = self._pedals(batch, episode)
            tick = self._run.apply(pedals)
            if tick is None:
                assert self._run.record
                skipped = "\n".join(self._run.skipped_scenarios())
                return self._end(self._run.record, **({"warning": skipped} if skipped else {}))
            episode.add(tick, pedals)
            if not episode.between_steps:
                break
            if self._every_tick:
                return None
        step = int(world.envs["step"][0]) + 1
        frame = episode.frame(step)
        world.ego[0, step] = frame[0]
        return place_traffic(world, 0, frame[1:])

    def _pedals(self, batch: Batch, episode: LiveEpisode) -> Sequence[float]:
        if isinstance(batch.action, Pedals):
            return batch.action.pressed
        acceleration, curvature, _ = batch.world.command[0].tolist()
        yaw_rate = -math.radians(episode.tick["motion"]["angular_velocity"][2])
        return self._controller.pedals(acceleration, curvature, episode.tick["boxes"][0]["speed"], yaw_rate)

    def _end_episode(self, batch: Batch, vectors: Array) -> None:
        """The evaluator shows nothing after a route's last control, so the last observation is repeated."""
        world, record = batch.world, parse_record(self._outcome["record"])
        world.truncated[0] = record.interrupted or record.status in _OUT_OF_TIME
        world.terminated[0] = not world.truncated[0]
        world.envs["status"][0] = ENDED
        batch.advance(OBSERVE, vectors)

    def abandon(self, index: int) -> None:
        """End the route under way, if any, with the record that an agent's crash gets."""
        try:
            if record := self._leave_route(keep_clip=True):
                self._end(record)
        except ProcessError as error:
            self._end_as_crashed(error)

    def _end_as_crashed(self, error: ProcessError) -> None:
        self._end(unscored_record(self._route, SIMULATION_CRASHED), failure=str(error))

    def _leave_route(self, keep_clip: bool = False) -> dict[str, Any] | None:
        if self._episode and not keep_clip:
            self._episode.discard()
        if self._run is None:
            return None
        with self._stopping_on_error():
            self._run.abandon()
        run, self._run = self._run, None
        return run.record

    def _end(self, record: dict[str, Any], **more: str) -> None:
        assert self._episode
        self._run, self.between_steps = None, False
        self._outcome = {"record": record, "is_success": parse_record(record).success, **more}
        if "failure" in more:
            self._episode.discard()
        elif clip := self._episode.finish(record["weather_id"]):
            self._outcome["clip"] = str(clip)

    @contextlib.contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """After a fault or Ctrl-C, the server's state is unknown, so the next route gets a new one."""
        try:
            yield
        except BaseException:
            self._stop_processes()
            raise

    def _stop_processes(self) -> None:
        for process in (self._run, self._server):
            if process:
                process.stop()
        self._run = None

    def sense(self) -> dict[str, Any]:
        assert self._episode
        observation = self._episode.observer.observe(self._episode.tick)
        return observation if self._run else copy.deepcopy(observation)

    def outcome(self, index: int) -> dict[str, Any]:
        return copy.deepcopy(self._outcome)

    def extras(self, index: int) -> dict[str, Any]:
        return {**self._outcome, **(self._episode.extras() if self._episode else {})}

    def close(self) -> None:
        if self.options.server:  # a server that we did not launch is left empty, and not waiting for ticks
            with contextlib.suppress(ProcessError):
                self._leave_route()
        self._stop_processes()
        if self._episode:
            self._episode.discard()
        if self._scratch:
            self._scratch.cleanup()
        self._scratch = self._server = None
