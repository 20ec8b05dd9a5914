"""The PDM planner, which is the `pdm` baseline and the reference of NAVSIM's progress score."""
