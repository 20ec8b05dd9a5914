"""Bench2Drive: the official evaluator and CARLA in closed loop, recorded clips in open loop."""
