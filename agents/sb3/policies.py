"""SB3 policy parts that learn to drive in minutes on a CPU. They take the vector observation as it is."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy, ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import Tensor

from olcl_gym.agents.networks import RouteEncoder, control_scales
from olcl_gym.agents.sb3.normalization import looks_normalized
from olcl_gym.engine.observations import ObservationKind
from olcl_gym.errors import SettingsError


class RouteExtractor(BaseFeaturesExtractor):
    """`RouteEncoder` as a `features_extractor_class`, for any algorithm."""

    def __init__(self, observation_space: spaces.Space, width: int = 64) -> None:
        if observation_space != ObservationKind().space:
            raise SettingsError('RouteExtractor needs observation="vector", without frame stacking.')
        encoder = RouteEncoder(width)
        super().__init__(observation_space, encoder.size)
        self.encoder, self._is_checked = encoder, False

    def forward(self, observations: Tensor) -> Tensor:
        if self.training and not self._is_checked:
            if looks_normalized(observations.detach().cpu().numpy()):
                raise SettingsError("RouteExtractor needs true distances. Give VecNormalize norm_obs=False.")
            self._is_checked = True
        return self.encoder(observations)


class DrivePolicy(ActorCriticPolicy):
    """An actor-critic for `control` actions whose steering, and its noise, shrink with speed."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **{"features_extractor_class": RouteExtractor, **keywords})
        _check_control(self.action_space, self.use_sde)

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        self._scales = control_scales(obs)
        return super().forward(obs, deterministic)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        self._scales = control_scales(obs)
        return super().evaluate_actions(obs, actions)

    def get_distribution(self, obs: Any) -> Distribution:
        self._scales = control_scales(obs)
        return super().get_distribution(obs)

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        # SB3 does not pass the observation this far, so this method's three callers store the scales first.
        mean = self.action_net(latent_pi) * self._scales
        return self.action_dist.proba_distribution(mean, self.log_std + self._scales.log())


class DriveSACPolicy(SACPolicy):
    """The same for SAC, whose critics also see steering relative to speed."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **{"features_extractor_class": RouteExtractor, **keywords})
        _check_control(self.action_space, self.actor.use_sde)

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        return _ScaledActor(**self._update_features_extractor(self.actor_kwargs, features_extractor))

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> ContinuousCritic:
        return _ScaledCritic(**self._update_features_extractor(self.critic_kwargs, features_extractor))


class _ScaledActor(Actor):
    def get_action_dist_params(self, obs: Any) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        (mean, log_std, more), scales = super().get_action_dist_params(obs), control_scales(obs)
        return mean * scales, log_std + scales.log(), more


class _ScaledCritic(ContinuousCritic):
    def forward(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        return super().forward(obs, (actions / control_scales(obs)).asinh())


def _check_control(action_space: spaces.Space, use_sde: bool) -> None:
    if action_space.shape != (2,) or use_sde:
        raise SettingsError('This policy needs action="control", and does not take use_sde.')
