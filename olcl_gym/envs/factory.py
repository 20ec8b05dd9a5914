"""Make a simulator from the names that users give to backends, actions and observations."""

import pkgutil
from collections.abc import Callable

from olcl_gym.backends import BACKENDS
from olcl_gym.engine.backend import Backend
from olcl_gym.engine.observations import NamedObservation, NoObservation, ObservationKind
from olcl_gym.engine.scene_observation import as_scene_observation
from olcl_gym.engine.settings import Settings
from olcl_gym.engine.simulator import Simulator
from olcl_gym.envs.actions import ACTIONS
from olcl_gym.errors import SettingsError, check_choice, check_count
from olcl_gym.render.bev import BevObservation

BackendSpec = str | Callable[[Settings, int], Backend]
OBSERVATIONS = {
    "vector": ObservationKind,
    "dict": NamedObservation,
    "bev": BevObservation,
    "none": NoObservation,
}
# These are imported only by those who use them.
_SCENE_VIEW, _PERCEIVED = "olcl_gym.engine.scene_view:SceneView", "olcl_gym.engine.perception:Perceived"


def make_simulator(
    settings: Settings,
    num_envs: int = 1,
    backend: BackendSpec = "builtin",
    threads: int = 1,
    record: bool = True,
) -> Simulator:
    """A simulator with the shared kinds of action and observation, or one of the backend's own.

    Args:
        settings: The mode, and the kinds of action and observation.
        num_envs: The size of the batch.
        backend: A backend's name, or a function of the settings and `num_envs` that makes one.
        threads: How many threads share the batch. Results do not depend on it.
        record: Whether to keep every frame of traffic, which `Simulator.drive` must otherwise work out again.
    """
    check_count("num_envs", num_envs, optional=False)
    check_count("threads", threads, optional=False)
    if isinstance(backend, str):
        check_choice("backend", backend, BACKENDS)
    made = (pkgutil.resolve_name(BACKENDS[backend]) if isinstance(backend, str) else backend)(
        settings, num_envs
    )
    actions = ACTIONS | made.own_actions()
    check_choice("action", settings.action, actions)
    action, observation = actions[settings.action](settings), _make_observation(made)
    return Simulator(made, action, observation, threads, record or observation.past_steps > 0)


def _make_observation(backend: Backend) -> ObservationKind:
    settings, own = backend.settings, backend.own_observations()
    if (view := as_scene_observation(settings.observation)) is not None:
        kind = pkgutil.resolve_name(_SCENE_VIEW)(view, backend.num_envs, settings.rear_axle)
    else:
        check_choice("observation", settings.observation, [*OBSERVATIONS, "scene", *own])
        kind = (OBSERVATIONS | own)[settings.observation]()
    if not settings.degrades_perception or type(kind) is NoObservation:
        return kind
    if view is None and settings.observation in own:
        raise SettingsError(
            f"perception_noise, drop_objects and occlusion change lists of objects, and "
            f"observation={settings.observation!r} has none."
        )
    return pkgutil.resolve_name(_PERCEIVED)(kind, settings)
