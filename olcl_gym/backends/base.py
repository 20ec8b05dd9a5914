"""What a backend does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from olcl_gym.conventions import REACTIVE, Array
from olcl_gym.envs.actions import ACTIONS, ActionKind
from olcl_gym.envs.observations import OBSERVATIONS
from olcl_gym.envs.settings import Settings
from olcl_gym.sim.step import DECIDE, JUDGE, OBSERVE, START
from olcl_gym.sim.world import EXTERNAL_TRAFFIC, LOG_TRAFFIC

if TYPE_CHECKING:
    from olcl_gym.envs.simulator import Simulator


class Backend(ABC):
    """Moves the egos of one simulator, and in `reactive` their traffic, by one step at a time."""

    actions: Mapping[str, type[ActionKind]] = ACTIONS
    observations: Mapping[str, str] = OBSERVATIONS

    def __init__(self, settings: Settings, num_envs: int) -> None:
        self.settings = settings
        self.num_envs = num_envs
        self.traffic_kind = EXTERNAL_TRAFFIC if settings.mode == REACTIVE else LOG_TRAFFIC

    def step(self, simulator: "Simulator", vectors: Array) -> int:
        """Take the batch through one step, and return how many episodes ended."""
        simulator.advance(DECIDE, vectors)
        self.move(simulator)
        return simulator.advance(JUDGE | START | OBSERVE, vectors)

    @abstractmethod
    def move(self, simulator: "Simulator") -> None:
        """Apply `world.command` in every running env, and write the result with `sim.external`.

        An env that is at step 10 has just started `simulator.scenes[index]`. In open loop the ego must
        stay on its log, which `simulator.advance(MOVE)` sees to.
        """

    def extras(self, index: int) -> dict[str, Any]:
        """What only this backend knows about one env's episode, for `Drive.extras`."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release whatever the backend holds."""
