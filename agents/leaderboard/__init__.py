"""Any CARLA Leaderboard agent as a policy, unmodified and in its own interpreter."""

from olcl_gym.agents.leaderboard.adapter import AgentSettings, LeaderboardAgent
from olcl_gym.agents.leaderboard.presets import load_agent, preset

__all__ = ["AgentSettings", "LeaderboardAgent", "load_agent", "preset"]
