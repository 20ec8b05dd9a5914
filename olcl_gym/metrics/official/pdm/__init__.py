"""Two planners after PDM-Closed: the reference of NAVSIM's progress score, and the `pdm` baseline."""
