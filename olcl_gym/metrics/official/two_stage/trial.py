"""Take a policy through both stages in a batch of scenes."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import PLAN_EVERY, Array
from olcl_gym.kernels.geometry import from_frame
from olcl_gym.metrics.official import plan_checks as checks
from olcl_gym.metrics.official.navsim import in_first_frame
from olcl_gym.metrics.official.two_stage.aggregation import (
    Checked,
    pair_scores,
    sampled_values,
    stage_values,
    start_weights,
)
from olcl_gym.metrics.official.two_stage.moments import Moment, half_a_second_earlier, rear_axles
from olcl_gym.metrics.official.two_stage.starts import sample_ways
from olcl_gym.metrics.official.workspace import HORIZON
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.scene import Scene

FEWEST_STARTS = 5
NEGLIGIBLE = 1e-4  # the policy is not asked at a start that weighs less in both chains
_BEFORE_STARTS = 4  # plans
_NOTHING_WAIVED = np.ones(len(checks.CHECKS))

# Gives the policy's plan, (40, 3), at the start of each scene, or the error that it raised there.
Ask = Callable[[list[Scene]], Iterator[Array | Exception]]


def two_stage_scores(
    scenes: Sequence[Scene], ask: Ask, batch_size: int, with_starts: bool
) -> list[dict[str, float] | Exception]:
    """Each scene's metrics, or the policy's first error in it. A scene with under 8 s of log has none.

    Without `with_starts` there are no sampled starts, and the policy is asked four times in each scene.
    """
    trials = {
        scene: _Trial(scene, with_starts) for scene in scenes if scene.start + 2 * HORIZON <= scene.log_end
    }
    for stage in _Trial.first_stage, _Trial.second_stage:
        # Moments are large, so only one batch of them exists at a time.
        waiting = ((trial, moment) for trial in trials.values() if not trial.error for moment in stage(trial))
        while batch := list(itertools.islice(waiting, batch_size)):
            for (trial, moment), plan in zip(batch, ask([moment.scene for _, moment in batch]), strict=True):
                trial.add(moment, plan)
    return [(trials[scene].error or trials[scene].values()) if scene in trials else {} for scene in scenes]


class _Course(NamedTuple):
    """What is the same for every policy on a scene."""

    earlier: Scene  # it starts half a second before
    humans: list[Array]  # for each chain, the values of the logged driver's checks in the first stage
    ways: Array | None  # (n, 40) STATE, to each sampled start, if those were wanted


_COURSES: weakref.WeakKeyDictionary[Scene, _Course] = weakref.WeakKeyDictionary()


def _course(scene: Scene, with_starts: bool) -> _Course:
    if scene not in _COURSES or (_COURSES[scene].ways is not None) != with_starts:
        earlier = half_a_second_earlier(scene)
        humans = [_human_checks(scene), _human_checks(earlier)]
        _COURSES[scene] = _Course(earlier, humans, sample_ways(scene) if with_starts else None)
    return _COURSES[scene]


def _human_checks(scene: Scene) -> Array:
    moment, plans = (
        Moment(scene, scene.log[:0]),
        in_first_frame(scene.log[None, scene.start :][:, : HORIZON + 1]),
    )
    moment.drive(plans[0])
    values = moment.check(plans).findings["value"][0].copy()
    values[checks.HC] = 1.0  # NAVSIM scores the human without history, so this is never waived
    return values


class _Trial:
    """One policy in one scene. Plans come in pairs: from the log, from its own ends, then from each start."""

    def __init__(self, scene: Scene, with_starts: bool) -> None:
        self._course = _course(scene, with_starts)
        self._scene, self._chains = scene, (scene, self._course.earlier)
        self._checked: list[Checked] = []
        self._own_ways: list[Array] = []
        self._ends: list[tuple[float, float]] = []
        self._weights, self._fell_back = np.empty((2, 0)), np.empty(0, bool)
        self.error: Exception | None = None

    def first_stage(self) -> Iterator[Moment]:
        """The log's own moments."""
        return (Moment(scene, scene.log[:0]) for scene in self._chains)

    def second_stage(self) -> Iterator[Moment]:
        """The moments after the first plans, and then those at the starts that count."""
        yield from map(Moment, self._chains, self._own_ways)
        if (ways := self._course.ways) is None or len(ways) < FEWEST_STARTS:
            return
        weights, self._fell_back = start_weights(
            np.array(self._ends), rear_axles(ways[:, [-1, -1 - PLAN_EVERY]].T)
        )
        weights[weights < NEGLIGIBLE] = 0.0
        counts = weights.any(axis=0)
        self._weights = weights[:, counts]
        for way in ways[counts]:
            if self.error:  # a policy that hangs or fails need not do so forty times
                return
            yield from (Moment(self._scene, way), Moment(self._scene, way[:-PLAN_EVERY]))

    def add(self, moment: Moment, plan: Array | Exception) -> None:
        """Take the policy's answer at the next of those moments."""
        if isinstance(plan, Exception):
            self.error = self.error or plan
            return
        plans, human = np.array([plan[:HORIZON]], np.float32), _NOTHING_WAIVED
        way = moment.drive(plans[0])
        if (chain := len(self._checked)) < len(self._chains):
            human = self._course.humans[chain]
            self._own_ways.append(way)
            self._ends.append(_last_rear_axle(moment.scene, plans[0]))
        findings, traces = moment.check(plans)
        # A plan that has no weight serves only its partner's extended comfort, and needs no reference.
        start, chain = divmod(len(self._checked) - _BEFORE_STARTS, 2)
        planner = moment.reference() if start < 0 or self._weights[chain, start] else np.zeros(2)
        self._checked.append(Checked(moment.step, findings[0], traces[0], planner, human))

    def values(self) -> dict[str, float]:
        """The metrics, once every moment has its plan."""
        scores = pair_scores(self._scene, list(zip(self._checked[::2], self._checked[1::2], strict=True)))
        first, own = scores[..., 0], scores[0, :, 1]
        values = stage_values("one", first) | {
            "epdms_two_stage_own": float(np.mean(first[0] * own)),
            "epdms_stage_two_own": float(own.mean()),
            "epdms_two_stage_plans": float(len(self._checked)),
        }
        if self._course.ways is not None:
            values["epdms_two_stage_starts"] = float(len(self._course.ways))
        if self._weights.size:
            values |= sampled_values(first, scores[..., 2:], self._weights)
            values["epdms_two_stage_fallback"] = float(self._fell_back.mean())
        return values


def _last_rear_axle(scene: Scene, plan: Array) -> tuple[float, float]:
    """As in NAVSIM's code, the end is the plan's own last pose, and not the tracked one."""
    start, (x, y, heading) = scene.log[scene.start], plan[-1].tolist()
    lever = AXLE_SHARE * float(start["length"])
    return from_frame(start, x - lever * np.cos(heading), y - lever * np.sin(heading))
