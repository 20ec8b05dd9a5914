"""The policy that passes `sensors` observations to a hosted agent, and returns its control or its plan."""

import contextlib
import functools
import os
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from olcl_gym.agents.policy import Policy
from olcl_gym.backends.bench2drive import rig
from olcl_gym.backends.bench2drive.base import Bench2DriveBackend
from olcl_gym.backends.bench2drive.installation import find_python, import_paths
from olcl_gym.backends.bench2drive.processes import Guest, ProcessError
from olcl_gym.conventions import Array
from olcl_gym.engine.observations import observation_of
from olcl_gym.errors import SettingsError
from olcl_gym.files import PathLike, absolute
from olcl_gym.scenarios.readers.carla.clips import to_gps

# Each matrix turns a plan's two columns into x forward and y left.
PLAN_AXES = {
    "right-forward": [[0, -1], [1, 0]],
    "forward-right": [[1, 0], [0, -1]],
    "forward-left": [[1, 0], [0, 1]],
}
_CRAWL = 0.5  # m/s
# An agent lists its sensors only after `setup`, which may need a route, so it is first given this one.
_SAMPLE_ROUTE = np.array([[x, 0, 0, 0, 0, 0, *to_gps(x, 0), 4] for x in range(100)], float)


@dataclass(frozen=True)
class AgentSettings:
    """How to run an agent, and where to find its plan."""

    file: PathLike  # the module with get_entry_point()
    config: str = ""  # for setup(); "+" and a name for the drive are appended, as by the evaluator
    python: PathLike | None = None  # by default $BENCH2DRIVE_AGENT_PYTHON, or else $BENCH2DRIVE_PYTHON
    cwd: PathLike = "."
    paths: Sequence[PathLike] = ()  # added to its import path
    variables: Mapping[str, str] = field(default_factory=dict)  # added to its environment
    plan: Sequence[str] = ()  # dotted paths into the agent, to points or lists of points, in order
    plan_axes: str = "right-forward"  # one of PLAN_AXES
    plan_points: int = 6
    plan_interval: float = 0.5  # s between the plan's points, and before the first
    plan_origin: float = 0.0  # m ahead of the car's centre of the point whose path the plan is
    timeout: float = 600.0  # s for loading the model, or for one step
    log: PathLike | None = None  # for its output; by default in the attached env's `logs`, or not kept


