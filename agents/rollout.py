"""The one episode loop: take a policy through a batch of episodes, and say what went wrong if it fails."""

import contextlib
import errno
import hashlib
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from olcl_gym.agents.callables import ActionError, wrong_shape
from olcl_gym.agents.policy import Policy
from olcl_gym.conventions import Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import OlclError, describe
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.world import RUNNING

POLICY_ERROR, INVALID_ACTION, SIMULATOR_ERROR = "policy_error", "invalid_action", "simulator_error"
UNTIMED: AbstractContextManager = contextlib.nullcontext()


class Step(NamedTuple):
    """One step of a batch. Its rewards and endings are in the simulator's world until the next."""

    observations: Any
    actions: Array
    next_observations: Any


class Failure(OlclError):
    """An episode did not run to its end."""

    def __init__(self, status: str, error: str) -> None:
        super().__init__(error)
        self.status, self.error = status, error


def episode_seed(scenario_id: str, seed: int) -> int:
    """The seed of one scene's episodes. All policies and modes share it, so that they compare in pairs."""
    return int.from_bytes(hashlib.sha256(f"{seed} {scenario_id}".encode()).digest()[:4])


def start(simulator: Simulator, scenes: Sequence[Scene], seed: int) -> Any:
    """Load the scenes into the first envs, empty the rest, and return the first observations."""
    settings = simulator.settings
    for index, scene in enumerate(scenes):
        offset = None
        if settings.shifts_start:
            offset = settings.start_offset(np.random.default_rng(episode_seed(scene.scenario.id, seed)))
        simulator.load(index, scene.starting_at(settings.start_step), offset)
    for index in range(len(scenes), simulator.num_envs):
        simulator.unload(index)
    return simulator.reset()


def steps(
    simulator: Simulator,
    policy: Policy,
    scenes: Sequence[Scene],
    seed: int,
    deterministic: bool = True,
    timer: AbstractContextManager = UNTIMED,
) -> Iterator[Step]:
    """Run one episode in each scene, step by step. Raises `Failure` if any goes wrong.

    `timer` is entered around each call of the policy.
    """
    status, state, running = SIMULATOR_ERROR, None, len(scenes)
    starts = np.ones(simulator.num_envs, bool)
    try:
        observations = start(simulator, scenes, seed)
        status = POLICY_ERROR
        policy.attach(simulator)
        while running:
            status = POLICY_ERROR
            with timer:
                returned, state = policy.predict(observations, state, starts, deterministic)
            status, starts = SIMULATOR_ERROR, np.zeros(simulator.num_envs, bool)
            actions = _as_actions(simulator, returned, running)
            try:
                step = Step(observations, actions, simulator.step(actions))
            except ValueError:
                _check_actions(simulator, actions)
                raise
            observations, running = step.next_observations, running - simulator.ended
            yield step
    except ActionError as error:
        raise Failure(INVALID_ACTION, str(error)) from error
    except (Exception, SystemExit) as error:
        raise blame(status, error) from error


def drive_to_end(
    simulator: Simulator,
    policy: Policy,
    scenes: Sequence[Scene],
    seed: int,
    deterministic: bool = True,
    timer: AbstractContextManager = UNTIMED,
) -> None:
    """Take all of those `steps`, and leave the finished episodes in the simulator."""
    for _ in steps(simulator, policy, scenes, seed, deterministic, timer):
        pass


def blame(status: str, error: BaseException) -> Failure:
    """An episode's failure. A full disk or memory is not the episode's fault, and stops the run instead."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        raise OlclError(
            f"{describe(error)}. Finished episodes are kept: make room, and run the same command "
            "with --resume."
        )
    if isinstance(error, OlclError):  # it was written for users, and may quote a log
        return Failure(status, str(error).encode(errors="backslashreplace").decode())
    return Failure(status, describe(error))


def _as_actions(simulator: Simulator, returned: Any, running: int) -> Array:
    """What a policy returned, as an array of numbers with zeros for the envs that are not running."""
    try:
        actions = np.asarray(returned)
    except Exception as error:
        raise ActionError(f"The policy returned a {type(returned).__name__} that is no array.") from error
    if actions.shape[:1] != (simulator.num_envs,):
        raise _wrong_shape(simulator, actions)
    if actions.dtype.kind not in "fiu":
        raise ActionError(f"The policy returned values of type {actions.dtype}, and not numbers.")
    if actions.dtype.kind == "f" and actions.dtype != np.float32:
        with np.errstate(over="ignore"):  # what overflows becomes infinite, which every kind refuses
            actions = actions.astype(np.float32)
    if running < simulator.num_envs:
        actions = actions.copy()
        actions[simulator.world.envs["status"] != RUNNING] = 0
    return actions


def _check_actions(simulator: Simulator, actions: Array) -> None:
    """After a step has raised, raise `ActionError` if it was the kind of action that refused these."""
    try:
        simulator.action.apply(simulator.world, actions)
    except ValueError as error:
        if actions.shape[1:] != simulator.action.space.shape:
            raise _wrong_shape(simulator, actions) from error
        step = simulator.world.envs["step"][0]
        if not np.isfinite(actions).all():
            raise ActionError(
                f"The policy returned NaN or infinity at step {step}, or a number too large for float32."
            ) from error
        raise ActionError(f"The policy returned {actions[0]} at step {step}. {error}") from error


def _wrong_shape(simulator: Simulator, actions: Array) -> ActionError:
    shape = (simulator.num_envs, *(simulator.action.space.shape or ()))
    return wrong_shape(actions, shape, f"batch of {simulator.settings.action} actions")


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
