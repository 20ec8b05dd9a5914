"""Simulators. Each only moves the world: observations, metrics and pictures are the same for all."""

# By import path, so that only the backend in use is imported.
BACKENDS = {
    "builtin": "olcl_gym.backends.builtin:BuiltinBackend",
    "waymax": "olcl_gym.backends.waymax:WaymaxBackend",
}
