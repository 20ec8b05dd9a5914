"""The interface of a simulator that moves the world, and that may also begin and end its episodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from olcl_gym.conventions import REACTIVE, Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.observations import ObservationKind
from olcl_gym.engine.settings import Settings
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.stages import Stage
from olcl_gym.sim.step import DECIDE, JUDGE, OBSERVE, START
from olcl_gym.sim.traffic import retrace_traffic
from olcl_gym.sim.world import EXTERNAL_TRAFFIC, IDM_TRAFFIC, LOG_TRAFFIC


class Backend(ABC):
    """Moves the egos of one simulator, and in `reactive` their traffic, by one step at a time.

    By default the caller loads logged scenes, and the engine pays and ends their episodes. A simulator
    with episodes of its own, such as CARLA, overrides `begin` and `judge`.
    """

    restorable = True  # all of an episode's state is in the world, so that it can be saved and restored
    moves_ego = False  # with a vehicle model of its own, so that only the default controller can drive it

    def __init__(self, settings: Settings, num_envs: int) -> None:
        self.settings = settings
        self.num_envs = num_envs
        self.traffic_kind = EXTERNAL_TRAFFIC if settings.mode == REACTIVE else LOG_TRAFFIC

    def own_actions(self) -> dict[str, type[ActionKind]]:
        """The kinds of action that this backend adds to the shared ones, or replaces."""
        return {}

    def own_observations(self) -> dict[str, Callable[[], ObservationKind]]:
        """The same for observations."""
        return {}

    @property
    def episode_ids(self) -> list[str]:
        """The episodes that `begin` can start. A backend that drives logged scenes has none."""
        return []

    def begin(self, index: int, episode_id: str) -> Scene:
        """Start one of `episode_ids` in one env, and return its scene for the caller to load."""
        raise NotImplementedError(f"{type(self).__name__} drives only the scenes that it is given.")

    def step(self, batch: Batch, vectors: Array) -> int:
        """Take the batch through one step, and return how many episodes ended.

        Override this only to do the same faster.
        """
        batch.advance(DECIDE, vectors)
        self.move(batch)
        return self.judge(batch, vectors)

    @abstractmethod
    def move(self, batch: Batch) -> None:
        """Apply `world.command` in every running env, and write the result with `sim.external`.

        An env whose step is its start has just started `batch.scene(index)`. In open loop the ego must
        stay on its log, which `batch.advance(MOVE)` sees to.
        """

    def judge(self, batch: Batch, vectors: Array) -> int:
        """Observe the moved world, write its rewards, endings and successes, and count the endings."""
        return batch.advance(JUDGE | START | OBSERVE, vectors)

    def stages_around(self, phases: int) -> tuple[list[Stage], list[Stage]]:
        """Stages of its own to run before, and after, those of a call of `batch.advance`."""
        return [], []

    def own_state(self, batch: Batch, index: int) -> list[Array]:
        """Arrays of the backend's that are part of one env's state. They are saved, and restored in place."""
        return []

    def retrace(self, scene: Scene, ego: Array, states: Array, frame_starts: Array) -> None:
        """Work out compiled traffic again from the ego's path, as `retrace_traffic` does."""
        retrace_traffic(scene, self.traffic_kind == IDM_TRAFFIC, ego, states, frame_starts)

    def abandon(self, index: int) -> None:  # noqa: B027
        """End an episode that `begin` started, because its policy has failed."""

    def outcome(self, index: int) -> dict[str, Any]:
        """What the backend adds to the last info of an episode that it has ended."""
        return {}

    def extras(self, index: int) -> dict[str, Any]:
        """What only this backend knows about one env's episode, for `Drive.extras`."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release whatever the backend holds."""
