"""Scenarios from CARLA's boxes and maps, for Bench2Drive's clips and for live routes."""
