"""Scores of Bench2Drive result files. docs/bench2drive-scores.md gives the rules."""

from olcl_gym.eval.bench2drive.method import MethodScores
from olcl_gym.eval.bench2drive.outputs import summarize, write_scores
from olcl_gym.eval.bench2drive.scores import Scores, score_files, score_records

__all__ = ["MethodScores", "Scores", "score_files", "score_records", "summarize", "write_scores"]
