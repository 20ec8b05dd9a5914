"""Attack one batch of scenes, and turn each search into a row."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from olcl_gym.agents.attack import verdicts
from olcl_gym.agents.attack.finds import Find
from olcl_gym.agents.attack.search import Attempt, Search, attack_scenes, batch_for
from olcl_gym.agents.rollout import Failure
from olcl_gym.conventions import DT
from olcl_gym.eval.attack.folder import pack_find
from olcl_gym.eval.results import traces
from olcl_gym.eval.results.rows import OK, Row
from olcl_gym.eval.run.evaluator import Case, Evaluator, Party, episode_row
from olcl_gym.eval.run.job import Job, Variant
from olcl_gym.scenarios import codec
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.scene import Scene

SIMULATORS_KEPT = 2  # batches come in many sizes, and each simulator holds on to its last scenes and traffic


@dataclasses.dataclass(frozen=True)
class AttackJob(Job):
    """A job with one policy, one closed-loop mode, and the seed of the search."""

    goal: str = Search.goal
    budget: int = Search.budget
    method: str = Search.method
    shrink: bool = Search.shrink

    def variants(self, mode: str, of_policy: Mapping[str, Any]) -> list[Variant]:
        """There is one way to drive, with the default traffic and replanning, so no column tells it."""
        return [{}]

    @property
    def search(self) -> Search:
        """The search's settings."""
        return Search(self.goal, self.modes[0], self.budget, self.method, self.seeds[0], self.shrink)


class Attacker(Evaluator):
    """Drives each candidate as `olcl eval` would with its default seed, so that it fails there too."""

    job: AttackJob

    def _rows(self, case: Case, parties: list[Party]) -> Iterator[list[Row]]:
        def drive(mode: str, scenes: list[Scene]) -> Iterator[Drive | Failure]:
            return self._each(case._replace(mode=mode, seed=0), scenes, self._drives)

        search = self.job.search
        # Variants from different attacks get different ids, so that they can be pooled.
        label = f"{search.goal}-{hashlib.sha256(f'{case.policy} {search}'.encode()).hexdigest()[:6]}"
        for result in attack_scenes([party.scenes[0] for party in parties], search, drive, label):
            yield [episode_row(result, ()) if isinstance(result, Failure) else _attempt_row(result)]

    def _drives(self, case: Case, scenes: list[Scene], size: int) -> Iterator[Drive]:
        while len(self._simulators) > SIMULATORS_KEPT:
            self._simulators.pop(next(iter(self._simulators))).close()
        return super()._drives(case, scenes, batch_for(len(scenes)))


def _attempt_row(attempt: Attempt) -> Row:
    row: Row = {"status": OK, "safe": attempt.is_safe, "found": bool(attempt.finds), "tried": attempt.tried}
    if attempt.is_safe:
        row |= {"collided": attempt.collided, "at_fault": attempt.at_fault}
    if not attempt.finds:
        return row
    find = attempt.finds[0]
    assert attempt.original is not None
    drives = {"original": attempt.original, "crash": find.drive, "witness": find.witness.drive}
    pieces = {name: traces.record(drive) for name, drive in drives.items()}
    sizes = {"moved": find.variant.moved, "moved_before_shrinking": attempt.first_moved}
    return (
        row
        | sizes
        | _find_columns(find)
        | {"trace": pack_find(scene=codec.encode(find.drive.scenario), **pieces)}
    )


def _find_columns(find: Find) -> Row:
    variant, drive, step = find.variant, find.drive, find.step
    change, ego = variant.change[0], drive.ego[step]
    speed, offset = variant.amounts
    columns = {
        "variant_id": drive.scenario.id,
        "witness": find.witness.grade,
        "weakness": verdicts.weakness(variant, drive, step),
        "road_user": drive.scenario.tracks.ids[variant.course.track],
        "crash_time": round((step - drive.start_step) * DT, 1),
        "ego_speed": math.hypot(ego["vx"], ego["vy"]),
        "closing_speed": verdicts.closing_speed(variant, drive, step),
        "speed_change": round(speed, 2) + 0.0,  # adding 0 turns -0 into 0
        "swerve": round(offset, 2) + 0.0,
        "start_left": change["ego_left"],
        "start_turn": change["ego_turn"],
        "start_speed": change["ego_speed"],
        "witness_progress": verdicts.values_of(find.witness.drive)["progress"],
    }
    for part, amount in ("speed", "speed"), ("swerve", "offset"):
        if change[amount]:
            columns[f"{part}_from"] = round((change[f"{part}_step"] - drive.start_step) * DT, 1)
            columns[f"{part}_for"] = change[f"{part}_seconds"]
    return columns
