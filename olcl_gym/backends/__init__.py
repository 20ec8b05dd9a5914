"""Simulators. Each only moves the world."""
