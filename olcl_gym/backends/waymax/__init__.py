"""The Waymax backend, and conversion to and from its `SimulatorState`.

Importing this package is free. Waymax, JAX and TensorFlow are imported when one of its names is used.
"""

import pkgutil
from typing import Any

from olcl_gym.backends.waymax.installation import load_waymax

_MODULES = {
    "WaymaxBackend": "backend",
    "from_state": "convert",
    "step_values": "measures",
    "to_state": "convert",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    load_waymax()
    return pkgutil.resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
