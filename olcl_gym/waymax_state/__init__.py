"""Waymax's `SimulatorState`: converting to and from it, and running Waymax's metrics on it."""
