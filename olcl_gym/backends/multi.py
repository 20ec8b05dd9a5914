"""The built-in engine with several agents in a scene, each in a row of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from olcl_gym.backends.builtin import TRAFFIC
from olcl_gym.conventions import OPEN_LOOP, REACTIVE, Array
from olcl_gym.engine.backend import Backend
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.casts import Cast
from olcl_gym.engine.groups import Groups
from olcl_gym.engine.settings import Settings
from olcl_gym.errors import SettingsError, check_choice
from olcl_gym.sim.groups import collect, end_on_arrival, publish, retire
from olcl_gym.sim.stages import Stage
from olcl_gym.sim.step import DECIDE, EVERYTHING, JUDGE, MOVE
from olcl_gym.sim.world import EXTERNAL_TRAFFIC, LOG_TRAFFIC

BACKGROUNDS = ("faithful", "idm")


class GroupMember(Backend):
    """Rows that drive agents of some `Groups`. Whoever owns those composes their frames."""

    restorable = False  # an agent's episode depends on the rest of its group
    _stops = False, False  # whether an agent that has failed, and one that has arrived, stays in the scene

    def __init__(self, settings: Settings, num_envs: int, groups: Groups) -> None:
        super().__init__(settings, num_envs)
        self.traffic_kind = LOG_TRAFFIC if settings.mode == OPEN_LOOP else EXTERNAL_TRAFFIC
        self.groups, self._seats = groups, groups.new_seats(num_envs)
        self.seats = self._seats.seats  # (B,) SEAT

    def stages_around(self, phases: int) -> tuple[list[Stage], list[Stage]]:
        if self.traffic_kind == LOG_TRAFFIC:  # in open loop everyone is on the log, so nothing is shared
            return [], []
        before = [Stage(collect, self._seats.address)] if phases & JUDGE else []
        return before, [Stage(publish, self._seats.address)] if phases & MOVE else []

    def move(self, batch: Batch) -> None:
        batch.advance(DECIDE | MOVE)

    def retire(self, batch: Batch) -> None:
        """Take the agents whose episodes have ended out of their scenes, unless they are to stop there."""
        retire(batch.world, self._seats, *self._stops)

    def extras(self, index: int) -> dict[str, Any]:
        return {"controlled": self.groups.others_of(self.seats[index])}


class MultiBackend(GroupMember):
    """Every agent of its groups is one of its rows.

    Args:
        settings: In `reactive`, its `traffic` moves the road users who are not agents.
        num_envs: The number of rows.
        on_failure: "remove" or "stop" an agent whose episode a flag of `terminate_on` has ended.
        on_arrival: "drive_on", or "remove" or "stop" an agent that has got as far as its log.
    """

    def __init__(
        self, settings: Settings, num_envs: int, on_failure: str = "remove", on_arrival: str = "drive_on"
    ) -> None:
        check_choice("on_failure", on_failure, ("remove", "stop"))
        check_choice("on_arrival", on_arrival, ("drive_on", "remove", "stop"))
        if settings.mode == REACTIVE and settings.traffic not in BACKGROUNDS:
            raise SettingsError(
                'Among several agents, the other road users are "faithful" or "idm" traffic, '
                f"not {settings.traffic!r}."
            )
        background = TRAFFIC[str(settings.traffic)] if settings.mode == REACTIVE else LOG_TRAFFIC
        super().__init__(settings, num_envs, Groups(num_envs, background))
        self._stops = on_failure == "stop", on_arrival == "stop"
        self._ends_on_arrival = on_arrival != "drive_on" and settings.mode != OPEN_LOOP

    def seat_in_order(self, casts: Sequence[Cast]) -> None:
        """Give the first rows to these casts' agents. The caller then loads their scenes in that order."""
        seats = np.concatenate([self.groups.open(group, cast) for group, cast in enumerate(casts)])
        self.seats["is_driving"], self.seats[: len(seats)] = False, seats

    def stages_around(self, phases: int) -> tuple[list[Stage], list[Stage]]:
        before, after = super().stages_around(phases)
        if phases & JUDGE and self._ends_on_arrival:
            after.append(Stage(end_on_arrival, self._seats.address))
        return before, after

    def step(self, batch: Batch, vectors: Array) -> int:
        if self.traffic_kind == LOG_TRAFFIC:
            return batch.advance(EVERYTHING, vectors)
        self.retire(batch)
        self.move(batch)
        self.groups.compose(batch)
        return self.judge(batch, vectors)
