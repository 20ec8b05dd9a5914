"""Any policy as traffic: every other vehicle that moves is an agent, with its own route and observation."""

import copy
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from olcl_gym.agents.adapters import IMPORT_PATH, as_policy, import_object
from olcl_gym.agents.declarations import declared_settings
from olcl_gym.agents.policy import Policy
from olcl_gym.agents.rollout import checked_actions
from olcl_gym.backends.multi import GroupMember
from olcl_gym.conventions import Array
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.casts import MAX_AGENTS, Cast, cast_of, pooled_cast
from olcl_gym.engine.groups import Groups
from olcl_gym.engine.settings import POLICY_SETTINGS, Settings
from olcl_gym.engine.traffic_policy import TRAFFIC_NAMES, DrivenTraffic, TrafficMover
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import OlclError, SettingsError, describe
from olcl_gym.files import name_of
from olcl_gym.sim.groups import collect, publish
from olcl_gym.sim.stages import Stage, stage_table
from olcl_gym.sim.step import JUDGE
from olcl_gym.sim.world import EMPTY, FAITHFUL_TRAFFIC, RUNNING


def as_traffic(spec: Any) -> Any:
    """The value of `Settings.traffic` for what a user gives as `traffic=`.

    A traffic model's name, and a function that declares nothing and so takes a `TrafficView`, stay as they
    are. Anything else that `as_policy` takes drives the cars as a policy, and a list of those is a mix.
    """
    if isinstance(spec, str) and IMPORT_PATH.fullmatch(spec):
        spec = import_object(spec)
    if isinstance(spec, list | tuple):
        return PolicyTraffic(*spec)
    is_name = isinstance(spec, str) and spec in TRAFFIC_NAMES
    is_function = callable(spec) and not (isinstance(spec, type) or _declares_a_policy(spec))
    return (
        spec if is_name or is_function or isinstance(spec, Mapping | DrivenTraffic) else PolicyTraffic(spec)
    )


def _declares_a_policy(spec: Any) -> bool:
    is_model = any(hasattr(spec, name) for name in ("predict", "state_dict", "batched"))
    return is_model or bool(declared_settings(spec))


def _policy_or_faithful(spec: Any) -> Policy | None:
    try:
        return None if isinstance(spec, str) and spec == "faithful" else as_policy(spec)
    except SettingsError as error:
        names = ", ".join(TRAFFIC_NAMES)
        raise SettingsError(
            f"Unknown traffic {name_of(spec)!r}: it is none of {names}, and no policy that loads. {error}"
        ) from error


class PolicyTraffic(DrivenTraffic):
    """Policies that share the cars between them at random, in equal parts. A car's part never changes.

    Args:
        policies: Anything that `as_policy` takes, so "idm" is the baseline here. Repeat one to give it a
            larger part. The part of "faithful" stays faithful traffic, as all do who cannot be agents.
        deterministic: What `predict` is told.
    """

    def __init__(self, *policies: Any, deterministic: bool = True) -> None:
        if not policies:
            raise SettingsError("A mix of traffic needs at least one policy.")
        self.specs, self.deterministic = policies, deterministic
        self.policies = list(map(_policy_or_faithful, policies))

    def __repr__(self) -> str:
        return "+".join(map(name_of, self.specs))

    def mover(self, num_envs: int) -> TrafficMover:
        return _Mover(self, num_envs)

    def part_of(self, scenario_id: str, track_id: str) -> int:
        """Which of the policies drives a car."""
        return zlib.crc32(f"{scenario_id} {track_id}".encode(errors="replace")) % len(self.policies)


class _Cars:
    """A batch of cars that one policy drives. A policy's state has a row for each, so it never grows."""

    def __init__(self, policy: Policy, count: int, groups: Groups, threads: int) -> None:
        chosen = {name: value for name, value in policy.env_settings.items() if name in POLICY_SETTINGS}
        self.backend = GroupMember(Settings(terminate_on=(), **chosen), count, groups)
        self.simulator = make_simulator(self.backend.settings, count, lambda *_: self.backend, threads, False)
        self.policy, self.state = copy.copy(policy).attach(self.simulator), None

    @property
    def status(self) -> Array:
        return self.simulator.world.envs["status"]

    def move(self, deterministic: bool) -> None:
        simulator = self.simulator
        observations, envs = simulator.reset(), simulator.world.envs
        starts = (envs["step"] == envs["start"]) | (envs["status"] != RUNNING)
        returned, self.state = self.policy.predict(observations, self.state, starts, deterministic)
        running = int(np.count_nonzero(envs["status"] == RUNNING))
        simulator.action.apply(simulator.world, checked_actions(simulator, returned, running))
        self.backend.move(simulator)


