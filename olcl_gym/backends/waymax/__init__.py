"""The Waymax backend, and conversion to and from its `SimulatorState`.

Importing this package is free. Waymax, JAX and TensorFlow are imported when one of its names is used.
"""

import pkgutil
from typing import Any

from olcl_gym.waymax_state.installation import load_waymax

_MODULES = {
    "WaymaxBackend": "olcl_gym.backends.waymax.backend",
    "from_state": "olcl_gym.waymax_state.convert",
    "to_state": "olcl_gym.waymax_state.convert",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    load_waymax()
    return pkgutil.resolve_name(f"{_MODULES[name]}:{name}")
