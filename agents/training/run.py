"""`train`: a folder, a progress bar, checkpoints and a clean stop, around any of the algorithms."""

import contextlib
import dataclasses
import os
import pkgutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tqdm import tqdm

from olcl_gym.agents.held_out import HeldOut
from olcl_gym.agents.splits import MOST_HELD_OUT, split
from olcl_gym.agents.training.folder import (
    CHECKPOINTS,
    LOGS,
    TENSORBOARD,
    TRAINING_FOLDER,
    check_same_run,
    describe,
)
from olcl_gym.agents.training.settings import Training
from olcl_gym.agents.user_code import user_modules
from olcl_gym.errors import SettingsError, check_count, needing_extra
from olcl_gym.files import Claim, claim, matching_files, remove_files

if TYPE_CHECKING:
    from stable_baselines3.common.logger import Logger

CHECKPOINT_COUNT = 10  # checkpoints in a run, each of which is evaluated
_CLONERS = {
    "bc": "olcl_gym.agents.training.cloning:CloningTrainer",
    "planner": "olcl_gym.agents.training.planning:PlannerTrainer",
    "sim-agent": "olcl_gym.agents.training.sim_agent:SimAgentTrainer",
}
_LEARNER = "olcl_gym.agents.training.reinforcement:ReinforcementTrainer"


class Trainer(Protocol):
    """An algorithm, made from the settings, the scenes and the device. Making it touches no file."""

    file_name: str
    model: Any  # anything that `as_policy` takes
    steps: int  # taken so far

    def load(self, file: Path) -> None:
        """Go on from what `save` wrote."""

    def save(self, file: Path) -> None:
        """Replace the file, whole or not at all."""

    def learn(self, logger: "Logger", keep_going: Any) -> None:
        """Train up to the settings' steps, calling `keep_going()` often and returning if it says no."""


@dataclasses.dataclass(frozen=True)
class Trained:
    """What `train` returns."""

    model: Path
    steps: int
    finished: bool  # False if it was interrupted
    results: dict[str, dict[str, float]]  # means on the held-out scenes, by mode and metric, if it finished
    held_out: int  # how many scenes those are


def train(
    training: Training,
    out: str | os.PathLike,
    *,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    threads: int = 1,
    video: bool = True,
    progress: bool = True,
) -> Trained:
    """Train an agent. Ctrl-C and SIGTERM save the model and return.

    Args:
        training: The algorithm and its settings.
        out: The folder for the model, its checkpoints and TensorBoard's logs.
        resume: Go on with the run that `out` holds, if any. Only `steps` may have changed.
        overwrite: Replace the run that `out` holds, when the new one saves its first model.
        device: Torch's name for it, such as "cpu" or "cuda:0". "auto" takes a GPU only for "bev" images,
            since the other networks are too small to gain from one.
        threads: For torch. The default networks are too small to gain from more than a few.
        video: Whether evaluations log a rollout.
        progress: Whether to show a progress bar.
    """
    check_count("threads", threads)
    with needing_extra("train"):
        import torch
        from stable_baselines3.common.logger import configure

    folder = Path(out).expanduser()
    scenes, others = split(training.scenarios, training.held_out, training.limit)
    limit = training.held_out if isinstance(training.held_out, int) else MOST_HELD_OUT
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        trainer: Trainer = pkgutil.resolve_name(_CLONERS.get(training.algorithm, _LEARNER))(
            training, scenes, _chosen_device(device, training)
        )
        held_out, info = HeldOut(others, training.mode, limit, video), describe(training, scenes, others)
        claimed = stack.enter_context(claim(folder, TRAINING_FOLDER, resume, overwrite))
        file = folder / trainer.file_name
        if claimed.resumed:
            check_same_run(claimed, info)
            if file.exists():
                trainer.load(file)
        saver = stack.enter_context(contextlib.closing(_Saver(trainer, claimed, info)))
        logger = configure(str(folder / TENSORBOARD), ["tensorboard"])
        stack.callback(logger.close)
        bar = tqdm(
            total=training.steps,
            initial=trainer.steps,
            unit="step",
            unit_scale=True,
            disable=None if progress else True,
        )
        run = _Run(
            trainer, saver, held_out, logger, stack.enter_context(bar), stack.enter_context(_stop_request())
        )
        if training.clone and not trainer.steps:
            run.evaluate()  # the curves start at the clone's level
        if trainer.steps < training.steps:
            trainer.learn(logger, run.keep_going)
        finished = trainer.steps >= training.steps
        saver.save(file)
        results = run.evaluate() if finished else {}
    return Trained(file, trainer.steps, finished, results, len(held_out.scenes))


def _chosen_device(device: str, training: Training) -> str:
    import torch

    if device == "auto":
        return "cuda" if training.observation == "bev" and torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise SettingsError(f'Torch cannot use the device {device!r} ({reason}). Try "auto".') from error
    return device


class _Saver:
    """Saves the model. The run that a new one replaces stays whole until the first save."""

    def __init__(self, trainer: Trainer, claimed: Claim, info: dict[str, Any]) -> None:
        self.folder, self._trainer, self._claim, self._info = claimed.folder, trainer, claimed, info
        self._is_under_way, self._earlier_logs = bool(claimed.resumed), matching_files(self.folder, [LOGS])

    def save(self, file: Path) -> None:
        if self._info["modules"]:  # the user's code may have imported more as it ran
            self._info["modules"] = user_modules() | self._info["modules"]
        if self._is_under_way:
            TRAINING_FOLDER.write(self.folder, self._info)
        else:
            self._claim.replace(self._info)
            self._is_under_way = True
        file.parent.mkdir(exist_ok=True)
        self._trainer.save(file)

    def close(self) -> None:
        """Remove the logs of a run that never saved a model, lest they mix with the earlier run's."""
        if not self._is_under_way:
            logs = matching_files(self.folder, [LOGS])
            remove_files(self.folder, {log: logs[log] for log in logs.keys() - self._earlier_logs.keys()})


@dataclasses.dataclass
class _Run:
    trainer: Trainer
    saver: _Saver
    held_out: HeldOut
    logger: "Logger"
    bar: tqdm
    stop: threading.Event

    def __post_init__(self) -> None:
        self._steps = self.trainer.steps

    def keep_going(self) -> bool:
        """Move the bar on, and at intervals save a checkpoint and evaluate it."""
        before, now, total = self._steps, self.trainer.steps, self.bar.total
        self._steps = now
        self.bar.update(min(now, total) - min(before, total))
        if before * CHECKPOINT_COUNT // total < now * CHECKPOINT_COUNT // total < CHECKPOINT_COUNT:
            file = self.saver.folder / self.trainer.file_name
            self.saver.save(file)
            self.saver.save(file.parent / CHECKPOINTS / f"{now}{file.suffix}")
            self.evaluate()
        return not self.stop.is_set()

    def evaluate(self) -> dict[str, dict[str, float]]:
        results = self.held_out.log(self.trainer.model, self.logger, self.trainer.steps)
        closed = results[self.held_out.mode]
        self.bar.set_postfix(
            {name: f"{closed[name]:.2f}" for name in ("failure", "progress") if name in closed}
        )
        return results


@contextlib.contextmanager
def _stop_request() -> Iterator[threading.Event]:
    """An event that Ctrl-C or SIGTERM sets, to stop between steps. A second signal acts at once."""
    event, previous = threading.Event(), dict[Any, Any]()

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def request(*_: Any) -> None:
        event.set()
        restore()

    if threading.current_thread() is threading.main_thread():
        previous = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield event
    finally:
        restore()
