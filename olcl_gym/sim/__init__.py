"""Compiled kernels: geometry, vehicle, tracker, traffic and observations."""
