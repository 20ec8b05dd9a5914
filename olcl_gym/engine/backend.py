"""What a backend does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from olcl_gym.conventions import REACTIVE, Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.observations import ObservationKind
from olcl_gym.engine.settings import Settings
from olcl_gym.sim.step import DECIDE, JUDGE, OBSERVE, START
from olcl_gym.sim.world import EXTERNAL_TRAFFIC, LOG_TRAFFIC


class Backend(ABC):
    """Moves the egos of one simulator, and in `reactive` their traffic, by one step at a time."""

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

    def step(self, batch: Batch, vectors: Array) -> int:
        """Take the batch through one step, and return how many episodes ended."""
        batch.advance(DECIDE, vectors)
        self.move(batch)
        return batch.advance(JUDGE | START | OBSERVE, vectors)

    @abstractmethod
    def move(self, batch: Batch) -> None:
        """Apply `world.command` in every running env, and write the result with `sim.external`.

        An env that is at step 10 has just started `batch.scenes[index]`. In open loop the ego must
        stay on its log, which `batch.advance(MOVE)` sees to.
        """

    def extras(self, index: int) -> dict[str, Any]:
        """What only this backend knows about one env's episode, for `Drive.extras`."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release whatever the backend holds."""
