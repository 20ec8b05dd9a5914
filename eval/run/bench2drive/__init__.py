"""The runner's tasks on Bench2Drive: routes on CARLA servers, and clips."""
