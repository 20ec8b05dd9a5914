"""The one episode loop: take a policy through a batch of episodes, and say what went wrong if it fails."""

import contextlib
import copy
import dataclasses
import errno
import functools
import hashlib
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from olcl_gym.agents.callables import ActionError, wrong_shape
from olcl_gym.agents.imagination import Imagination, can_imagine
from olcl_gym.agents.policy import Policy
from olcl_gym.conventions import PLAN_EVERY, Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import OlclError, describe
from olcl_gym.sim.drive import LONGEST_TRACE, Drive
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.step import DECIDE
from olcl_gym.sim.world import RUNNING

POLICY_ERROR, INVALID_ACTION, SIMULATOR_ERROR = "policy_error", "invalid_action", "simulator_error"
UNTIMED: AbstractContextManager = contextlib.nullcontext()
SAME_ACTION = 1e-4  # two calls of a network on a GPU may differ by this much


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


class CannotFork(OlclError):
    """A control policy cannot be rolled forward on the side. The message says why."""


def episode_seed(scenario_id: str, seed: int) -> int:
    """The seed of one scene's episodes. All policies and modes share it, so that they compare in pairs."""
    return int.from_bytes(hashlib.sha256(f"{seed} {scenario_id}".encode()).digest()[:4])


def start(simulator: Simulator, scenes: Sequence[Scene], seed: int) -> Any:
    """Load the scenes into the first envs, empty the rest, and return the first observations."""
    settings = simulator.settings
    for index, scene in enumerate(scenes):
        own_seed = episode_seed(scene.scenario.id, seed)
        offset = settings.start_offset(np.random.default_rng(own_seed)) if settings.shifts_start else None
        simulator.load(index, scene.starting_at(settings.start_step), offset, own_seed)
    for index in range(len(scenes), simulator.num_envs):
        simulator.unload(index)
    return simulator.reset()


class Driver:
    """A policy part of the way through a batch of episodes. `timer` is entered around each of its calls."""

    def __init__(
        self,
        simulator: Simulator,
        policy: Policy,
        scenes: Sequence[Scene],
        seed: int,
        deterministic: bool,
        timer: AbstractContextManager,
    ) -> None:
        self.simulator, self.policy, self.deterministic, self.timer = simulator, policy, deterministic, timer
        self.state, self.starts, self.running = None, np.ones(simulator.num_envs, bool), len(scenes)
        status = SIMULATOR_ERROR
        try:
            self.observations = start(simulator, scenes, seed)
            status = POLICY_ERROR
            policy.attach(simulator)
        except (Exception, SystemExit) as error:
            raise blame(status, error) from error

    def step(self) -> Step:
        """Ask the policy, and apply its actions. Raises `Failure` if either goes wrong."""
        step = Step(self.observations, *self._act(self.simulator.step))
        self.observations, self.running = step.next_observations, self.running - self.simulator.ended
        return step

    def plan(self) -> Array:
        """Ask a policy for its plans, and return the best of each, (B, H, 3), without taking the step."""
        self._act(functools.partial(self.simulator.action.apply, self.simulator.world))
        self.simulator.advance(DECIDE)
        return self.simulator.world.plan.copy()

    def _act(self, apply: Callable[[Array], Any]) -> tuple[Array, Any]:
        """The policy's actions, and what `apply` returns for them."""
        simulator, status = self.simulator, POLICY_ERROR
        try:
            with self.timer:
                returned, self.state = self.policy.predict(
                    self.observations, self.state, self.starts, self.deterministic
                )
            status, self.starts = SIMULATOR_ERROR, np.zeros(simulator.num_envs, bool)
            actions = checked_actions(simulator, returned, self.running)
            try:
                return actions, apply(actions)
            except ValueError:
                _check_actions(simulator, actions)
                raise
        except ActionError as error:
            raise Failure(INVALID_ACTION, str(error)) from error
        except (Exception, SystemExit) as error:
            raise blame(status, error) from error

    def take(self, count: int) -> None:
        """Take this many steps, or as many as the episodes have left."""
        for _ in range(count):
            if self.running:
                self.step()

    def plan_and_step(self, imagination: Imagination) -> Array:
        """Roll a copy of the policy forward from the present, take one real step, and return the plans.

        The copy's first action must be the one that the policy then takes. Otherwise the policy remembers
        something outside of what was copied, and this raises `CannotFork`.
        """
        imagination.branch_off()
        twin = copy.copy(self)
        twin.simulator, twin.observations = imagination.simulator, copy.deepcopy(self.observations)
        try:
            twin.policy, twin.state = self.policy.fork(self.state, self.simulator, twin.simulator)
        except Exception as error:
            raise CannotFork(f"its state cannot be copied ({describe(error)})") from error
        with keeping_random_state():
            first = twin.step().actions.copy()
            twin.take(imagination.steps - 1)
        if not np.allclose(first, self.step().actions, rtol=0, atol=SAME_ACTION):
            raise CannotFork("it acts differently after a copy of it has driven, so the two share some state")
        return imagination.plans()


