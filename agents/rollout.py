"""Take a policy through a batch of episodes, reproducibly, and say what went wrong if it fails."""

import contextlib
import errno
import hashlib
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from olcl_gym.agents.callables import ActionError, wrong_shape
from olcl_gym.agents.policy import Policy
from olcl_gym.conventions import Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import OlclError, describe
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.world import RUNNING

POLICY_ERROR, INVALID_ACTION, SIMULATOR_ERROR = "policy_error", "invalid_action", "simulator_error"


class Failure(OlclError):
    """An episode did not run to its end."""

    def __init__(self, status: str, error: str) -> None:
        super().__init__(error)
        self.status, self.error = status, error


def episode_seed(scenario_id: str, seed: int) -> int:
    """The seed of one scene's episodes. Policies and modes share it, to be compared in pairs."""
    return int.from_bytes(hashlib.sha256(f"{seed} {scenario_id}".encode()).digest()[:4])


def start(simulator: Simulator, scenes: Sequence[Scene], seed: int) -> Any:
    """Load the scenes into the first envs, empty the rest, and return the first observations."""
    settings = simulator.settings
    for index, scene in enumerate(scenes):
        offset = None
        if settings.shifts_start:
            offset = settings.start_offset(np.random.default_rng(episode_seed(scene.scenario.id, seed)))
        simulator.load(index, scene, offset)
    for index in range(len(scenes), simulator.num_envs):
        simulator.unload(index)
    return simulator.reset()


def drive_to_end(
    simulator: Simulator, policy: Policy, scenes: Sequence[Scene], seed: int, deterministic: bool = True
) -> None:
    """Run one episode in each scene, and leave them in the simulator. Raises `Failure` if any goes wrong."""
    status, state, running = SIMULATOR_ERROR, None, len(scenes)
    starts = np.ones(simulator.num_envs, bool)
    try:
        observations = start(simulator, scenes, seed)
        status = POLICY_ERROR
        policy.attach(simulator)
        while running:
            status = POLICY_ERROR
            actions, state = policy.predict(observations, state, starts, deterministic)
            status, starts = SIMULATOR_ERROR, np.zeros(simulator.num_envs, bool)
            observations = simulator.step(_checked(simulator, actions, running))
            running -= simulator.ended
    except ActionError as error:
        raise Failure(INVALID_ACTION, str(error)) from error
    except (Exception, SystemExit) as error:
        raise blame(status, error) from error


def blame(status: str, error: BaseException) -> Failure:
    """An episode's failure. A full disk or memory is not the episode's fault, and stops the run instead."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        raise OlclError(
            f"{describe(error)}. Finished episodes are kept: make room, and run the same command again."
        )
    return Failure(status, describe(error))


def _checked(simulator: Simulator, actions: Any, running: int) -> Array:
    actions, space = np.asarray(actions), simulator.action.space
    if actions.shape != (shape := (simulator.num_envs, *(space.shape or ()))):
        raise wrong_shape(actions, shape, f"batch of {simulator.settings.action} actions")
    if actions.dtype.kind not in "fiu":
        raise ActionError(f"The policy returned values of type {actions.dtype}, and not numbers.")
    if running < simulator.num_envs:  # what the policy makes of an empty or ended env does not count
        actions = actions.copy()
        actions[simulator.world.envs["status"] != RUNNING] = 0
    if not np.isfinite(actions).all():
        step = simulator.world.envs["step"][0]
        raise ActionError(f"The policy returned NaN or infinity at step {step}.")
    if isinstance(space, spaces.Discrete) and not all(map(space.contains, actions.tolist())):
        raise ActionError(
            f"The policy returned {actions[0]}, and not a whole number from 0 to {space.n - 1}."
        )
    return actions


def seed_everything(seed: int) -> None:
    """Seed the global generators that a policy may draw from."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def random_state() -> tuple:
    """A value that changes whenever one of those generators is drawn from."""
    _, keys, *rest = np.random.get_state()
    torch = sys.modules.get("torch")
    return (
        random.getstate(),
        np.asarray(keys).tobytes(),
        rest,
        torch and torch.get_rng_state().numpy().tobytes(),
    )


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    """Put those generators back afterwards, so that evaluating in the middle of training changes nothing."""
    python, numpy, torch = random.getstate(), np.random.get_state(), sys.modules.get("torch")
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, python)
        restore.callback(np.random.set_state, numpy)
        if torch:
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield
