"""Everything that an env pays, reports and ends its episodes by, beyond the engine's own events."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from olcl_gym.conventions import OPEN_LOOP, Array
from olcl_gym.engine.settings import FAILURES
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import SettingsError, check_choice
from olcl_gym.metrics.batch import ENDING, Choice, Scores, score_episodes, score_steps, spread_values
from olcl_gym.metrics.custom import CUSTOM_STEPWISE, StepFunction
from olcl_gym.metrics.episode import EPISODE_METRICS, PLACES, VALUES, episode_values, groups_needed, texts_of
from olcl_gym.metrics.registry import COMPUTED_BY, METRICS, Metric, measure
from olcl_gym.metrics.reward_presets import Preset, pay
from olcl_gym.metrics.rewards import Formula, Terms
from olcl_gym.metrics.signals import SIGNAL_NAMES, SIGNALS, STEPWISE
from olcl_gym.metrics.stepwise import EVERY_GROUP, MEMORY, Reduce
from olcl_gym.sim.stages import Stage, stage_table
from olcl_gym.sim.world import ENDED, INFO_FLAGS, World


class Columns:
    """Some metrics, sorted once by how a batch gets their values."""

    def __init__(self, metrics: Sequence[Metric], values: Array) -> None:
        self.metrics, self.others = metrics, [metric for metric in metrics if not is_compiled(metric)]
        self.blank: dict[str, Any] = dict.fromkeys(metric.name for metric in metrics)
        self.texts = [metric.name for metric in metrics if metric.kind == "text"]
        self.numbers = [metric.name for metric in metrics if metric.kind != "text"]
        places = np.array([PLACES.get(name, 0) for name in self.numbers], np.int64)
        self.choice = Choice(values, np.zeros(len(values), bool), places)


class Scorer:
    """Scores the envs of one simulator. In closed loop, built-in metrics and presets run inside its step.

    Args:
        simulator: The batch. Call `finish_step` after each of its steps.
        metrics: What to report when an episode ends.
        reward: What to pay in place of the engine's reward.
        step_metrics: The names of the metrics to report at every step.
    """

    def __init__(
        self,
        simulator: Simulator,
        metrics: Sequence[Metric],
        reward: Preset | Formula | None,
        step_metrics: Sequence[str],
    ) -> None:
        self._simulator, self._reward, settings = simulator, reward, simulator.settings
        self._open_loop = settings.mode == OPEN_LOOP
        self.metrics = [metric for metric in metrics if settings.mode in metric.modes]
        paid = reward.metrics if isinstance(reward, Formula) else []
        self._unfit = [metric.name for metric in paid if settings.mode not in metric.modes]
        self._paid_each_step = [metric.name for metric in paid if _adds_up(metric) and not self._open_loop]
        self._paid_at_end = [metric for metric in paid if metric.name not in self._paid_each_step]
        for name in step_metrics:
            check_choice(
                "per-step metric",
                name,
                [each for each in (*STEPWISE, *CUSTOM_STEPWISE) if not _is_step_number(each)],
            )
        if step_metrics and self._open_loop:
            raise SettingsError(
                "step_metrics needs a closed loop: open loop scores plans, at the episode's end."
            )
        self._step_metrics = [name for name in step_metrics if name not in INFO_FLAGS]
        for name in settings.terminate_on:
            check_choice(
                "terminate_on",
                name,
                [each for each in (*STEPWISE, *CUSTOM_STEPWISE) if METRICS[each].kind == "flag"],
            )
        endings = [name for name in settings.terminate_on if name not in FAILURES and not self._open_loop]
        self._own_endings = [name for name in endings if name in CUSTOM_STEPWISE]

        at_end = (
            []
            if self._open_loop or settings.duration is not None  # those are measured from their `Drive`
            else [each.name for each in (*self.metrics, *self._paid_at_end) if is_compiled(each)]
        )
        each_step = [*self._paid_each_step, *self._step_metrics, *endings]
        self._functions = {name: _step_function(name) for name in each_step}
        groups = reward.needs if isinstance(reward, Preset) else 0
        for name in (*at_end, *each_step):
            groups |= EVERY_GROUP if name in CUSTOM_STEPWISE else groups_needed(name)
        self._keeps_history, count = bool(at_end), simulator.num_envs
        self._scores = Scores(
            groups=groups,
            preset=reward.number if isinstance(reward, Preset) else -1,
            duration=settings.duration_steps,
            endings=np.array(
                [
                    (SIGNAL_NAMES.index(name), _bad_value(name))
                    for name in endings
                    if name not in CUSTOM_STEPWISE
                ],
                ENDING,
            ),
            memories=np.zeros(count, MEMORY),
            latest=np.zeros(count, SIGNALS),
            stepped=np.zeros(count, bool),
            terms=np.zeros((len(reward.terms) if isinstance(reward, Preset) else 0, count)),
            rewards=np.zeros(count),
            history=np.zeros((count, 0), SIGNALS),
            values=np.zeros(count, VALUES),
            measured=np.zeros(count, bool),
        )
        self.reported = Columns(self.metrics, self._scores.values)
        self._paid_columns = Columns(self._paid_at_end, self._scores.values)
        self._scores_steps = not self._open_loop and bool(at_end or each_step or isinstance(reward, Preset))
        self.has_step_work = reward is not None or bool(self._step_metrics or self._own_endings)
        simulator.score_with(self._stages)

    def _stages(self, world: World) -> list[Stage]:
        if not self._scores_steps:
            return []
        old = self._scores.history
        if self._keeps_history and old.shape[1] < world.ego.shape[1]:
            self._scores = dataclasses.replace(self._scores, history=np.zeros(world.ego.shape, SIGNALS))
            self._scores.history[:, : old.shape[1]] = old
        kernels = [score_steps, score_episodes] if self._keeps_history else [score_steps]
        return [Stage(kernel, self._scores.address) for kernel in kernels]

    def finish_step(self) -> tuple[Array, Terms | None, dict[str, Array]]:
        """The latest step's rewards, (B,), their terms if a reward was chosen, and the step metrics."""
        for name in self._own_endings:
            self._end_where(self._step_values(name) == _bad_value(name))
        reported = {name: self._step_values(name) for name in self._step_metrics}
        if self._reward is None:
            return self._simulator.world.rewards.copy(), None, reported
        if isinstance(self._reward, Formula):
            names, table = self._formula_terms(self._reward)
            return table.sum(axis=0), dict(zip(names, table, strict=True)), reported
        if self._open_loop:
            self._pay_for_plans()
        return (
            self._scores.rewards.copy(),
            dict(zip(self._reward.terms, self._scores.terms.copy(), strict=True)),
            reported,
        )

    def follow(self, actions: Array) -> tuple[Array, Terms | None, dict[str, Array]]:
        """Take the steps that a held plan lasts, and return what `finish_step` does, over all of them."""
        count = self._simulator.num_envs
        total, sums = np.zeros(count), {name: np.zeros(count) for name in self.term_names()}
        steps: dict[str, list[Array]] = {name: [np.full(count, np.nan)] for name in self._step_metrics}
        for moved in self._simulator.follow(actions):
            rewards, terms, values = self.finish_step()
            total += np.where(moved, rewards, 0.0)
            for name, term in (terms or {}).items():
                sums[name] += np.where(moved, term, 0.0)
            for name, value in values.items():
                steps[name].append(np.where(moved, value, np.nan))
        reported = {name: _over_steps(np.array(values), _reduction(name)) for name, values in steps.items()}
        return total, None if self._reward is None else sums, reported

    def term_names(self) -> Sequence[str]:
        """The names of the reward's terms. A formula is asked, with every value missing."""
        if isinstance(self._reward, Formula):
            missing = {metric.name: np.full(1, np.nan) for metric in self._reward.metrics}
            return self._reward.terms(missing, np.ones(1, bool))[0]
        return self._reward.terms if self._reward else ()

    def at_start(self) -> dict[str, float]:
        """The step metrics before any step: all are missing."""
        return dict.fromkeys(self._step_metrics, np.nan)

    def episode_metrics(self, index: int) -> dict[str, float | str]:
        """The metrics of one env's episode so far."""
        columns = self.measure(np.array([index]), self.reported)
        return {name: column.item(index) for name, column in columns.items()}

    def measure(self, rows: Array, columns: Columns) -> dict[str, Array]:
        """A (B,) array for each metric: the values of these envs' episodes, and elsewhere NaN or None."""
        count, done = self._simulator.num_envs, self._scores.measured[rows]
        table, texts = np.empty((len(columns.numbers), count)), np.empty((len(columns.texts), count), object)
        measured = rows[done]
        columns.choice.rows[:] = False
        columns.choice.rows[measured] = True
        self._simulator.run(stage_table([Stage(spread_values, columns.choice.address)]), table)
        found = columns.blank.copy()
        found.update(zip(columns.numbers, table, strict=True))
        found.update(zip(columns.texts, texts, strict=True))
        if columns.texts and len(measured):
            for name, spelled in texts_of(self._scores.values[measured]).items():
                if name in found:
                    found[name][measured] = spelled
        if columns.others or len(measured) < len(rows):
            for index, is_done in zip(rows.tolist(), done.tolist(), strict=True):
                if wanted := columns.others if is_done else columns.metrics:
                    for name, value in measure(self._simulator.drive(index), wanted).items():
                        found[name][index] = value
        return found

    def saved(self, index: int) -> bytes:
        """What one env's rewards carry from step to step."""
        return self._scores.memories[index].tobytes() if self._scores_steps else b""

    def restore(self, index: int, saved: bytes) -> None:
        """Put that back."""
        if self._scores_steps:
            if not saved:
                raise SettingsError("This state comes from an env without this one's reward or metrics.")
            self._scores.memories[index : index + 1].view(np.uint8).data[:] = saved
        self._scores.measured[index] = False

    def _step_values(self, name: str) -> Array:
        return np.where(self._scores.stepped, self._functions[name](self._scores.latest), np.nan).astype(
            np.float64
        )

    def _end_where(self, flagged: Array) -> None:
        simulator, envs = self._simulator, self._simulator.world.envs
        simulator.ended += int(np.count_nonzero(envs["status"][flagged] != ENDED))
        envs["status"][flagged], envs["succeeded"][flagged], simulator.world.terminated[flagged] = (
            ENDED,
            False,
            True,
        )

    def _ended_rows(self) -> Array:
        is_ended = self._simulator.world.envs["status"] == ENDED
        return is_ended.nonzero()[0] if self._simulator.ended else np.empty(0, np.intp)

    def _formula_terms(self, formula: Formula) -> tuple[list[str], Array]:
        if self._unfit:
            raise SettingsError(
                f"The reward uses {self._unfit[0]}, which has no value in "
                f"{self._simulator.settings.mode} mode."
            )
        values = {name: self._functions[name](self._scores.latest) for name in self._paid_each_step}
        if self._paid_at_end:
            values |= self.measure(self._ended_rows(), self._paid_columns)
        # In open loop, plans are scored against the log ahead, so nothing is known before the end.
        envs = self._simulator.world.envs
        unpaid = envs["status"] != ENDED if self._open_loop else envs["step"] == envs["start"]
        return formula.terms(values, unpaid)

    def _pay_for_plans(self) -> None:
        """In open loop, a preset takes the episode's metrics in the place of one step's signals."""
        scores = self._scores
        scores.terms[:] = scores.rewards[:] = 0.0
        for index in self._ended_rows().tolist():
            values = episode_values(self._simulator.drive(index))
            scores.latest[index] = tuple(values.get(name, np.nan) for name in SIGNAL_NAMES)
            scores.rewards[index] = pay(scores.preset, scores.latest[index], scores.terms, index)


