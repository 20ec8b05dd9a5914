"""Torch modules as batched policies."""

import copy
import inspect
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from gymnasium.vector.utils import create_empty_array
from torch import Tensor, nn

from olcl_gym.agents.callables import ModelPolicy
from olcl_gym.agents.declarations import attribute_settings
from olcl_gym.agents.networks import read_network
from olcl_gym.agents.planner.sim_agent import SimAgentNetwork, SimAgentPolicy
from olcl_gym.agents.policy import Policy
from olcl_gym.conventions import Array
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.actions import DISCRETE_COMMANDS
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import SettingsError, describe


class Module:
    """Calls a module on tensors of its own device and precision, in evaluation mode and without gradients."""

    def __init__(self, module: nn.Module) -> None:
        self.module = self._running = module
        is_compiled = isinstance(module, torch.jit.ScriptModule)
        self._takes_state = (
            not is_compiled and "state" in list(inspect.signature(module.forward).parameters)[1:]
        )

    def predict(
        self, observation: Any, state: Any, episode_start: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        """The actions for a batch. Scores for every discrete action choose the highest."""
        if episode_start.all():
            self.begin()
            state = (None,)  # wrapped in a tuple, because callers take a state of None for a new episode
        output, memory = self.forward(observation, state[0], deterministic)
        if output.shape[1:] == (len(DISCRETE_COMMANDS),):
            output = output.argmax(dim=1)
        return (output.float() if output.is_floating_point() else output).cpu().numpy(), (memory,)

    def begin(self) -> None:
        """Forget earlier episodes. A module without `reset` is copied, and the copy shares its parameters."""
        if hasattr(self.module, "reset"):
            self.module.reset()  # type: ignore[operator, unused-ignore]
            return
        held = (value for part in self.module.modules() for value in vars(part).values())
        # Torch refuses to copy what a forward pass with gradients has left behind.
        copies = {id(value): value.detach().clone() for value in held if isinstance(value, Tensor)}
        self._running = copy.deepcopy(
            self.module, copies | {id(each): each for each in self.module.parameters()}
        )

    def forward(self, observation: Any, state: Any = None, deterministic: bool = True) -> tuple[Tensor, Any]:
        """The module's first output, and its state if it takes one."""
        modes = [(part, part.training) for part in self._running.modules()]
        self._running.eval()
        try:
            with torch.no_grad():
                output = self._running(
                    self._tensors(observation), **({"state": state} if self._takes_state else {})
                )
        finally:
            for part, training in modes:
                part.training = training
        if isinstance(output, tuple):
            output, state = output[0], output[-1] if self._takes_state else None
        if isinstance(output, torch.distributions.Distribution):
            output = output.mode if deterministic else output.sample()
        return output, state

    def _tensors(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {name: self._tensors(part) for name, part in observation.items()}
        weights = (weight for weight in self.module.parameters() if weight.is_floating_point())
        like, tensor = next(weights, torch.zeros(())), torch.from_numpy(observation)
        # The view's masks and kinds keep their types. Pixels, in bytes, become numbers like the weights.
        return tensor.to(like.device if tensor.dtype in (torch.bool, torch.int64) else like)


def module_policy(spec: nn.Module | Path, declared: dict[str, Any]) -> Policy:
    """A module's policy. Its action kind, unless declared, is told from the shape of its output."""
    module = _read(spec) if isinstance(spec, Path) else spec
    settings = {**getattr(module, "env_settings", {}), **attribute_settings(module), **declared}
    files = [spec] if isinstance(spec, Path) else []
    if isinstance(module, SimAgentNetwork):
        return SimAgentPolicy(module, settings, files)
    wrapped = Module(module)
    settings = _action_settings(wrapped, settings.get("observation", "vector")) | settings
    return ModelPolicy(wrapped, settings, files)


def _read(file: Path) -> nn.Module:
    with zipfile.ZipFile(file) as archive:
        is_script = any(name.endswith("/constants.pkl") for name in archive.namelist())
    if not is_script:
        return read_network(file)[0]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return torch.jit.load(file, map_location="cpu")


def _action_settings(module: Module, observation: Any) -> dict[str, Any]:
    try:
        module.begin()
        shape = tuple(module.forward(_blank_batch(observation))[0].shape)
    except Exception as error:
        raise SettingsError(
            f"The module fails on a batch of observation={observation!r}: {describe(error)}. "
            "If it takes another kind, set its `observation` attribute."
        ) from error
    if shape in ((1,), (1, len(DISCRETE_COMMANDS))):
        return {"action": "discrete"}
    if len(shape) == 3 and shape[2] in (2, 3):
        return {"action": "trajectory", "plan_steps": shape[1], "headings": shape[2] == 3}
    if len(shape) == 4 and shape[3] in (3, 4):
        return {
            "action": "trajectory",
            "candidates": shape[1],
            "plan_steps": shape[2],
            "headings": shape[3] == 4,
        }
    if shape != (1, 2):
        raise SettingsError(
            f"For one observation the module returns shape {shape}, which fits no action: control is (1, 2), "
            f"discrete (1,) or (1, {len(DISCRETE_COMMANDS)}), and trajectory (1, plan_steps, 3), or "
            "(1, candidates, plan_steps, 4) with scores. Plans without headings have one column fewer."
        )
    return {"action": "control"}


def _blank_batch(observation: Any) -> Any:
    space = make_simulator(Settings(observation=observation)).observation.space
    return create_empty_array(space, 1)