class LeaderboardAgent(Policy):
    """A hosted agent's controls, for one env at a time. The agent's process starts when first needed.

    A crash, a hang or output that is not finite raises `ProcessError`; the next episode starts afresh.
    """

    observation = "sensors"
    action = "pedals"
    batched = False

    def __init__(self, settings: AgentSettings) -> None:
        if not absolute(settings.file).is_file():
            raise SettingsError(f"There is no agent file {settings.file}.")
        if settings.plan_axes not in PLAN_AXES:
            raise SettingsError(
                f"plan_axes must be one of {', '.join(PLAN_AXES)}, not {settings.plan_axes!r}."
            )
        self.settings = settings
        self.plan: Array | None = None  # (plan_points, 3) x, y and heading, if the last step made a new one
        self._python = find_python(settings.python or os.environ.get("BENCH2DRIVE_AGENT_PYTHON"))
        self._scratch = tempfile.TemporaryDirectory(prefix="olcl-agent-")
        self._host: Guest | None = None
        self._logs: PathLike | None = None  # the attached env's folder
        self._last_time = np.inf  # no route is under way

    def __reduce__(self) -> tuple:
        """A copy has the same settings, and starts a process of its own."""
        return type(self), (self.settings,), {"sensors": self.sensors} if "sensors" in vars(self) else None

    def attach(self, env: Any) -> Self:
        """Write the agent's output beside the env's logs, if it keeps any. Attaching is optional."""
        backend = getattr(getattr(env, "unwrapped", env), "backend", None)
        if not isinstance(backend, Bench2DriveBackend):
            raise SettingsError("A Leaderboard agent needs cameras, which only --backend bench2drive has.")
        if backend.options.logs != self._logs:
            self.close()
            self._logs = backend.options.logs
        return self

    @functools.cached_property
    def sensors(self) -> list[rig.Sensor]:
        """The agent's rig, for the env's `sensors=`. Asking loads its model."""
        return rig.check_rig(self._start(_SAMPLE_ROUTE))

    @property
    def env_settings(self) -> dict[str, Any]:  # type: ignore[override]
        """The arguments that make `olcl/Bench2Drive-v0` fit this policy."""
        return {"observation": self.observation, "action": self.action, "sensors": self.sensors}

    @property
    def files(self) -> list[Path]:
        """Its module, and the parts of its config, which may name a checkpoint."""
        settings = self.settings
        return [
            absolute(settings.file),
            *(absolute(settings.cwd) / name for name in settings.config.split("+")),
        ]

    @property
    def identity(self) -> str:
        """The settings that decide how it drives. A run is resumed only with the same."""
        return repr(replace(self.settings, timeout=0, log=None))

    @property
    def planner(self) -> "AgentPlanner":
        """The same agent as a policy that returns its plans, for open loop."""
        return AgentPlanner(self)

    def predict(
        self,
        observation: Mapping[str, Any],
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        """Throttle, steer and brake, followed by reverse and hand brake if the agent uses either.

        It takes one observation or a batch of one, and answers in the same form.
        """
        if _is_batch(observation):
            pedals, state = self.predict(observation_of(observation, 0), state, episode_start)
            return pedals[None], state
        sensors, time = self.sensors, float(observation["time"][0])
        route = observation["route"]
        if np.any(episode_start) or time <= self._last_time or not np.array_equal(route, self._route):
            self._start(route)
        self._last_time = time
        answer = self._ask(
            "step",
            time=time,
            sensors=rig.as_leaderboard_input(sensors, observation),
            motion=dict(zip(rig.MOTION, observation["motion"].tolist(), strict=True)),
        )
        for name, values in answer.items():
            if values is not None and not np.isfinite(values).all():
                raise ProcessError(f"The agent's {name} at {time:.2f} s held {values.tolist()}.")
        self.plan = None if answer["plan"] is None else self._trajectory(answer["plan"])
        pedals = answer["pedals"].astype(np.float32)
        return (pedals if pedals[3:].any() else pedals[:3]), state

    def _start(self, route: Array) -> list[rig.Sensor]:
        """Have a new instance of the agent set itself up, and return its rig."""
        self._last_time, self._route = np.inf, route
        config = f"{self.settings.config}+olcl_{uuid.uuid4().hex[:12]}"
        return self._ask("start", route=route, config=config, plan_paths=list(self.settings.plan))["sensors"]

    def _ask(self, request: str, **arguments: Any) -> dict[str, Any]:
        host = self._host = self._host or self._launch()
        try:
            answer = host.ask({"request": request, **arguments})
            if answer is None:
                raise host.failure("crashed")
        except BaseException:  # including Ctrl-C: a late answer would be mistaken for the next one
            self._kill()
            raise
        return answer

    def _launch(self) -> Guest:
        settings = self.settings
        leaderboard = import_paths(os.environ.get("BENCH2DRIVE_ROOT"), os.environ.get("CARLA_ROOT"))
        return Guest(
            "The agent",
            self._python,
            ["olcl_host.py", absolute(settings.file)],
            log=absolute(settings.log or Path(self._logs or self._scratch.name, f"agent_{os.getpid()}.log")),
            cwd=absolute(settings.cwd),
            paths=[*map(absolute, settings.paths), *leaderboard],
            variables=settings.variables,
            timeout=settings.timeout,
        )

    def _trajectory(self, points: Array) -> Array:
        """The agent's points as poses of the box centre."""
        settings = self.settings
        if len(points) != settings.plan_points:
            raise ProcessError(
                f"The agent's plan has {len(points)} points, but plan_points is {settings.plan_points}."
            )
        path = np.vstack([[0, 0], points @ PLAN_AXES[settings.plan_axes]])
        headings = [0.0]
        for forward, left in np.gradient(path, settings.plan_interval, axis=0)[1:]:
            # At a crawl the points are mostly noise, so the heading is held.
            headings.append(np.arctan2(left, forward) if np.hypot(forward, left) > _CRAWL else headings[-1])
        swing = np.column_stack([np.cos(headings) - 1, np.sin(headings)])
        return np.column_stack([path - settings.plan_origin * swing, headings])[1:].astype(np.float32)

    def _kill(self) -> None:
        if self._host:
            self._host.stop()
        self._host, self._last_time = None, np.inf

    def close(self) -> None:
        """Let the agent run its `destroy`, and end its process."""
        if self._host:
            with contextlib.suppress(ProcessError):
                self._ask("stop")
        self._kill()
        self._logs = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AgentPlanner(Policy):
    """Returns an agent's plan as a trajectory action: all NaN at steps where it makes no new one."""

    observation = "sensors"
    action = "trajectory"
    batched = False

    def __init__(self, agent: LeaderboardAgent) -> None:
        if not agent.settings.plan:
            raise SettingsError(
                f"Open loop scores plans, and nothing says where {agent.settings.file} keeps its own. "
                "Set AgentSettings.plan, or run it in closed loop only."
            )
        self.agent = agent

    @property
    def env_settings(self) -> dict[str, Any]:  # type: ignore[override]
        """The arguments that make `olcl/Bench2Drive-v0` fit this policy."""
        settings = self.agent.settings
        plan = {
            "plan_steps": settings.plan_points,
            "plan_dt": settings.plan_interval,
            "plan_origin": settings.plan_origin,
        }
        return {**self.agent.env_settings, "action": self.action, **plan}

    @property
    def files(self) -> list[Path]:
        """The agent's files."""
        return self.agent.files

    @property
    def identity(self) -> str:
        """The agent's settings."""
        return self.agent.identity

    def attach(self, env: Any) -> Self:
        self.agent.attach(env)
        return self

    def predict(
        self,
        observation: Mapping[str, Any],
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        """The agent's new plan, for one observation or a batch of one."""
        _, state = self.agent.predict(observation, state, episode_start, deterministic)
        plan = self.agent.plan
        if plan is None:
            plan = np.full((self.agent.settings.plan_points, 3), np.nan, np.float32)
        return (plan[None] if _is_batch(observation) else plan), state

    def close(self) -> None:
        """End the agent's process."""
        self.agent.close()


def _is_batch(observation: Mapping[str, Any]) -> bool:
    return np.ndim(observation["time"]) == 2