class _Mover(TrafficMover):
    """Moves the traffic of one batch. Env i's scene is group i, and its ego is the lead."""

    restorable = False

    def __init__(self, traffic: PolicyTraffic, num_envs: int) -> None:
        self._traffic, self._groups = traffic, Groups(num_envs, FAITHFUL_TRAFFIC)
        self._egos = self._groups.new_seats(num_envs)
        self._cars: list[list[_Cars]] = [[] for _ in traffic.policies]  # by policy

    def move(self, batch: Batch) -> None:
        envs = batch.world.envs
        running = envs["status"] == RUNNING
        starting = running & (envs["step"] == envs["start"])
        for cars in (cars for each in self._cars for cars in each):
            seats = cars.backend.seats
            cars.backend.retire(cars.simulator)
            is_over = ~seats["is_driving"] | (starting | ~running)[seats["group"]]
            cars.status[is_over], seats["is_driving"][is_over] = EMPTY, False
        if starting.any():
            self._start(batch, starting.nonzero()[0].tolist())
        moving = self._move_cars()
        batch.run(stage_table([Stage(publish, self._egos.address)]))
        self._groups.compose(batch)
        batch.run(stage_table([Stage(collect, self._egos.address)]))
        for cars in moving:
            cars.simulator.advance(JUDGE)

    def _move_cars(self) -> list[_Cars]:
        moved = []
        for spec, of_policy in zip(self._traffic.specs, self._cars, strict=True):
            for cars in of_policy:
                if (cars.status != EMPTY).any():
                    try:
                        cars.move(self._traffic.deterministic)
                    except Exception as error:
                        raise OlclError(
                            f"The traffic policy {name_of(spec)} failed: {describe(error)}"
                        ) from error
                    moved.append(cars)
        return moved

    def _start(self, batch: Batch, indices: list[int]) -> None:
        """Give a row to each car of the episodes that have just started."""
        new: list[list] = [[] for _ in self._cars]  # by policy, each car's scene and seat
        for index in indices:
            cast, parts = self._driven(_cast(batch, index))
            seats = self._groups.open(index, cast)
            self._egos.seats[index] = seats[0]
            for part, scene, seat in zip(parts, cast.scenes[1:], seats[1:], strict=True):
                new[part].append((scene, seat))
        for part, cars in enumerate(new):
            if cars:
                self._seat(part, cars, batch.thread_count)

    def _driven(self, cast: Cast) -> tuple[Cast, Sequence[int]]:
        """The cast without the cars that stay faithful, and the policy of each car after the ego."""
        parts = [self._traffic.part_of(cast.scenario.id, name) for name in cast.ids]
        kept = [0, *(car for car in range(1, len(parts)) if self._traffic.policies[parts[car]] is not None)]
        driven = Cast(cast.scenario, cast.tracks[kept], tuple(cast.scenes[car] for car in kept))
        return driven, [parts[car] for car in kept[1:]]

    def _seat(self, part: int, new: list, threads: int) -> None:
        batches, policy = self._cars[part], self._traffic.policies[part]
        assert policy is not None
        free = [(cars, row) for cars in batches for row in np.flatnonzero(cars.status == EMPTY).tolist()]
        if len(free) < len(new):
            # Each further batch costs a call of the policy at every step, so it leaves some room.
            count = len(new) - len(free) + sum(cars.simulator.num_envs for cars in batches) // 4
            batches.append(_Cars(policy, count, self._groups, threads))
            free += [(batches[-1], row) for row in range(count)]
        for (scene, seat), (cars, row) in zip(new, free, strict=False):
            cars.simulator.load(row, scene)
            cars.backend.seats[row] = seat

    def close(self) -> None:
        for cars in (cars for each in self._cars for cars in each):
            cars.simulator.close()


def _cast(batch: Batch, index: int) -> Cast:
    """The agents of one env's scene. Those of a scene that was drawn are kept by its pool."""
    if batch.drawing and (item := int(batch.drawing.drawers["item"][index])) >= 0:
        start = int(batch.world.envs["start"][index])
        return pooled_cast(batch.drawing, item, start, "all", MAX_AGENTS)
    return cast_of(batch.scene(index))
