"""The built-in suite: driving situations generated from a seed, with no data set."""

from olcl_gym.scenarios.suite.catalogue import SITUATIONS, SPLITS, generate, scenario_id

__all__ = ["SITUATIONS", "SPLITS", "generate", "scenario_id"]
