"""Any CARLA Leaderboard agent as a policy, unmodified and in its own interpreter."""

from olcl_gym.agents.leaderboard.adapter import AgentSettings, LeaderboardAgent
from olcl_gym.agents.leaderboard.presets import PREFIXES, load_agent, preset

__all__ = ["PREFIXES", "AgentSettings", "LeaderboardAgent", "load_agent", "preset"]
