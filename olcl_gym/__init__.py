"""Compare driving policies in open and closed loop. Importing this package registers its envs."""

import pkgutil
from typing import Any

import gymnasium

# Inside a clone, this folder shadows an installed copy, which alone holds wrappers, agents and eval.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = "0.1.0"

for _name, _backend in ("Drive", "builtin"), ("Waymax", "waymax"):
    gymnasium.register(
        f"olcl/{_name}-v0",
        entry_point="olcl_gym.envs.single:DriveEnv",
        vector_entry_point="olcl_gym.envs.vector:DriveVectorEnv",
        kwargs={"backend": _backend, "as_traffic": "olcl_gym.agents.traffic:as_traffic"},
    )
gymnasium.register(
    "olcl/MultiDrive-v0",
    entry_point="olcl_gym.envs.multi:refuse_single_env",
    vector_entry_point="olcl_gym.envs.multi:MultiDriveEnv",
)
gymnasium.register("olcl/Bench2Drive-v0", "olcl_gym.envs.bench2drive:Bench2DriveEnv", nondeterministic=True)

# Imported on first use, so that an env starts without pandas or SciPy.
_LAZY = {
    "attack": "olcl_gym.eval.attacking",
    "evaluate": "olcl_gym.eval.evaluate",
    "load_attack": "olcl_gym.eval.attack.finished",
    "load_run": "olcl_gym.eval.results.finished_run",
    "make_scenario": "olcl_gym.scenarios",
    "open_scenarios": "olcl_gym.scenarios",
    "parallel_env": "olcl_gym.envs.parallel",
    "protocol_settings": "olcl_gym.engine.protocols",
    "Scenario": "olcl_gym.scenarios",
    "SceneObservation": "olcl_gym.engine.scene_observation",
    "with_scores": "olcl_gym.engine.actions",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'olcl_gym' has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_LAZY[name]}:{name}")
