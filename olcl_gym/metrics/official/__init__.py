"""The field's official scores, on any scenario. Importing this package declares them as metrics."""

from olcl_gym.metrics.official import nuplan  # noqa: F401
from olcl_gym.metrics.official.driving_score import ability_table
from olcl_gym.metrics.official.navsim import PlanScores, episode_scores, score_plans
from olcl_gym.metrics.official.wosac import rollouts_of, wosac_scores

__all__ = ["PlanScores", "ability_table", "episode_scores", "rollouts_of", "score_plans", "wosac_scores"]
