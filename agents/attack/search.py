"""Search scenes for variants in which a policy crashes, knowing nothing of the policy but its drives.

Each scene's search is a generator. It yields the scenes that it wants driven, and is sent their drives, so
that the searches of several scenes can share the policy's batches.
"""

import dataclasses
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

import numpy as np

from olcl_gym.agents.attack import verdicts
from olcl_gym.agents.attack.finds import Crash, Find, as_scenario
from olcl_gym.agents.attack.proposals import Proposals, Trial
from olcl_gym.agents.attack.screening import HIT, miss_of, touches
from olcl_gym.agents.attack.variants import Variant
from olcl_gym.agents.attack.witnesses import CAREFUL, Witness, Witnesses, replayed
from olcl_gym.agents.baselines import LogReplay
from olcl_gym.agents.rollout import Failure, drive_to_end, episode_seed
from olcl_gym.conventions import CLOSED_LOOP, NONREACTIVE, OPEN_LOOP
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import SettingsError, check_choice, check_count
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

CRASH, GAP = GOALS = ("crash", "gap")
METHODS = ("evolution", "random")
ROUND = 32  # changes of one scene that are driven together
SHRINKING_ROUNDS, SHRINKING_DRIVES = 5, 8
FORESIGHT_TRIES = 3  # crashes of one round for which such a witness is sought

Result = TypeVar("Result")
# Yields a mode and scenes, and is sent the policy's drives in them.
Asking = Generator[tuple[str, list[Scene]], list[Drive], Result]


@dataclasses.dataclass(frozen=True)
class Search:
    """What to search for, and how hard. `olcl_gym.attack` describes each."""

    goal: str = CRASH
    mode: str = NONREACTIVE
    budget: int = 384
    method: str = "evolution"
    seed: int = 0
    shrink: bool = True
    foresight: bool = True  # whether a witness may know the future

    def __post_init__(self) -> None:
        check_choice("goal", self.goal, GOALS)
        check_choice("mode", self.mode, CLOSED_LOOP)
        check_choice("method", self.method, METHODS)
        check_count("budget", self.budget, optional=False)
        if not isinstance(self.seed, int | np.integer) or self.seed < 0:
            raise SettingsError(f"seed must be a whole number from 0, not {self.seed!r}.")


@dataclasses.dataclass
class Attempt:
    """How the search of one scene went. It ends at once unless the policy drives the scene safely."""

    original: Drive | None = None  # the policy's, in the unchanged scene
    is_safe: bool = False
    collided: bool = False  # with a changed road user, whoever was at fault
    at_fault: bool = False  # ... and the ego ran into it
    finds: list[Find] = dataclasses.field(default_factory=list)  # the best first
    first_moved: float | None = None  # m that the best one's road user moved before shrinking
    tried: int = 0  # changes that the policy drove in closed loop, before shrinking


def attack_scenes(
    scenes: Sequence[Scene],
    search: Search,
    drive: Callable[[str, list[Scene]], Iterable[Drive | Failure]],
    label: str | None = None,
) -> list[Attempt | Failure]:
    """Search each scene. A policy that fails to run ends the search of that scene alone.

    Args:
        scenes: The scenes to change.
        search: The settings.
        drive: Gives the policy's drives in a mode and some scenes.
        label: With this, each scene's best find is made a scenario of its own, whose id ends so. It is
            driven again as such, and no other find is kept.
    """
    searches = [_SceneSearch(scene, search).run(label) for scene in scenes]
    requests = {index: next(each) for index, each in enumerate(searches)}
    results: dict[int, Attempt | Failure] = {}
    while requests:
        mode = next(iter(requests.values()))[0]
        asked = {index: requests.pop(index)[1] for index in list(requests) if requests[index][0] == mode}
        drives = iter(list(drive(mode, [scene for own in asked.values() for scene in own])))
        for index, own in asked.items():
            outcomes = [next(drives) for _ in own]
            if failures := [each for each in outcomes if isinstance(each, Failure)]:
                results[index] = failures[0]
                continue
            try:
                requests[index] = searches[index].send([each for each in outcomes if isinstance(each, Drive)])
            except StopIteration as end:
                results[index] = end.value
    return [results[index] for index in range(len(scenes))]


