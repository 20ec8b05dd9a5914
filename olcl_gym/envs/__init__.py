"""The Gymnasium shells, single and vector."""
