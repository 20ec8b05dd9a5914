"""Stable-Baselines3 parts."""