def batch_for(count: int) -> int:
    """The size of the simulator in which to drive so many scenes. It is rounded up, for reuse."""
    unit = 1 if count <= 2 else 8 if count <= 64 else 32
    return -(-count // unit) * unit


class _SceneSearch:
    def __init__(self, scene: Scene, search: Search) -> None:
        self._scene, self._search, self._attempt = scene, search, Attempt()
        self._rng = np.random.default_rng(episode_seed(scene.scenario.id, search.seed))
        self._trials: dict[bytes, Trial] = {}  # by change

    def run(self, label: str | None) -> Asking[Attempt]:
        search, attempt = self._search, self._attempt
        (attempt.original,) = yield search.mode, [self._scene]
        attempt.is_safe = verdicts.is_safe(attempt.original)
        if not attempt.is_safe:
            return attempt
        open_loop = (yield OPEN_LOOP, [self._scene])[0] if search.goal == GAP else None
        self._proposals = Proposals(attempt.original, open_loop, self._rng)
        self._witnesses = Witnesses(self._scene, search.mode, self._rng)
        for spent in range(0, search.budget, ROUND):
            count = min(ROUND, search.budget - spent)
            if search.method == "random":
                variants = self._proposals.at_random(count)
            else:
                variants = self._proposals.next_round(list(self._trials.values()), count, attempt.collided)
            attempt.tried += len(variants)
            self._keep((yield from self._finds_among(variants, with_foresight=not attempt.finds)))
            if attempt.finds and attempt.finds[0].witness.grade == CAREFUL:
                break
        if attempt.finds:
            attempt.first_moved = attempt.finds[0].variant.moved
            if search.shrink:
                yield from self._shrink()
            if label is not None:
                yield from self._confirm(label)
        return attempt

    def _keep(self, finds: list[Find]) -> None:
        self._attempt.finds = sorted(
            [*self._attempt.finds, *finds],
            key=lambda find: (find.witness.grade != CAREFUL, find.variant.size),
        )

    def _shrink(self) -> Asking[None]:
        for _ in range(SHRINKING_ROUNDS):
            best = self._attempt.finds[0]
            trial = self._trials[best.variant.change.tobytes()]
            variants = self._proposals.smaller(best.variant, trial, SHRINKING_DRIVES)
            self._keep((yield from self._finds_among(variants, with_foresight=best.witness.grade != CAREFUL)))

    def _finds_among(self, variants: list[Variant], with_foresight: bool) -> Asking[list[Find]]:
        """Have the policy drive these, and put each crash through the remaining gates."""
        crashes = yield from self._crashes(variants, [each.scene for each in variants])
        crashes.sort(key=lambda crash: crash.variant.size)
        witnesses = self._witnesses.careful([crash.variant for crash in crashes])
        if with_foresight and self._search.foresight:
            for place, crash in enumerate(crashes[:FORESIGHT_TRIES]):
                if not any(witnesses):
                    witnesses[place] = self._witnesses.with_foresight(crash.variant)
        return [Find(*crash, witness) for crash, witness in zip(crashes, witnesses, strict=True) if witness]

    def _crashes(self, variants: list[Variant], scenes: list[Scene]) -> Asking[list[Crash]]:
        """Have the policy drive these variants in these scenes, and return those that meet the goal."""
        attempt, crashes = self._attempt, []
        for variant, drive in zip(variants, (yield self._search.mode, scenes) if scenes else [], strict=True):
            miss = miss_of(drive.ego, variant.states, variant.first, variant.end)[0]
            self._trials[variant.change.tobytes()] = Trial(variant.change, drive.ego, max(miss, HIT))
            attempt.collided |= verdicts.collides(variant, drive)
            if (step := verdicts.crash_step(variant, drive)) is not None:
                crashes.append(Crash(variant, drive, step))
        attempt.at_fault |= bool(crashes)
        return (yield from self._unseen_in_open_loop(crashes)) if self._search.goal == GAP else crashes

    def _unseen_in_open_loop(self, crashes: list[Crash]) -> Asking[list[Crash]]:
        """The crashes in whose variants the logged ego stays safe, and the policy passes in open loop."""
        logged = _logged_drives([each.drive.scene for each in crashes], self._search.mode) if crashes else []
        crashes = [
            each for each, drive in zip(crashes, logged, strict=True) if _spares_log(each.variant, drive)
        ]
        planned = (yield OPEN_LOOP, [each.drive.scene for each in crashes]) if crashes else []
        for crash, drive in zip(crashes, planned, strict=True):
            trial, failed = self._trials[crash.variant.change.tobytes()], verdicts.plans_failed(drive)
            trial.open_loop, trial.miss = drive, HIT * failed / (failed + 2)
        return [each for each, drive in zip(crashes, planned, strict=True) if verdicts.passes(drive)]

    def _confirm(self, label: str) -> Asking[None]:
        """Keep the best find that still holds as a scenario of its own, with that one's id and seed."""
        finds, self._attempt.finds = self._attempt.finds, []
        for find in finds:
            scene = prepare(as_scenario(find, label))
            (witness,) = replayed([scene], [find.witness.drive.commands], self._search.mode)
            for crash in (yield from self._crashes([find.variant], [scene])):
                if verdicts.is_witness(witness):
                    self._attempt.finds = [Find(*crash, Witness(find.witness.grade, witness))]
                    return


def _spares_log(variant: Variant, replay: Drive) -> bool:
    """Whether the logged ego stays safe, both as it is stored and as `log_replay` drives it."""
    return verdicts.is_safe(replay) and not touches(variant.log, variant.states, variant.first, variant.end)


def _logged_drives(scenes: list[Scene], mode: str) -> Iterable[Drive]:
    simulator = make_simulator(Settings(mode=mode, terminate_on=(), **LogReplay.env_settings), len(scenes))
    return drive_to_end(simulator, LogReplay(), scenes, seed=0)
