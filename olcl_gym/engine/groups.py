"""Keep track of the scenes in which several agents drive, and of which row drives whom."""

import dataclasses
from typing import Any

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.casts import Cast
from olcl_gym.kernels.records import STATE
from olcl_gym.sim.groups import (
    GROUP,
    SEAT,
    GroupStates,
    Seats,
    as_seen_by,
    compose_with_log,
    compose_with_traffic,
    open_group,
)
from olcl_gym.sim.stages import Stage, stage_table
from olcl_gym.sim.types import DRIVER
from olcl_gym.sim.world import LOG_TRAFFIC


class Groups:
    """Room for `count` scenes, whose background is moved by `traffic_kind`."""

    def __init__(self, count: int, traffic_kind: int) -> None:
        self.casts: list[Any] = [None] * count  # each group's latest `Cast`
        self._states_address = np.zeros(1, np.int64)
        self._use(GroupStates(traffic_kind, np.zeros(count, GROUP), **_arrays(count, 0, 0)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._use(self._states)
        for group, cast in enumerate(self.casts):
            if cast is not None:
                lead, record = cast.scenes[cast.lead], self._states.groups[group]
                record["shared"], record["mission"] = lead.shared.address, lead.mission.address

    def new_seats(self, rows: int) -> Seats:
        """The seats of a world whose rows are to drive in these groups."""
        return Seats(np.zeros(rows, SEAT), self._states_address)

    def open(self, group: int, cast: Cast) -> Array:
        """Start a scene in a group. Returns its agents' seats, (A,) `SEAT`, each for some row to take."""
        lead, seats = cast.scenes[cast.lead], np.empty(len(cast.tracks), SEAT)
        self._make_room(len(lead.log), len(lead.state_at))
        self.casts[group] = cast
        open_group(self._states, group, cast.agents, cast.lead, lead.start, seats)
        return seats

    def compose(self, batch: Batch) -> None:
        """Write the coming frame of each group that has moved, on the threads of a batch of as many rows."""
        batch.run(self._composing)

    def others_of(self, seat: Array) -> Array:
        """The tracks of the other agents in one agent's viewpoint."""
        tracks, own = self.casts[seat["group"]].tracks.tolist(), int(seat["track"])
        return np.array([as_seen_by(track, own) for track in tracks if track != own], np.int64)

    def _make_room(self, steps: int, tracks: int) -> None:
        old = self._states
        if steps > old.leads.shape[1] or tracks > old.roles.shape[1]:
            steps, tracks = max(steps, old.leads.shape[1]), max(-(-tracks // 64) * 64, old.roles.shape[1])
            arrays, in_use = _arrays(len(old.groups), steps, tracks), old.groups["shared"].nonzero()[0]
            for name, array in arrays.items():
                array[in_use, ..., : getattr(old, name).shape[-1]] = getattr(old, name)[in_use]
            self._use(dataclasses.replace(old, **arrays))

    def _use(self, states: GroupStates) -> None:
        compose = compose_with_log if states.traffic_kind == LOG_TRAFFIC else compose_with_traffic
        self._states, self._states_address[0] = states, states.address
        self._composing = stage_table([Stage(compose, states.address)])


def _arrays(count: int, steps: int, tracks: int) -> dict[str, Any]:
    return {
        "roles": np.zeros((count, tracks), np.uint8),
        "agents": np.zeros((count, tracks), STATE),
        "frames": np.zeros((count, 2, 2 * tracks), STATE),
        "leads": np.zeros((count, steps), STATE),
        "drivers": np.zeros((count, tracks), DRIVER),
        "shown_at": np.zeros((count, tracks), np.int32),
    }
