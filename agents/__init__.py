"""Baselines, policy adapters and training."""
