"""Bench2Drive's route files, result records and penalty rules. Nothing here needs CARLA."""