def is_compiled(metric: Metric) -> bool:
    """Whether a closed-loop batch computes this metric itself, with no `Drive`."""
    return metric.name in EPISODE_METRICS and COMPUTED_BY[metric.name] is episode_values


def _step_function(name: str) -> StepFunction:
    return CUSTOM_STEPWISE[name][0] if name in CUSTOM_STEPWISE else operator.itemgetter(STEPWISE[name].signal)


def _reduction(name: str) -> Reduce | None:
    entry: Any = CUSTOM_STEPWISE.get(name) or (
        name in STEPWISE and is_compiled(METRICS[name]) and STEPWISE[name][1:3]
    )
    return entry[1] if entry else None


def _over_steps(values: Array, reduce: Reduce | None) -> Array:
    """Reduce a step metric's values, (steps, B), as its episode's value is. NaN marks those to leave out."""
    known = ~np.isnan(values)
    if reduce in (Reduce.MAX, Reduce.MIN):
        return (np.fmax if reduce == Reduce.MAX else np.fmin).reduce(values)
    if reduce == Reduce.LAST:
        return values[-1 - known[::-1].argmax(axis=0), np.arange(values.shape[1])]
    divisor = known.sum(axis=0) if reduce == Reduce.MEAN else 1
    return np.nansum(values, axis=0) / np.where(known.any(axis=0), divisor, np.nan)


def _is_step_number(name: str) -> bool:
    return _reduction(name) == Reduce.FIRST


def _adds_up(metric: Metric) -> bool:
    """Whether a metric pays at each step: a sum, a mean or a flag does. Others wait for the end."""
    reduce = _reduction(metric.name)
    return reduce is not None and (reduce in (Reduce.SUM, Reduce.MEAN) or metric.kind == "flag")


def _bad_value(name: str) -> float:
    """The value at which a flag ends an episode: `comfortable` does so at 0."""
    return 0.0 if METRICS[name].better == "higher" else 1.0
