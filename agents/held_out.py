"""Evaluate a policy that is being trained, in open and closed loop, for TensorBoard."""

from typing import TYPE_CHECKING, Any

from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.rollout import drive_to_end, keeping_random_state
from olcl_gym.agents.splits import prepared
from olcl_gym.conventions import CLOSED_LOOP, OPEN_LOOP
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import check_choice, check_count
from olcl_gym.metrics import FAMILIES, METRICS, measure, select
from olcl_gym.scenarios import open_scenarios
from olcl_gym.sim.drive import Drive
from olcl_gym.wrappers.tensorboard import mean_scalars

if TYPE_CHECKING:
    from stable_baselines3.common.logger import Logger


class HeldOut:
    """The first `limit` of some scenes, driven as `evaluate` drives them, in open loop and in `mode`."""

    def __init__(self, scenarios: Any, mode: str, limit: int | None, video: bool) -> None:
        check_choice("mode", mode, CLOSED_LOOP)
        check_count("limit", limit)
        self.scenes, self.mode, self.video = list(prepared(open_scenarios(scenarios), limit)), mode, video
        self._metrics = select([*FAMILIES, "plan"])

    def log(self, model: Any, logger: "Logger", step: int) -> dict[str, dict[str, float]]:
        """Write each mode's means, the gap between them, and a video. Returns the means, by mode."""
        results, shown = {}, []
        with keeping_random_state():
            policy = as_policy(model)
            for mode in OPEN_LOOP, self.mode:
                simulator = make_simulator(
                    Settings(mode=mode, terminate_on=(), **policy.env_settings), len(self.scenes)
                )
                drives = list(drive_to_end(simulator, policy, self.scenes, seed=0))
                results[mode] = record_means(
                    logger, mode, [measure(drive, self._metrics) for drive in drives]
                )
                shown.append(drives[0])
        for name in results[OPEN_LOOP].keys() & results[self.mode].keys():
            if METRICS[name].headline:
                logger.record(f"gap/{name}", results[self.mode][name] - results[OPEN_LOOP][name])
        if self.video:
            _log_video(logger, shown, step)
        logger.dump(step)
        return results


def record_means(logger: "Logger", group: str, episodes: list[dict[str, Any]]) -> dict[str, float]:
    """Record, and return, the mean of each metric over the episodes in which it is known."""
    columns = {name: [episode[name] for episode in episodes] for name in (episodes[0] if episodes else ())}
    means = {tag.removeprefix(f"{group}/"): mean for tag, mean in mean_scalars(columns, group).items()}
    for name, mean in means.items():
        if METRICS[name].better:  # the others, such as positions and step numbers, make no useful curve
            logger.record(
                f"{group}/{name}", mean, exclude=None if METRICS[name].headline else ("stdout", "log")
            )
    return means


def _log_video(logger: "Logger", drives: list[Drive], step: int) -> None:
    from stable_baselines3.common.logger import TensorBoardOutputFormat

    from olcl_gym.render.tensorboard import log_video
    from olcl_gym.render.video import drive_frames

    for output in logger.output_formats:
        if isinstance(output, TensorBoardOutputFormat):
            log_video(output.writer, "held_out/rollout", drive_frames(drives, size=256, every=2), step, fps=5)
