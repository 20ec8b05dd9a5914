"""Scenes laid out for kernels, and the compiled step: vehicle, traffic, events and observations."""
