"""Drive every vehicle of each scene with the policy. Each gets a row, as the ego of its own viewpoint."""

import contextlib
import dataclasses
import typing
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from olcl_gym.agents.rollout import Failure, drive_to_end, episode_seed, random_state, seed_everything
from olcl_gym.backends.multi import MultiBackend
from olcl_gym.conventions import OPEN_LOOP, Array
from olcl_gym.engine.casts import cast_of
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import SettingsError
from olcl_gym.eval.results.rows import Row
from olcl_gym.eval.run.evaluator import Case, Evaluator, Party, episode_row
from olcl_gym.metrics.casts import CAST
from olcl_gym.metrics.official import wosac
from olcl_gym.sim.drive import Drive


class CastEvaluator(Evaluator):
    """In closed loop a scene's agents drive together. In open loop each plans among the others' logs."""

    def check(self) -> None:
        super().check()
        for case in self.cases:
            if case.mode != OPEN_LOOP:
                try:
                    make_simulator(self._settings(case), 1, MultiBackend).close()
                except SettingsError as error:
                    raise SettingsError(f"Cannot drive every vehicle with {case.policy}: {error}") from error

    def _party(self, index: int) -> Party:
        return cast_of(self._scene(index))

    def _origin(self, index: int, agent: int) -> tuple[str, int] | None:
        origin = self.source.origin(index)
        return (f"viewpoints@{origin[1]}:{origin[0]}", agent) if origin and agent else origin

    def _rows(self, case: Case, parties: list[Party]) -> Iterator[list[Row]]:
        for cast, results in zip(parties, map(list, self._of_casts(case, parties)), strict=True):
            drives = [result for result in results if isinstance(result, Drive)]
            for drive in drives:
                drive.extras[wosac.GIVEN_ROLLOUTS] = []  # the score is the scene's, and so the ego's alone
            if len(drives) == len(results):
                drives[0].extras[CAST] = [dataclasses.replace(drives[0], extras={}), *drives[1:]]
                try:
                    drives[0].extras[wosac.GIVEN_ROLLOUTS] = self._rollouts(case, cast, drives[0])
                except Failure as failure:
                    results[0] = Failure(failure.status, f"In a rollout for WOSAC: {failure.error}")
            yield [episode_row(result, self._metrics[case.mode]) for result in results]

    def _of_casts(self, case: Case, casts: list[Party]) -> Iterator[Sequence[Drive | Failure]]:
        """Each cast's drives. If the batch fails or draws random numbers, each is driven again alone."""
        if case.mode == OPEN_LOOP:
            for cast in casts:
                batches = (
                    list(cast.scenes[at:][: self.batch_size])
                    for at in range(0, len(cast.scenes), self.batch_size)
                )
                yield [result for batch in batches for result in self._results(case, batch)]
            return
        if len(casts) > 1 and self.job.drives_together(case.policy, self.policies[case.policy]):
            before = random_state()
            with (
                contextlib.suppress(Failure),
                self._driven(case, casts, case.seed, self.job.deterministic) as (_, drives),
            ):
                if random_state() == before:
                    yield from ([next(drives) for _ in cast.scenes] for cast in casts)
                    return
        for cast in casts:
            seed_everything(episode_seed(cast.scenes[0].scenario.id, case.seed))
            try:
                with self._driven(case, [cast], case.seed, self.job.deterministic) as (_, drives):
                    results: Sequence[Drive | Failure] = list(drives)
            except Failure as failure:
                results = [failure] * len(cast.scenes)
            yield results

    @contextlib.contextmanager
    def _driven(
        self, case: Case, casts: Sequence[Any], seed: int, deterministic: bool
    ) -> Iterator[tuple[Any, Iterator[Drive]]]:
        """The simulator in which these casts have driven, which has no spare row, and their drives."""
        scenes = [scene for cast in casts for scene in cast.scenes]
        timer, policy = self._timer(case, [cast.scenes[0] for cast in casts]), self.policies[case.policy]
        with contextlib.closing(make_simulator(self._settings(case), len(scenes), MultiBackend)) as simulator:
            typing.cast(MultiBackend, simulator.backend).seat_in_order(casts)
            yield simulator, drive_to_end(simulator, policy, scenes, seed, deterministic, timer)

    def _rollouts(self, case: Case, cast: Party, drive: Drive) -> list[Array]:
        """The poses of WOSAC's 32 rollouts, in which models sample. One is enough if it repeats the drive."""
        is_wanted = any(metric.family == wosac.FAMILY for metric in self._metrics[case.mode])
        if not (is_wanted and wosac.covers(drive)):
            return []
        scenario, settings = drive.scenario, self._settings(case)
        # Noise is seeded by the scene, so it would be the same in rollouts that are driven together.
        most = 1 if settings.shifts_start or settings.degrades_perception else wosac.ROLLOUTS
        rollouts: list[Array] = []
        while left := wosac.ROLLOUTS - len(rollouts):
            count = min(left, most) if rollouts else 1
            seed_everything(seed := episode_seed(f"{scenario.id} rollout {len(rollouts)}", case.seed))
            with self._driven(case, [cast] * count, seed, deterministic=False) as (simulator, _):
                egos = [simulator.drive(seat * len(cast.scenes)) for seat in range(count)]
            if not all(map(wosac.covers, egos)):  # one was stopped at a failure
                return []
            rollouts += list(wosac.rollouts_of(scenario, egos))
            if len(rollouts) == 1 and np.array_equal(rollouts, wosac.rollouts_of(scenario, [drive]), True):
                break
        return rollouts
