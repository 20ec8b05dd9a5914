"""Training: what `olcl train` runs, and expert demonstrations for trainers of your own."""

from olcl_gym.agents.training.demonstrations import Demonstrations, demonstrations, export_minari
from olcl_gym.agents.training.run import train
from olcl_gym.agents.training.settings import Training

__all__ = ["Demonstrations", "Training", "demonstrations", "export_minari", "train"]