def steps(
    simulator: Simulator,
    policy: Policy,
    scenes: Sequence[Scene],
    seed: int,
    deterministic: bool = True,
    timer: AbstractContextManager = UNTIMED,
) -> Iterator[Step]:
    """Run one episode in each scene, step by step. Raises `Failure` if any goes wrong."""
    driver = Driver(simulator, policy, scenes, seed, deterministic, timer)
    while driver.running:
        yield driver.step()


def drive_to_end(
    simulator: Simulator,
    policy: Policy,
    scenes: Sequence[Scene],
    seed: int,
    deterministic: bool = True,
    timer: AbstractContextManager = UNTIMED,
    rollouts: bool = True,
) -> Iterator[Drive]:
    """Take all of those `steps`. The drives are copied out of the simulator as they are asked for.

    In open loop, a control policy's plans are rolled out. They trace its commands instead if `rollouts` is
    off, if it cannot be forked, or if it is privileged, since a forecast has no log for it to read.
    """
    arguments = simulator, policy, scenes, seed, deterministic, timer
    if rollouts and not policy.privileged and can_imagine(simulator):
        try:
            return _with_rollouts(Driver(*arguments))
        except CannotFork as reason:
            warnings.warn(
                f"A control policy's open-loop plans are traced without feedback, since {reason}. Keep what "
                "it remembers in an object that can be copied, or in the state that `predict` returns.",
                stacklevel=2,
            )
    for _ in steps(*arguments):
        pass
    return map(simulator.drive, range(len(scenes)))


def _with_rollouts(driver: Driver) -> Iterator[Drive]:
    simulator, count, plans = driver.simulator, driver.running, []
    imagination = Imagination(simulator, count, LONGEST_TRACE)
    while driver.running:
        plans.append(driver.plan_and_step(imagination))
        driver.take(PLAN_EVERY - 1)

    def with_plans(index: int) -> Drive:
        drive = simulator.drive(index)
        made = plans[: len(range(drive.start_step, drive.last_step, PLAN_EVERY))]
        return dataclasses.replace(drive, planned=np.array([each[index] for each in made]), rolled_out=True)

    return map(with_plans, range(count))


def first_plans(
    simulator: Simulator,
    policy: Policy,
    scenes: Sequence[Scene],
    seed: int,
    length: int,
    deterministic: bool = True,
    timer: AbstractContextManager = UNTIMED,
) -> Array:
    """The plan that a policy makes at the start of each scene of an open loop, in the ego's frame.

    Returns:
        (scenes, H, 3) poses of the box centre at 10 Hz. H is `length`, unless the policy's plans are shorter.

    Raises:
        CannotFork: If a control policy is privileged, or needs its backend's own actions or observations.
    """
    driver = Driver(simulator, policy, scenes, seed, deterministic, timer)
    if simulator.action.follows_plans:
        return driver.plan()[: len(scenes), :length]
    if policy.privileged or not can_imagine(simulator):
        raise CannotFork("it needs more than a forecast can give it")
    # The real episodes go no further, so the policy itself can drive the forecast.
    imagination = Imagination(simulator, len(scenes), length)
    driver.simulator, driver.policy = imagination.simulator, policy.attach(imagination.simulator)
    imagination.branch_off()
    driver.take(length)
    return imagination.plans()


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


def checked_actions(simulator: Simulator, returned: Any, running: int) -> Array:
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
