"""Code that runs in the evaluator's or an agent's interpreter.

It needs Python 3.8, NumPy and `carla` alone, so it cannot import `olcl_gym`. Scripts here are run by
path and import their neighbours as top-level modules; the `olcl_` prefix keeps those from clashing
with an agent's own modules.
"""
