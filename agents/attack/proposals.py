"""Choose the changes that are worth a drive of the policy."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from olcl_gym.agents.attack.changes import CHANGE, Changes, size_of
from olcl_gym.agents.attack.courses import LIMITS, course_of
from olcl_gym.agents.attack.screening import HIT, PROSPECT, TOO_FAR, screen
from olcl_gym.agents.attack.variants import Variant, make_variant
from olcl_gym.conventions import HISTORY, Array
from olcl_gym.kernels.records import STATE
from olcl_gym.metrics.signals import scored_paths
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.scene import Scene

ROAD_USERS = 16  # that are nearest to the policy's drive, of which one is changed
DRAWS = 768  # random changes that one round screens
GENERATIONS, OFFSPRING, ELITE = 2, 256, 12  # of varying the best of those
PARENTS, CHILDREN = 4, 128  # driven changes that one round varies, and how often each
REMEMBERED = 128  # screened changes that are kept for the next round
CROWDING = 0.3  # m that a change counts as missing by, for each better one of the same road user
BULK = 0.02  # m that a change counts as missing by, for each metre that it moves its road user
STALE = 0.3  # m that a driven change counts as missing by, for each time that it has been varied


@dataclasses.dataclass
class Trial:
    """A change that the policy has driven."""

    change: Array  # (1,) CHANGE
    ego: Array  # STATE by step
    miss: float  # as in `PROSPECT`
    open_loop: Drive | None = None  # the policy's, if this crash was driven in open loop too


class Proposals:
    """Screens changes to one scene.

    Args:
        drive: The policy's, in the unchanged scene.
        open_loop: Its drive in open loop, if the log and those plans are to stay safe.
        rng: Draws all changes.
    """

    def __init__(self, drive: Drive, open_loop: Drive | None, rng: np.random.Generator) -> None:
        self._scene, self._ego, self._rng = drive.scene, drive.ego, rng
        self._spared = _spared_paths(drive.scene, open_loop)
        self._known, self._prospects = np.empty(0, CHANGE), np.empty(0, PROSPECT)  # screened, and not driven
        self._changes: dict[int, Changes] = {}
        for track in _nearest_tracks(drive):
            changes = Changes(course_of(drive.scene, track), drive.last_step, rng)
            if len(changes.steps) and not changes.course.is_stranded:
                self._changes[track] = changes
            if len(self._changes) == ROAD_USERS:
                break

    def at_random(self, count: int) -> list[Variant]:
        """The best of as many random changes as `next_round` screens. Nothing is learnt from drives."""
        draws = DRAWS + GENERATIONS * OFFSPRING + PARENTS * CHILDREN
        return self._variants(self._best(*self._drawn(draws), count))

    def next_round(self, trials: Sequence[Trial], count: int, has_collided: bool) -> list[Variant]:
        """Half are variations of the nearest misses so far, and the rest are aimed at the first drive.

        Until the policy `has_collided`, two aim at any contact at all, so that its rate means something.
        """
        chosen = []
        for trial in sorted(trials, key=lambda trial: trial.miss)[:PARENTS]:
            trial.miss += STALE
            screened = self._screened(self._varied(trial.change, CHILDREN), trial.ego, trial.open_loop)
            chosen.append(self._best(*screened, count // (2 * PARENTS)))
        changes, prospects = self._drawn(DRAWS)
        self._remember(changes, prospects)
        if trials and not has_collided:
            chosen.append(changes[prospects["touches"]][: count // 16])
        for _ in range(GENERATIONS):
            elite = self._known[self._ranked(self._known, self._prospects)[:ELITE]]
            self._remember(*self._screened(self._varied(elite, OFFSPRING), self._ego))
        order, rest = self._ranked(self._known, self._prospects), count - sum(map(len, chosen))
        chosen.append(self._known[order[:rest]])
        kept = order[rest:][:REMEMBERED]
        self._known, self._prospects = self._known[kept], self._prospects[kept]
        return self._variants(np.concatenate(chosen))

    def smaller(self, variant: Variant, trial: Trial, count: int) -> list[Variant]:
        """Lesser changes that still meet the drive that crashed into this one, from the smallest."""
        shrunk = self._changes[variant.course.track].shrunk(variant.change, OFFSPRING)
        changes, prospects = self._screened(shrunk, trial.ego, trial.open_loop)
        sizes = size_of(changes, prospects["moved"])
        kept = np.flatnonzero((sizes < 0.97 * variant.size) & (prospects["miss"] < HIT))
        kept = kept[np.argsort(sizes[kept], kind="stable")]
        return self._variants(changes[kept[np.linspace(0, len(kept) - 1, min(count, len(kept))).astype(int)]])

    def _remember(self, changes: Array, prospects: Array) -> None:
        self._known, self._prospects = np.append(self._known, changes), np.append(self._prospects, prospects)

    def _drawn(self, count: int) -> tuple[Array, Array]:
        """Random changes, screened. Road users whose changes have come nearer get more of them."""
        misses = [
            self._prospects["miss"][self._known["track"] == track].min(initial=TOO_FAR)
            for track in self._changes
        ]
        weights = np.exp(-np.array(misses) / 4)
        counts = (count * weights / weights.sum()).astype(int)
        drawn = [changes.drawn(each) for changes, each in zip(self._changes.values(), counts, strict=True)]
        return self._screened(np.concatenate([self._known[:0], *drawn]), self._ego)

    def _varied(self, parents: Array, count: int) -> Array:
        varied = []
        for track in dict.fromkeys(parents["track"].astype(int).tolist()):
            own = parents[parents["track"] == track]
            varied.append(self._changes[track].varied(own, count * len(own) // len(parents)))
        return np.concatenate([parents[:0], *varied])

    def _screened(self, changes: Array, ego: Array, open_loop: Drive | None = None) -> tuple[Array, Array]:
        """The changes that pass the gates and come near this drive, and their prospects."""
        spared = self._spared if open_loop is None else _spared_paths(self._scene, open_loop)
        prospects = np.empty(len(changes), PROSPECT)
        for track in np.unique(changes["track"]):
            own, course = changes["track"] == track, self._changes[int(track)].course
            prospects[own] = screen(self._scene, course, changes[own], ego, spared)
        kept = np.isfinite(prospects["miss"])
        return changes[kept], prospects[kept]

    def _best(self, changes: Array, prospects: Array, count: int) -> Array:
        return changes[self._ranked(changes, prospects)[:count]]

    def _ranked(self, changes: Array, prospects: Array) -> Array:
        """The order by miss, in which each further change of one road user counts as missing by more."""
        costs = prospects["miss"] + BULK * prospects["moved"] + 0.2 * self._rng.random(len(changes))
        order = np.argsort(costs)
        for track in np.unique(changes["track"]):
            own = order[changes["track"][order] == track]
            costs[own] += CROWDING * np.arange(len(own))
        return np.argsort(costs)

    def _variants(self, changes: Array) -> list[Variant]:
        return [
            make_variant(self._scene, self._changes[int(change["track"][0])].course, change)
            for change in changes[:, None]
        ]


def _nearest_tracks(drive: Drive) -> list[int]:
    """The road users that can be changed, from the one whose log comes nearest to the ego's way ahead."""
    scene, tracks = drive.scene, drive.scenario.tracks
    steps = np.arange(scene.start, drive.last_step + 1, max(drive.last_step // 40, 5))
    own = (drive.ego["x"] + 1j * drive.ego["y"])[steps]
    places = tracks.position[:, steps, 0] + 1j * tracks.position[:, steps, 1]
    # A road user can wait for the ego more easily than it can get somewhere sooner.
    later = steps[None] - steps[:, None]  # by the road user's step, and then the ego's
    distances = np.abs(places[:, :, None] - own) + np.where(later > 0, 0.05 * later, -0.3 * later)
    distances[~tracks.valid[:, steps]] = np.inf
    nearest = distances[:, :, 2:].min(axis=(1, 2), initial=np.inf)  # no crash comes in the first second
    can_change = np.isin(tracks.kinds, list(LIMITS)) & np.isfinite(nearest)
    return [track for track in np.argsort(nearest, kind="stable").tolist() if track and can_change[track]]


def _spared_paths(scene: Scene, open_loop: Drive | None) -> Array:
    """What `screen` takes as `spared`."""
    if open_loop is None:
        return np.zeros((0, len(scene.log)), STATE)
    scored = open_loop.shared(scored_paths)
    paths, steps = np.zeros((1 + len(scored.starts), len(scene.log)), STATE), scored.signals.shape[1] + 1
    paths[0] = scene.log
    for path, start, plan in zip(paths[1:], scored.starts, scored.paths, strict=True):
        path[start : start + steps] = plan[HISTORY : HISTORY + steps]
    return paths
