"""The simulator, its settings, and the interfaces of backends, actions and observations."""
