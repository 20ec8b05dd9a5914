"""`olcl/Bench2Drive-v0`: live CARLA under the official evaluator, or its clips in open loop."""

import dataclasses
from typing import Any

import numpy as np

from olcl_gym.backends.bench2drive.base import Bench2DriveBackend, Options
from olcl_gym.backends.bench2drive.live import LiveBackend
from olcl_gym.backends.bench2drive.replay import ReplayBackend
from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, REACTIVE
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.single import DriveEnv
from olcl_gym.errors import SettingsError

# The evaluator decides when a route is over, and the official L2 looks 2 s ahead.
DEFAULTS = {"terminate_on": (), "horizon": 2.0}
NO_START_STEP = "A Bench2Drive route or clip is driven from its beginning, so start_step does not apply."
NO_NONREACTIVE = (
    "CARLA has no nonreactive mode: its traffic and scenarios react to the ego, and have no log to replay. "
    "Use reactive, or give recorded clips as scenarios to the built-in engine."
)


class Bench2DriveEnv(DriveEnv):
    """One route or clip per episode. It takes the fields of `Options`, and the arguments of every env.

    A step is 0.1 s, except with `observation="sensors"` and `action="pedals"`, where it is CARLA's own
    0.05 s tick. In closed loop, the last step's info has the evaluator's `record`, and a `failure` if
    the server or the evaluator died or hung; the next reset then starts both again.
    """

    def __init__(self, mode: str | None = None, render_mode: str | None = None, **arguments: Any) -> None:
        own = [field.name for field in dataclasses.fields(Options) if field.name in arguments]
        self.options = Options(**{name: arguments.pop(name) for name in own})
        self._mode_is_chosen = mode is not None
        super().__init__(
            render_mode=render_mode, backend=self._make_backend, mode=mode or REACTIVE, **DEFAULTS | arguments
        )

    def _make_backend(self, settings: Settings, _num_envs: int) -> Bench2DriveBackend:
        if settings.mode == NONREACTIVE:
            raise SettingsError(NO_NONREACTIVE)
        if settings.start_step is not None:
            raise SettingsError(NO_START_STEP)
        if any(settings.start_noise) or settings.traffic != Settings.traffic:
            raise SettingsError(
                "Bench2Drive places the ego and drives the traffic, so start_noise and traffic do not apply."
            )
        return (ReplayBackend if settings.mode == OPEN_LOOP else LiveBackend)(settings, self.options)

    @property
    def backend(self) -> Bench2DriveBackend:
        assert isinstance(self.simulator.backend, Bench2DriveBackend)
        return self.simulator.backend

    def set_mode(self, mode: str, **settings: Any) -> None:
        """Choose the mode, as the mode wrappers do. Until one is chosen, the env is live."""
        if self._mode_is_chosen:
            super().set_mode(mode, **settings)
        else:
            self._rebuild(dataclasses.replace(self.settings, mode=mode, **settings), True)
        self._mode_is_chosen = True

    def load_scene(
        self,
        index: int,
        rng: np.random.Generator,
        scenario_id: str | None = None,
        start_step: int | None = None,
    ) -> None:
        """Start the route or clip with this id, or a random one."""
        if start_step is not None:
            raise SettingsError(NO_START_STEP)
        ids = self.backend.episode_ids
        chosen = ids[rng.integers(len(ids))] if scenario_id is None else str(scenario_id)
        if chosen not in ids:
            raise SettingsError(
                f"{chosen!r} is none of this env's {len(ids)} routes or clips, such as {ids[0]!r}."
            )
        self.simulator.load(index, self.backend.begin(index, chosen))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply one action."""
        observation, reward, terminated, truncated, info = super().step(action)
        if terminated or truncated:
            info |= self.backend.outcome(0)
        if self.backend.between_steps and self.reward is not None:  # it would pay the latest step again
            reward, info["reward_terms"] = 0.0, dict.fromkeys(info["reward_terms"], 0.0)
        return observation, reward, terminated, truncated, info

    def abandon(self) -> dict[str, Any]:
        """End a live route because the policy has failed, and return what its last info would have added."""
        self.needs_reset = True
        self.backend.abandon(0)
        return self.backend.outcome(0)
