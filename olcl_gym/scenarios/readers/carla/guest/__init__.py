"""The map survey, which also runs in the evaluator's Python 3.8 and so cannot import `olcl_gym`."""
