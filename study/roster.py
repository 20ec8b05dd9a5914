"""The study's policies, in families. Members of a family share a design, so they are not independent."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from olcl_gym.agents.training.folder import CHECKPOINTS


class Model(NamedTuple):
    """The model of one of the `TRAININGS`, after so many tenths of its steps."""

    training: str
    tenths: int = 10

    def path(self, models: Path) -> Path:
        """Its folder or checkpoint under `models`."""
        folder = models / self.training
        if self.tenths == 10:
            return folder
        # A short run may pass several tenths between two checkpoints.
        saved = sorted((folder / CHECKPOINTS).glob("[0-9]*"), key=lambda file: int(file.stem))
        return saved[min(self.tenths, len(saved)) - 1]


def _rules(*names: str) -> dict[str, str]:
    return {name: f"study.rules:{name}" for name in names}


def _baselines(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _trained(training: str, *checkpoints: int) -> dict[str, Model]:
    return {training: Model(training)} | {f"{training}_at_{at}0": Model(training, at) for at in checkpoints}


RULE_BASED = {
    "blind": _baselines("constant_velocity", "ego_status", "brake") | _rules("accelerate"),
    "route": _baselines("route_follower") | _rules("route_follower_timid", "route_follower_pushy"),
    "idm": _baselines("idm", "nuplan_idm") | _rules("idm_timid", "idm_pushy"),
    "pdm": _baselines("pdm") | _rules("pdm_timid", "pdm_pushy"),
}
LEARNED = {
    "planner": _trained("planner", 1, 3),
    "planner_with_less_input": _trained("no_ego_state") | _trained("no_history") | _trained("no_route_line"),
    "planner_by_imitation": _trained("no_own_states") | _trained("log_only", 3),
    "sim_agent": _trained("sim_agent", 5),
    "cloned_plans": _trained("bc_plan", 1) | _trained("bc_plan_log_only"),
    "cloned_controls": _trained("bc_control") | _trained("bc_control_log_only") | _trained("bc_discrete"),
    "ppo": _trained("ppo_0", 1, 3) | _trained("ppo_1") | _trained("ppo_2"),
    "off_policy": _trained("sac") | _trained("dqn"),
    "selfplay": _trained("selfplay", 3),
    "ppo_from_clone": _trained("ppo_from_clone", 3),
}
FAMILIES = RULE_BASED | LEARNED
FAMILY_OF = {policy: family for family, members in FAMILIES.items() for policy in members}


def members(families: Iterable[str]) -> dict[str, str | Model]:
    """The policies of these families, by name."""
    return {name: spec for family in families for name, spec in FAMILIES[family].items()}
